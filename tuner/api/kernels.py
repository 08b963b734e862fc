"""Tuning and running a user's own kernel, in one call."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tuner.api.loading import PathLike
from tuner.api.requests import KernelRequest, Metrics, ProgressChoice
from tuner.core import Rule, Space
from tuner.core.campaign import DEFAULT_TIMEOUT_S, Campaign, Sanitize
from tuner.errors import InputError, unknown
from tuner.fleet.run import run_campaign
from tuner.fleet.script_runs import as_run_by_script
from tuner.observers import Observer
from tuner.tuning.preflight.device_choice import choose_devices
from tuner.tuning.progress import python_progress
from tuner.tuning.recording.recorded_call import from_a_call
from tuner.tuning.result import Result
from tuner.tuning.single_launch import launch_once
from tuner.user.arguments import DataSet, Step
from tuner.user.call import keeping_outputs
from tuner.user.call_problem import problem_of_call
from tuner.user.ranged_call import ranged_or_plain_problem, refuse_ranges

Source = PathLike | Sequence[PathLike] | Callable[[dict[str, Any]], PathLike | Sequence[PathLike]]
Defines = Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]]
Options = str | Sequence[str] | Callable[[dict[str, Any]], str | Sequence[str]]


def tune_kernel(
    source: Source,
    entry: str | None = None,
    args: Sequence[Any] | None = None,
    *,
    # The configs
    space: Mapping[str, Sequence[Any]] | Space,
    rules: Sequence[Rule] = (),
    default: Mapping[str, Any] | None = None,
    max_configs: int | None = None,
    # The launch and the build
    global_size: Any = None,
    local_size: Any = None,
    global_offset: Any = None,
    steps: Sequence[Step] | None = None,
    sizes: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
    defines: Defines | None = None,
    override: Sequence[str] = (),
    options: Options = (),
    include_dirs: Sequence[PathLike] = (),
    # The check
    expected: Any = None,
    check: Callable[[list[Any], dict[str, Any]], object] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    data_sets: Sequence[DataSet] = (),
    recorded: bool = False,
    # The table's entry
    name: str | None = None,
    problem: Mapping[str, Any] | None = None,
    flops: int | str = 0,
    # The budget and the search
    trials: int | None = None,
    time: float | str | None = None,
    patience: int | None = None,
    timeout: float | str = DEFAULT_TIMEOUT_S,
    build_timeout: float | str | None = None,
    max_temperature: float | None = None,
    seed: int | None = None,
    sampler: str | None = None,
    cache: str | None = None,
    sanitize: Sanitize = "auto",
    objective: str | Sequence[str] | None = None,
    maximize: bool | Sequence[bool] | None = None,
    # Where to run
    device: str | int | None = None,
    at: str | None = None,
    agent: PathLike | None = None,
    # Where results go
    dir: PathLike = ".",
    keep_data: bool = True,
    # The caller's own code
    metrics: Metrics | None = None,
    observers: Sequence[Observer] = (),
    progress: ProgressChoice = None,
) -> Result:
    """Tune one kernel on one device, and write a table and a report. Called again, it resumes.

    Every config that is tried is checked, so `expected` or `check` is required. An *expression* is text such as
    "N // RUN", over the parameters, `sizes` and `constants`. A *function of the config* gets one dict of all those.
    A duration is a number of seconds, or text such as "10m". docs/own-kernels.md is the guide.

    Args:
        source: OpenCL text, a Path, or a list of those, which is joined as clCreateProgramWithSource does; or a
            function of the config that gives any of them.
        entry: The kernel's name in the source.
        args: An item for each of the kernel's parameters: a numpy scalar, an input array, None, or an Out, InOut,
            Scratch, View, Scalar, Local, Image, ImageSampler or Derived. Your arrays are never changed.

        space: The values of each parameter, by name. Parameters reach the source as macros.
        rules: Expressions or functions of the config, all of which a legal config meets.
        default: The config that is tried first, and that speed-ups refer to. Otherwise each parameter's first value.
        max_configs: Where a constant is a range, the most configs that may serve it. The default is 4.

        global_size: The work-items on each axis, as numbers, expressions or functions of the config.
        local_size: Likewise, the size of a work-group. None, or a function that gives None, leaves it to the driver.
        global_offset: Likewise, the first work-item's global id. None stands for zeros.
        steps: Several launches, each a Step, in place of entry, args and the three above.
        sizes: Fixed macros, such as {"N": 4096}. They are fields of the table's entry, which lookups ask by.
        constants: Like sizes, but they are no macros, and a lookup may leave them out. Up to three may be a `Range`,
            to tune for all its sizes at once; docs/ranges.md is the guide to that.
        defines: Further macros: a dict of values or functions of the config, or a function that gives such a dict.
        override: The parameters, sizes and defines whose values replace those of the source's own #define lines.
        options: Compiler options, or a function of the config that gives them.
        include_dirs: Where includes are sought, after the source's own folder.

        expected: An array for each Out and InOut, or a function of the config that gives those, or a Baseline.
        check: A function of (outputs, config), which returns a boolean or raises AssertionError.
        rtol: With atol, each element must be within atol + rtol * abs(expected). Without either, a float may be off
            by what rounding explains.
        atol: See rtol.
        data_sets: Further data that every config must get right, each a DataSet. Only `args` are timed.
        recorded: True where the data were recorded from a program, whose own launch is the default config. Data that
            make the check weak, and faults that this launch has too, are then noted in the entry and stop nothing.

        name: The operation's name in the table. The default is entry.
        problem: Further fields of the table's entry, which expressions cannot use.
        flops: The count of arithmetic operations, or an expression of sizes. Reports then show GFLOP/s.

        trials: How many configs to try, stored ones included. The default is 50, or 150 with a range, unless
            there is a `time`.
        time: The duration of the tuning.
        patience: Stop after so many trials in a row that gain under 1%.
        timeout: The deadline for one launch.
        build_timeout: The deadline for one build. The default is 120 s.
        max_temperature: Wait between trials while the device is hotter than this, in °C.
        seed: The search's seed. The default is 0.
        sampler: How configs are chosen: "gp" (the default), "tpe", "random" or "exhaustive".
        cache: "warm" (the default), or "cold" to flush the device's caches before each launch.
        sanitize: "auto" puts the winner through Oclgrind briefly, if that is installed. True insists, and False skips.
        objective: "time" (the default), "error", a metric or an observer's reading. A list gives `Result.front`.
        maximize: Whether the objective is maximised, or one truth value for each. The default is False.

        device: An index from `tuner devices`, a part of a name, "gpu" or "cpu". The default is the first GPU that
            works, else a CPU.
        at: Use another machine's device: "ssh://[user@]host[:port]", "adb://[SERIAL]" or "exec:COMMAND".
        agent: A built agent to push there, instead of building one.

        dir: The folder that holds results/ and reports/.
        keep_data: False keeps your arrays off the disk, where `tuner retry` and `tuner verify` would find them.

        metrics: Figures of your own by name, each a function of a dict that describes a trial.
        observers: Objects that take further readings of each config, such as `tuner.observers.Energy()`.
        progress: True for a bar, False for none, or a function that is called with each trial. By default there is
            a bar in a terminal or a notebook.

    Returns:
        The `Result`. Its `best` raises NoWorkingConfig where every config failed.

    Raises:
        InputError: An argument cannot be used, or does not match the kernel's signature.
        DeviceError: There is no working device, or it was lost.
        StorageError: The results cannot be written.

    Example:
        source = '''kernel void twice(global float *y, global const float *x) {
          y[get_global_id(0)] = 2 * x[get_global_id(0)];
        }'''
        x = np.linspace(-1, 1, 4096, dtype=np.float32)
        result = tuner.tune_kernel(
            source, "twice", [tuner.Out(x), x], expected=[2 * x],
            space={"WG": [32, 64, 128]}, global_size=[x.size], local_size=["WG"],
        )
        print(result.best.config, result.best.median_ns)
    """
    request = KernelRequest.from_keywords(locals())

    only_problem = ranged_or_plain_problem(request.call)
    operation = from_a_call(only_problem.operation, request.storage.keep_data)
    only_problem = dataclasses.replace(only_problem, operation=operation)
    campaign = request.callbacks.added_to(Campaign(operation.name, [only_problem], request.settings))

    folder = request.storage.folder
    campaign = as_run_by_script(campaign, request.placement, folder.root)
    with contextlib.closing(python_progress(request.callbacks.progress)) as display:
        ((tuning, table, _),) = run_campaign(campaign, request.placement, folder, display, only_one=True)
    return Result(tuning, folder, table)


def run_kernel(
    source: Source,
    entry: str | None = None,
    args: Sequence[Any] | None = None,
    config: Mapping[str, Any] | None = None,
    *,
    global_size: Any = None,
    local_size: Any = None,
    global_offset: Any = None,
    steps: Sequence[Step] | None = None,
    sizes: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
    defines: Defines | None = None,
    override: Sequence[str] = (),
    options: Options = (),
    include_dirs: Sequence[PathLike] = (),
    timeout: float | str = DEFAULT_TIMEOUT_S,
    device: str | int | None = None,
    at: str | None = None,
    agent: PathLike | None = None,
    **misspelt: object,
) -> list[Any]:
    """Run one config of a kernel once, in a worker process, and return its outputs. Nothing is stored.

    `tune_kernel` says more of the arguments that it shares.

    Args:
        source: OpenCL text, a Path, or a list of those, which is joined as clCreateProgramWithSource does; or a
            function of the config that gives any of them.
        entry: The kernel's name in the source.
        args: An item for each of the kernel's parameters. What it writes is wrapped in Out or InOut.
        config: A value for each parameter, such as {"WG": 64}. They reach the source as macros.
        global_size: The work-items on each axis, as numbers, expressions or functions of the config.
        local_size: Likewise, the size of a work-group. None leaves it to the driver.
        global_offset: Likewise, the first work-item's global id. None stands for zeros.
        steps: Several launches, each a Step, in place of entry, args and the three above.
        sizes: Fixed macros, which expressions may use.
        constants: Names for expressions that are no macros.
        defines: Further macros, which may be functions of the config.
        override: The macros whose values replace those of the source's own #define lines.
        options: Compiler options.
        include_dirs: Where includes are sought, after the source's own folder.
        timeout: The deadline for the launch, in seconds or as text such as "2m".
        device: An index from `tuner devices`, a part of a name, "gpu" or "cpu".
        at: Use another machine's device: "ssh://[user@]host[:port]", "adb://[SERIAL]" or "exec:COMMAND".
        agent: A built agent to push there, instead of building one.
        **misspelt: Any other keyword is a TypeError, which names the nearest one.

    Returns:
        A new array for each Out and InOut.

    Raises:
        NoWorkingConfig: The config does not build, crashes, hangs, or writes where it should not.
        InputError: An argument cannot be used.
        DeviceError: There is no working device.

    Example:
        (y,) = tuner.run_kernel(source, "twice", [tuner.Out(x), x], {"WG": 64}, global_size=[x.size], local_size=["WG"])
    """
    keywords = dict(locals())
    del keywords["config"], keywords["misspelt"]
    if misspelt:
        raise TypeError(f"run_kernel: {unknown('argument', next(iter(misspelt)), keywords)}")
    if not isinstance(config, Mapping | None):
        raise InputError('config: give a value for each parameter, such as {"WG": 64}')

    keywords["space"] = {name: [value] for name, value in (config or {}).items()}
    request = KernelRequest.from_keywords(keywords)

    outputs: list[Any] = []
    refuse_ranges(request.call)
    problem = problem_of_call(keeping_outputs(request.call, outputs))
    chosen = choose_devices(request.placement.device, request.placement.remote)[0][0]
    launch_once(problem, chosen, request.settings)
    return outputs
