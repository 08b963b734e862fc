"""Tuning a campaign from Python."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.api.invocations import with_invocation
from tuner.api.loading import CampaignSource, PathLike
from tuner.api.requests import CampaignRequest, Metrics, ProgressChoice
from tuner.core.campaign import Sanitize
from tuner.core.ranges import Range
from tuner.fleet.coordinator import require_right_models
from tuner.fleet.run import first_worker, run_campaign
from tuner.observers import Observer
from tuner.tuning.progress import python_progress
from tuner.tuning.result import Result


def tune(
    campaign: CampaignSource,
    *,
    kernels: Sequence[PathLike] = (),
    files: Sequence[PathLike] = (),
    math: str | None = None,
    # How a model is read
    dims: Mapping[str, int | str | Range] | None = None,
    shape: Mapping[str, str | Sequence[int | Range]] | None = None,
    input: Mapping[str, Any] | None = None,
    layout: str | None = None,
    dtype: str | None = None,
    fuse: bool = False,
    whole: bool = False,
    output: str | Sequence[str] = (),
    top: int | None = None,
    only: str | Sequence[str] = (),
    # The budget and the search
    trials: int | None = None,
    time: float | str | None = None,
    patience: int | None = None,
    timeout: float | str | None = None,
    max_scratch: int | str | None = None,
    max_prepared: int | str | None = None,
    max_temperature: float | None = None,
    seed: int | None = None,
    sampler: str | None = None,
    cache: str | None = None,
    sanitize: Sanitize = "auto",
    objective: str | Sequence[str] | None = None,
    maximize: bool | Sequence[bool] | None = None,
    # Where to run
    device: str | int | None = None,
    at: str | Sequence[str] | None = None,
    agent: PathLike | None = None,
    scheduler: str | None = None,
    wait: float | str | None = None,
    # Where results go
    dir: PathLike = ".",
    # The caller's own code
    metrics: Metrics | None = None,
    observers: Sequence[Observer] = (),
    progress: ProgressChoice = None,
) -> list[Result]:
    """Tune a campaign's problems, and write a table and a report, as `tuner run` does. Called again, it resumes.

    A setting that is None keeps the campaign's own value, or else the default that is named here. A duration is a
    number of seconds, or text such as "10m".

    Args:
        campaign: A .toml file, an .onnx model, a T1 .json file, a bundled name such as "demo", or a list of problems,
            each a dict of "op" and its fields. A field may be a `Range`, with "max_configs" beside it.
        kernels: Python files that define operations of your own.
        files: Data files, folders or patterns that those need on a cluster's workers.
        math: "split", "tf32" or "float16": a cheaper arithmetic, permitted in each layer that names none.

        dims: For a model, the values of its symbolic sizes, such as {"batch": 1}.
        shape: For a model, whole shapes by input name, such as {"x": "1x3x48x192"}. One size here or in `dims` may be
            a `Range`, or text such as "1..512": the model's products are then tuned for all those lengths.
        input: For a model, a sample array or .npy file by input name, for its shape and for checking winners.
        layout: For a model, the layout to tune its layers in. The default is "nchw".
        dtype: For a model, a type to tune its layers in, in place of its own.
        fuse: For a model, whether its layers are tuned as an engine fuses them.
        whole: For a model, whether to tune the steps that `tuner.Model` runs, and then check and time all of it.
        output: With `whole`, the outputs to compute, as `Model.run` will be given them. The default is all.
        top: For a model, tune only so many of its costliest distinct layers.
        only: Glob patterns. Tune only a model's nodes whose names match, or a campaign's problems whose labels do.

        trials: Configs for each problem, stored ones included. The default is 50, or 150 for one with a range,
            unless there is a `time`.
        time: The duration of the whole campaign.
        patience: Stop a problem's search after so many trials in a row that gain under 1%.
        timeout: The deadline for one launch. The default is 30 s.
        max_scratch: The most working memory that a config may need, in bytes or as text such as "64MiB".
        max_prepared: Likewise, the most that one problem's prepared weights may take.
        max_temperature: Wait between trials while the device is hotter than this, in °C.
        seed: The search's seed. The default is 0.
        sampler: How configs are chosen: "gp" (the default), "tpe", "random" or "exhaustive".
        cache: "warm" (the default), or "cold" to flush the device's caches before each launch.
        sanitize: Whether winners go through Oclgrind. Under "auto" your own kernels do, briefly, if it is installed.
        objective: "time" (the default), "error", a metric or an observer's reading. A list gives `Result.front`.
        maximize: Whether the objective is maximised, or one truth value for each. The default is False.

        device: An index from `tuner devices`, a part of a name, "gpu", "cpu", "all", or a list such as "0,1".
            The default is the first GPU that works, else a CPU.
        at: Use other machines' devices: "ssh://[user@]host[:port]", "adb://[SERIAL]", "exec:COMMAND", or a list.
        agent: A built agent to push to those, instead of building one.
        scheduler: Use the devices of this Dask scheduler's workers, such as "tcp://host:8786".
        wait: How long to wait for a Dask worker (15 s), or for a lost target (90 s).

        dir: The folder that holds results/ and reports/.

        metrics: Figures of your own by name, each a function of a dict that describes a trial.
        observers: Objects that take further readings of each config, such as `tuner.observers.Energy()`.
        progress: True for a bar, False for none, or a function that is called with each trial. By default there is
            a bar in a terminal or a notebook.

    Returns:
        A `Result` for each device and problem. Its `best` raises NoWorkingConfig where every config failed.
        With `whole`, its `whole_model` has the model's latency.

    Raises:
        InputError: A file or an argument cannot be used.
        DeviceError: There is no working device, or it was lost.
        WrongModel: With `whole`, the model's outputs are wrong, so its table was not published.
        StorageError: The results cannot be written.

    Example:
        (result,) = tuner.tune([{"op": "gemm", "m": 256, "n": 256, "k": 256}], trials=20)
        print(result.best.config, result.best.median_ns)
    """
    request = CampaignRequest.from_keywords(locals())

    folder = request.storage.folder
    with first_worker(request.placement) as spare:
        loaded = with_invocation(request.load_campaign(), request)
        is_a_selection = request.model.top or request.model.only
        if loaded.omitted and not is_a_selection:
            warnings.warn(f"{loaded.name}: {loaded.coverage[0]}; left out: {loaded.left_out[0]}", stacklevel=2)

        with contextlib.closing(python_progress(request.callbacks.progress)) as display:
            tuned = run_campaign(loaded, request.placement, folder, display, spare=spare)
    require_right_models(tuned)
    return [Result(each.tuning, folder, each.table, each.model_run) for each in tuned]
