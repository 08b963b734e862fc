"""Tuning from Python."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.core import Rule, Space, Tolerance, with_origin
from tuner.core.campaign import Campaign, Settings
from tuner.core.problem import Problem
from tuner.errors import InputError, unknown
from tuner.fleet.run import run_campaign
from tuner.formats.campaign_file import find_campaign, read_campaign, read_problems
from tuner.formats.onnx_model import ModelOptions, read_model
from tuner.formats.t1 import read_t1
from tuner.kernels.common.arithmetic import Arithmetic
from tuner.lookup import MATHS, spell_word
from tuner.runtime.agent.targets import Remote
from tuner.store.folder import Folder
from tuner.tuning.progress import Progress
from tuner.tuning.result import Result
from tuner.user.call import Call, problem_of_call
from tuner.user.catalog import find_operations

PathLike = str | os.PathLike[str]
CampaignSource = PathLike | Sequence[Mapping[str, Any]]


def tune(
    campaign: CampaignSource,
    *,
    kernels: Sequence[PathLike] = (),
    device: str | int | None = None,
    dir: PathLike = ".",
    trials: int | None = None,
    time: float | str | None = None,
    timeout: float | str | None = None,
    seed: int | None = None,
    sampler: str | None = None,
    cache: str | None = None,
    sanitize: bool = False,
    max_scratch: int | str | None = None,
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
) -> list[Result]:
    """Do what `tuner run` does, and give a result for each device and problem.

    `campaign` is a file, a model, a bundled name, or a list of problems as dicts. `kernels` names Python files
    that define operations. The other arguments are the command's flags.
    """
    budget = {"trials": trials, "time": time, "timeout": timeout, "max_scratch": max_scratch}
    search = {
        "seed": seed,
        "sampler": sampler,
        "cache": cache,
        "sanitize": sanitize,
        "max_temperature": max_temperature,
    }
    model = ModelOptions(dims or {}, layout, dtype, shape or {}, {} if input is None else input, fuse, top, only or ())
    loaded = load_campaign(campaign, kernels, model, math, **budget, **search)
    if loaded.omitted and not (top or only):
        warnings.warn(f"{loaded.name}: {loaded.coverage[0]}; left out: {loaded.left_out[0]}", stacklevel=2)
    folder = Folder(Path(dir))
    tuned = run_campaign(
        loaded, device, folder, Progress(), None, scheduler, wait, remote=Remote.parse(at, agent, wait)
    )
    return [Result(tuning, folder, table) for tuning, table in tuned]


def tune_kernel(
    source: PathLike,
    entry: str,
    args: Sequence[Any],
    *,
    space: Mapping[str, Sequence[Any]] | Space,
    global_size: Any,
    local_size: Any = None,
    expected: Any = None,
    check: Callable[[list[Any], dict[str, Any]], object] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    sizes: Mapping[str, Any] | None = None,
    rules: Sequence[Rule] = (),
    default: Mapping[str, Any] | None = None,
    defines: Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
    options: str | Sequence[str] = (),
    include_dirs: Sequence[PathLike] = (),
    name: str | None = None,
    problem: Mapping[str, Any] | None = None,
    flops: int | str = 0,
    trials: int | None = None,
    time: float | str | None = None,
    timeout: float | str = 10,
    build_timeout: float | str | None = None,
    seed: int | None = None,
    sampler: str | None = None,
    cache: str | None = None,
    sanitize: bool = False,
    device: str | int | None = None,
    dir: PathLike = ".",
    at: str | None = None,
    agent: PathLike | None = None,
    max_temperature: float | None = None,
) -> Result:
    """Tune one kernel on one device. It stores, resumes, and reaches tables and reports as a campaign does.

    source, entry     OpenCL text or a Path, and the kernel's name in it
    args              numpy scalars, input arrays, and Out, InOut, Scratch, Scalar or Local
    space, rules      each parameter's values, which reach the source as macros; expressions or functions of a config
    sizes             fixed macros, which expressions may use; with `problem`, the fields of the table's entry
    global_size       work-items on each axis, as numbers or expressions; likewise local_size
    expected          an array for each Out and InOut; or a function of the config that gives them; or a Baseline
    check             a function of (outputs, config) that returns a boolean or raises AssertionError
    trials, time      the budget: 50 trials where neither is given
    timeout           seconds for one launch

    docs/own-kernels.md has the rest.
    """
    launch = source, entry, args, space, global_size, local_size
    call = Call(*launch, expected, check, Tolerance(rtol=rtol, atol=atol), defines, flops, name)
    optional = {"sizes": sizes, "rules": rules, "default": default, "options": options, "problem": problem}
    given: dict[str, Any] = {**optional, "include_dirs": include_dirs}
    call = dataclasses.replace(call, **{keyword: value for keyword, value in given.items() if value})
    budget = {"trials": trials, "time": time, "timeout": timeout, "build_timeout": build_timeout}
    settings = Settings().override(**budget, seed=seed, sampler=sampler, cache=cache, sanitize=sanitize)
    settings, remote = settings.override(max_temperature=max_temperature), Remote.parse(at, agent)
    made = problem_of_call(call)
    made = dataclasses.replace(made, operation=with_origin(made.operation, "call"))
    folder = Folder(Path(dir))
    campaign = Campaign(made.operation.name, [made], settings)
    ((tuning, table),) = run_campaign(campaign, device, folder, Progress(), only_one=True, remote=remote)
    return Result(tuning, folder, table)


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
    elif path:
        campaign = read_t1(path) if path.suffix.lower() == ".json" else read_campaign(path, files)
    else:
        listed = [source] if isinstance(source, Mapping) else source
        campaign = Campaign("python", read_problems(listed, find_operations(files), "tuner.tune"), Settings())
    problems = campaign.problems if math is None else _with_math(campaign.problems, math)
    return dataclasses.replace(campaign, problems=problems, settings=campaign.settings.override(**settings))


def _with_math(problems: Sequence[Problem], math: str) -> list[Problem]:
    """Give the math to each float32 layer that does not name its own."""
    if (word := spell_word("math", math)) not in MATHS:
        raise InputError(f"--math: {unknown('math', math, MATHS)}")
    takers = [each for each in problems if isinstance(each.fields, Arithmetic) and each.fields.dtype == "float32"]
    if not takers:
        raise InputError("--math is for conv2d, conv_transpose2d and gemm in float32, and the campaign has none")
    changed = {each: dataclasses.replace(each.fields, math=word) for each in takers if each.fields.math == "float32"}
    return [dataclasses.replace(each, fields=changed.get(each, each.fields)) for each in problems]
