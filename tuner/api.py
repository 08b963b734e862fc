"""Tuning from Python."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.core import Rule, Space, Tolerance
from tuner.core.campaign import Campaign, Sanitize, Settings
from tuner.core.fields import MATHS
from tuner.errors import InputError, unknown
from tuner.fleet.run import run_campaign
from tuner.formats.campaign_file import find_campaign, listed_files, read_campaign, read_problems
from tuner.kernels.common.arithmetic import Arithmetic
from tuner.lookup import spell_word
from tuner.model import ModelOptions, read_model
from tuner.observers import Observer
from tuner.runtime.agent.targets import Remote
from tuner.store.folder import Folder
from tuner.tuning.preflight.device_choice import choose_devices
from tuner.tuning.progress import python_progress
from tuner.tuning.recording.recorded_call import from_a_call
from tuner.tuning.result import Result
from tuner.tuning.single_launch import launch_once
from tuner.user.arguments import Step
from tuner.user.call import KernelCall
from tuner.user.call_problem import problem_of_call
from tuner.user.catalog import find_operations

PathLike = str | os.PathLike[str]
Metrics = Mapping[str, Callable[[dict[str, Any]], float]]
Shown = bool | Callable[[dict[str, Any]], object] | None
_LAUNCH_KEYWORDS = ("global_size", "local_size", "steps", "sizes", "constants", "defines", "options", "include_dirs")
CampaignSource = PathLike | Sequence[Mapping[str, Any]]


def tune(
    campaign: CampaignSource,
    *,
    kernels: Sequence[PathLike] = (),
    files: Sequence[PathLike] = (),
    device: str | int | None = None,
    dir: PathLike = ".",
    trials: int | None = None,
    time: float | str | None = None,
    patience: int | None = None,
    timeout: float | str | None = None,
    seed: int | None = None,
    sampler: str | None = None,
    cache: str | None = None,
    sanitize: Sanitize = "auto",
    max_scratch: int | str | None = None,
    max_prepared: int | str | None = None,
    dims: Mapping[str, int] | None = None,
    layout: str | None = None,
    dtype: str | None = None,
    math: str | None = None,
    fuse: bool = False,
    shape: Mapping[str, str | Sequence[int]] | None = None,
    input: Mapping[str, Any] | None = None,
    top: int | None = None,
    only: str | Sequence[str] = (),
    scheduler: str | None = None,
    wait: float | str | None = None,
    at: str | Sequence[str] | None = None,
    agent: PathLike | None = None,
    max_temperature: float | None = None,
    objective: str | Sequence[str] | None = None,
    maximize: bool | Sequence[bool] | None = None,
    metrics: Metrics | None = None,
    observers: Sequence[Observer] = (),
    progress: Shown = None,
) -> list[Result]:
    """Do what `tuner run` does, and give a result for each device and problem.

    `campaign` is a file, a model, a bundled name, or a list of problems as dicts. `kernels` names Python files
    that define operations, and `files` the data that a fleet's workers need for them.
    The other arguments are the command's flags.
    """
    budget = {
        "trials": trials,
        "time": time,
        "patience": patience,
        "timeout": timeout,
        "max_scratch": max_scratch,
        "max_prepared": max_prepared,
    }
    search = {
        "seed": seed,
        "sampler": sampler,
        "cache": cache,
        "sanitize": sanitize,
        "max_temperature": max_temperature,
    }
    model = ModelOptions(dims or {}, layout, dtype, shape or {}, {} if input is None else input, fuse, top, only or ())
    loaded = load_campaign(campaign, kernels, model, math, **budget, **search, objective=objective, maximize=maximize)
    shipped = [*loaded.files, *listed_files(files, Path())]
    loaded = dataclasses.replace(loaded, metrics=metrics or {}, observers=_listed(observers), files=shipped)
    if loaded.omitted and not (top or only):
        warnings.warn(f"{loaded.name}: {loaded.coverage[0]}; left out: {loaded.left_out[0]}", stacklevel=2)
    folder = Folder(Path(dir))
    with contextlib.closing(python_progress(progress)) as shown:
        tuned = run_campaign(loaded, device, folder, shown, None, scheduler, wait, remote=Remote.parse(at, agent, wait))
    return [Result(tuning, folder, table) for tuning, table in tuned]


def tune_kernel(
    source: PathLike | Callable[[dict[str, Any]], PathLike],
    entry: str | None = None,
    args: Sequence[Any] | None = None,
    *,
    space: Mapping[str, Sequence[Any]] | Space,
    global_size: Any = None,
    local_size: Any = None,
    steps: Sequence[Step] | None = None,
    expected: Any = None,
    check: Callable[[list[Any], dict[str, Any]], object] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    sizes: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
    rules: Sequence[Rule] = (),
    default: Mapping[str, Any] | None = None,
    defines: Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
    options: str | Sequence[str] | Callable[[dict[str, Any]], str | Sequence[str]] = (),
    include_dirs: Sequence[PathLike] = (),
    name: str | None = None,
    problem: Mapping[str, Any] | None = None,
    flops: int | str = 0,
    trials: int | None = None,
    time: float | str | None = None,
    patience: int | None = None,
    timeout: float | str = 10,
    build_timeout: float | str | None = None,
    seed: int | None = None,
    sampler: str | None = None,
    cache: str | None = None,
    sanitize: Sanitize = "auto",
    device: str | int | None = None,
    dir: PathLike = ".",
    keep_data: bool = True,
    at: str | None = None,
    agent: PathLike | None = None,
    max_temperature: float | None = None,
    objective: str | Sequence[str] | None = None,
    maximize: bool | Sequence[bool] | None = None,
    metrics: Metrics | None = None,
    observers: Sequence[Observer] = (),
    progress: Shown = None,
) -> Result:
    """Tune one kernel on one device. It stores, resumes, and reaches tables and reports as a campaign does.

    source, entry     OpenCL text, a Path or a function of the config, and the kernel's name in it
    args              numpy scalars, input arrays, None, and Out, InOut, Scratch, Scalar, Local, Image or Derived
    steps             several launches, in place of entry, args and the sizes
    space, rules      each parameter's values, which reach the source as macros; expressions or functions of a config
    sizes             fixed macros, which expressions may use; with `problem`, the fields of the table's entry
    global_size       work-items on each axis, as numbers or expressions; likewise local_size
    expected          an array for each Out and InOut; or a function of the config that gives them; or a Baseline
    check             a function of (outputs, config) that returns a boolean or raises AssertionError
    trials, time      the budget: 50 trials where neither is given
    patience          stop after so many trials that gain under 1%
    timeout           seconds for one launch
    sanitize          "auto" puts the winner through Oclgrind briefly, if it is installed; True insists; False skips it
    objective         "time", a metric or an observer's reading; a list of them gives `result.front`
    keep_data         False keeps the arrays off the disk, where `tuner retry` and `tuner verify` would find them

    docs/own-kernels.md has the rest.
    """
    launch = {"source": source, "entry": entry, "args": args, "global_size": global_size, "local_size": local_size}
    checks = {"expected": expected, "check": check, "tolerance": Tolerance(rtol=rtol, atol=atol)}
    optional = {"sizes": sizes, "constants": constants, "rules": rules, "default": default, "problem": problem}
    optional |= {"options": options, "include_dirs": include_dirs}  # type: ignore[dict-item]
    given: dict[str, Any] = {**launch, **checks, **{keyword: value for keyword, value in optional.items() if value}}
    call = KernelCall(**given, space=space, steps=steps, defines=defines, flops=flops, name=name)
    budget = {"trials": trials, "time": time, "patience": patience, "timeout": timeout, "build_timeout": build_timeout}
    search = {"seed": seed, "sampler": sampler, "cache": cache, "objective": objective, "maximize": maximize}
    settings = Settings().override(**budget, **search, sanitize=sanitize, max_temperature=max_temperature)
    made, folder, remote = problem_of_call(call), Folder(Path(dir)), Remote.parse(at, agent)
    made = dataclasses.replace(made, operation=from_a_call(made.operation, keep_data))
    campaign = Campaign(made.operation.name, [made], settings, metrics=metrics or {}, observers=_listed(observers))
    with contextlib.closing(python_progress(progress)) as shown:
        ((tuning, table),) = run_campaign(campaign, device, folder, shown, only_one=True, remote=remote)
    return Result(tuning, folder, table)


def run_kernel(
    source: PathLike | Callable[[dict[str, Any]], PathLike],
    entry: str | None = None,
    args: Sequence[Any] | None = None,
    config: Mapping[str, Any] | None = None,
    *,
    timeout: float | str = 10,
    device: str | int | None = None,
    at: str | None = None,
    agent: PathLike | None = None,
    **keywords: Any,
) -> list[Any]:
    """Run one config once, in a worker, and return an array for each Out and InOut. Nothing is stored.

    The keywords are `tune_kernel`'s: global_size, local_size, steps, sizes, constants, defines, options, include_dirs.
    Raises NoWorkingConfig where it does not build, crashes, hangs, or writes where it should not.
    """
    for name in keywords.keys() - set(_LAUNCH_KEYWORDS):
        raise TypeError(f"run_kernel: {unknown('argument', name, _LAUNCH_KEYWORDS)}")
    if not isinstance(config, Mapping | None):
        raise InputError('config: give a value for each parameter, such as {"WG": 64}')
    outputs: list[Any] = []
    space = {name: [value] for name, value in (config or {}).items()}
    given = {name: value for name, value in keywords.items() if value is not None}
    keep = lambda found, _: outputs.extend(found)  # noqa: E731
    call = KernelCall(source=source, entry=entry, args=args, space=space, check=keep, trusts_check=True, **given)
    problem, settings = problem_of_call(call), Settings().override(timeout=timeout)
    launch_once(problem, choose_devices(device, Remote.parse(at, agent))[0][0], settings)
    return outputs


def _listed(observers: Any) -> list[Any]:
    return list(observers) if isinstance(observers, list | tuple) else [] if observers is None else [observers]


def load_campaign(
    source: CampaignSource,
    kernels: Sequence[PathLike] = (),
    model: ModelOptions | None = None,
    math: str | None = None,
    **settings: Any,
) -> Campaign:
    """Return a campaign, with the settings that are not None laid over its own."""
    files = [Path(kernels)] if isinstance(kernels, str | os.PathLike) else list(map(Path, kernels))
    path = find_campaign(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
    if path and path.suffix.lower() == ".onnx":
        campaign = read_model(path, model or ModelOptions())
    elif model and model != ModelOptions():
        raise InputError("--dim, --shape, --input, --fuse, --top, --only, --layout and --dtype are for an .onnx model")
    elif path and path.suffix.lower() == ".json":
        from tuner.formats.t1 import read_t1

        campaign = read_t1(path)
    elif path:
        campaign = read_campaign(path, files)
    else:
        listed = [source] if isinstance(source, Mapping) else source
        campaign = Campaign("python", read_problems(listed, find_operations(files), "tuner.tune"), Settings())
    campaign = campaign if math is None else _with_math(campaign, math)
    return dataclasses.replace(campaign, settings=campaign.settings.override(**settings))


def _with_math(campaign: Campaign, math: str) -> Campaign:
    """Give the math to each layer of its dtype that does not name its own."""
    if (word := spell_word(math)) not in MATHS:
        raise InputError(f"--math: {unknown('math', math, MATHS)}")
    dtype = "float16" if word == "float16" else "float32"
    problems = [*campaign.problems, *campaign.unchosen]
    takers = [each for each in problems if isinstance(each.fields, Arithmetic) and each.fields.dtype == dtype]
    if set(takers).isdisjoint(campaign.problems):
        raise InputError(
            f"--math {word} is for conv2d, conv_transpose2d and gemm in {dtype}, and the campaign has none"
        )
    changed = {each: dataclasses.replace(each.fields, math=word) for each in takers if each.fields.math == "float32"}
    problems = [dataclasses.replace(each, fields=changed.get(each, each.fields)) for each in problems]

    count, model = len(campaign.problems), campaign.model
    if model and word != "float32":
        model = {**model, "options": {**model["options"], "math": word}}
    return dataclasses.replace(campaign, problems=problems[:count], unchosen=problems[count:], model=model)
