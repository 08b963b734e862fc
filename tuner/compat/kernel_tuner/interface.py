"""Kernel Tuner's two functions, with their arguments in its order."""

import contextlib
import dataclasses
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

from tuner.compat.kernel_tuner.agreement import Agreement
from tuner.compat.kernel_tuner.answers import USUAL_ATOL, with_answers
from tuner.compat.kernel_tuner.arguments import ScriptArguments
from tuner.compat.kernel_tuner.cache_file import read_cache
from tuner.compat.kernel_tuner.call import ScriptKernel, call_of, problem_of, require_tunable
from tuner.compat.kernel_tuner.devices import choose_device
from tuner.compat.kernel_tuner.grid import LaunchGrid, block_size_names_in
from tuner.compat.kernel_tuner.observers import adapt_observers, declared_readings
from tuner.compat.kernel_tuner.printer import Printer
from tuner.compat.kernel_tuner.restrictions import rules_of
from tuner.compat.kernel_tuner.results import ResultMaker, best_of, environment_of
from tuner.compat.kernel_tuner.strategies import budget_of, goals_of
from tuner.compat.kernel_tuner.verify import verifying
from tuner.core import with_origin
from tuner.core.campaign import DEFAULT_TIMEOUT_S, Campaign, Settings
from tuner.core.problem import Problem
from tuner.errors import InputError
from tuner.fleet.run import run_campaign
from tuner.fleet.script_runs import as_run_by_script
from tuner.store.folder import Folder
from tuner.store.records import Tuning
from tuner.tuning.placement import Placement
from tuner.tuning.recording.recorded_call import from_a_call
from tuner.tuning.single_launch import launch_once
from tuner.user.call import KernelCall, keeping_outputs, space_of


def tune_kernel(
    kernel_name: str,
    kernel_source: Any,
    problem_size: Any,
    arguments: Any,
    tune_params: Any,
    grid_div_x: Any = None,
    grid_div_y: Any = None,
    grid_div_z: Any = None,
    restrictions: Any = None,
    answer: Any = None,
    atol: float = USUAL_ATOL,
    verify: Any = None,
    verbose: bool = False,
    lang: str | None = None,
    device: int = 0,
    platform: int = 0,
    smem_args: Any = None,
    cmem_args: Any = None,
    texmem_args: Any = None,
    compiler: Any = None,
    compiler_options: Any = None,
    defines: Any = None,
    log: Any = None,
    iterations: int = 7,
    block_size_names: Any = None,
    quiet: bool = False,
    strategy: Any = None,
    strategy_options: Any = None,
    cache: Any = None,
    metrics: Any = None,
    simulation_mode: Any = None,
    parallel: Any = None,
    observers: Any = None,
    objective: Any = None,
    objective_higher_is_better: Any = None,
    objectives: Any = None,
    seed: int | None = None,
    *,
    keep_data: bool = True,
    timeout: float | str = DEFAULT_TIMEOUT_S,
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Tune a kernel as Kernel Tuner does. One that has `answer` or `verify` also leaves results/ and reports/.

    All the arguments but the last two are Kernel Tuner's. These are refused where they are given: `smem_args`,
    `cmem_args`, `texmem_args`, `compiler`, `log`, `simulation_mode` and `parallel`.

    Args:
        kernel_name: The kernel's name in the source, or the name of a parameter whose values are kernels' names.
        kernel_source: OpenCL text, a file's name, or a function of the config that gives the text.
        problem_size: Up to three sizes, as numbers or strings, or a function of the config that gives them.
        arguments: A numpy array or scalar for each of the kernel's parameters.
        tune_params: The values of each parameter, by name.
        grid_div_x: What the first size is divided by, to give the count of work-groups. By default the block's size.
        grid_div_y: Likewise, for the second.
        grid_div_z: Likewise, for the third.
        restrictions: Strings or functions, all of which a legal config meets.
        answer: For each argument, the values that it must end with, or None.
        atol: The absolute tolerance of that comparison.
        verify: A function of (answer, outputs) that says whether the outputs are right.
        verbose: Whether the configs that fail are printed too.
        lang: "OpenCL", or None.
        device: The device's index on its platform.
        platform: The platform's index, in the loader's order.
        compiler_options: A list of options for the OpenCL compiler.
        defines: The macros, in place of those of the parameters and the grid.
        iterations: How many times each config is timed.
        block_size_names: The parameters that are the work-group's sizes, in place of block_size_x, _y and _z.
        quiet: Whether nothing is printed.
        strategy: "brute_force" (the default) or "random_sample". Any other of Kernel Tuner's runs our own search.
        strategy_options: A dict of "max_fevals", "time_limit" or "fraction".
        cache: A cache file of Kernel Tuner's, whose times guide the search. It is never written.
        metrics: Further figures by name, each a function of a result or a string.
        observers: `NVMLObserver`s, benchmark observers of your own, or those of `tuner.observers`.
        objective: What is optimised: "time" (the default), a metric or a reading, or a list of them.
        objective_higher_is_better: Whether that is maximised.
        objectives: In place of those two, a dict of whether each is maximised.
        seed: The search's seed.
        keep_data: False keeps the arrays out of results/data.
        timeout: The deadline for one launch, in seconds or as text such as "2m".

    Returns:
        A list with a dict for each config, and a dict of the environment, whose "best_config" is the winner.
        Times are in milliseconds.

    Raises:
        InputError: An argument cannot be used, or is not supported.
        DeviceError: There is no such device, or it was lost.

    Example:
        params = {"block_size_x": [32, 64]}
        results, env = tune_kernel("twice", source, x.size, [0 * x, x], params, answer=[2 * x, None])
    """
    started = time.perf_counter()
    _refuse(smem_args=smem_args, cmem_args=cmem_args, texmem_args=texmem_args, compiler=compiler, log=log)
    _refuse(simulation_mode=simulation_mode, parallel=parallel)
    require_tunable(tune_params)
    names = list(tune_params)

    # The kernel, its space and its check.
    if block_size_names is None:
        block_size_names = block_size_names_in(names)
    grid = LaunchGrid(problem_size, (grid_div_x, grid_div_y, grid_div_z), block_size_names)
    kernel = ScriptKernel(kernel_name, kernel_source, lang, compiler_options, defines, grid)
    call, given = call_of(kernel, tune_params, arguments, answer)
    call = dataclasses.replace(call, rules=rules_of(restrictions, names))
    problem, agreement = _checked_problem(call, given, verify, atol, keep_data)

    # The search.
    maker = ResultMaker(names, metrics, agreement)
    goals = goals_of(objective, objective_higher_is_better, objectives)
    settings = Settings().override(
        **budget_of(strategy, strategy_options, problem),
        objective=list(goals),
        maximize=list(goals.values()),
        iterations=iterations,
        seed=seed,
        timeout=timeout,
    )
    campaign = Campaign(
        kernel_name,
        [problem],
        settings,
        metrics=maker.metrics_among(goals),
        observers=adapt_observers(observers),
        guides=read_cache(cache, kernel_name, names),
        eligible=agreement.agrees if agreement else None,
    )

    index, chosen = choose_device(platform, device)
    printer = Printer(maker, quiet, verbose)
    tuning = _run(campaign, Placement(index), printer, is_stored=agreement is None)

    # The results.
    order = tune_params if settings.sampler == "exhaustive" else None
    results = maker.of_tuning(tuning, declared_readings(campaign), order)
    environment = environment_of(results, chosen, time.perf_counter() - started)
    environment |= {"iterations": iterations, "compiler_options": compiler_options}
    if best := best_of(results, tuning, goals):
        environment["best_config"] = best
    printer.conclude(best)
    return results, environment


def run_kernel(
    kernel_name: str,
    kernel_source: Any,
    problem_size: Any,
    arguments: Any,
    params: Any,
    grid_div_x: Any = None,
    grid_div_y: Any = None,
    grid_div_z: Any = None,
    lang: str | None = None,
    device: int = 0,
    platform: int = 0,
    smem_args: Any = None,
    cmem_args: Any = None,
    texmem_args: Any = None,
    compiler: Any = None,
    compiler_options: Any = None,
    defines: Any = None,
    block_size_names: Any = None,
    quiet: bool = False,
    log: Any = None,
    *,
    timeout: float | str = DEFAULT_TIMEOUT_S,
) -> list[Any]:
    """Run one config once, as Kernel Tuner does, and return every argument as it is afterwards.

    All the arguments but the last are Kernel Tuner's. These are refused where they are given: `smem_args`,
    `cmem_args`, `texmem_args`, `compiler` and `log`.

    Args:
        kernel_name: The kernel's name in the source.
        kernel_source: OpenCL text, a file's name, or a function of the config that gives the text.
        problem_size: Up to three sizes, as numbers or strings, or a function of the config that gives them.
        arguments: A numpy array or scalar for each of the kernel's parameters. They are not changed.
        params: The config: a value for each parameter.
        grid_div_x: What the first size is divided by, to give the count of work-groups. By default the block's size.
        grid_div_y: Likewise, for the second.
        grid_div_z: Likewise, for the third.
        lang: "OpenCL", or None.
        device: The device's index on its platform.
        platform: The platform's index, in the loader's order.
        compiler_options: A list of options for the OpenCL compiler.
        defines: The macros, in place of those of the parameters and the grid.
        block_size_names: The parameters that are the work-group's sizes, in place of block_size_x, _y and _z.
        quiet: Has no effect, since nothing is printed.
        timeout: The deadline for the launch, in seconds or as text such as "2m".

    Raises:
        NoWorkingConfig: The config does not build, crashes, hangs, or writes where it should not.

    Example:
        y, _ = run_kernel("twice", source, x.size, [0 * x, x], {"block_size_x": 64})
    """
    _refuse(smem_args=smem_args, cmem_args=cmem_args, texmem_args=texmem_args, compiler=compiler, log=log)
    grid = LaunchGrid(problem_size, (grid_div_x, grid_div_y, grid_div_z), block_size_names)
    kernel = ScriptKernel(kernel_name, kernel_source, lang, compiler_options, defines, grid)
    space = {name: [value] for name, value in params.items()}
    call, given = call_of(kernel, space, arguments, answer=None)

    outputs: list[Any] = []
    problem = problem_of(keeping_outputs(call, outputs))
    _, chosen = choose_device(platform, device)
    launch_once(problem, chosen, Settings().override(timeout=timeout))
    return given.after_launch(outputs)


def _refuse(**given: Any) -> None:
    for name, value in given.items():
        if value:
            raise InputError(f"{name}= is not supported here; leave it out")


def _checked_problem(
    call: KernelCall, given: ScriptArguments, verify: Any, atol: float, keep_data: bool
) -> tuple[Problem, Agreement | None]:
    """Return the problem with the script's own check. Where it has none, also return the Agreement that stands in."""
    if verify is not None:
        call = dataclasses.replace(call, check=verifying(verify, given, atol), trusts_check=True)
    elif given.answer is not None and any(each is not None for each in given.answer):
        call = with_answers(call, given, atol)
    else:
        return _unchecked_problem(call, atol)

    problem = problem_of(call)
    return dataclasses.replace(problem, operation=from_a_call(problem.operation, keep_data)), None


def _unchecked_problem(call: KernelCall, atol: float) -> tuple[Problem, Agreement]:
    advice = "only a config that agrees_with_first can be the best, and no table is written"
    warnings.warn(f"{call.entry} has no answer= or verify=, so a wrong kernel can win; {advice}", stacklevel=4)

    agreement = Agreement(list(space_of(call).parameters), atol)
    problem = problem_of(dataclasses.replace(call, check=agreement, trusts_check=True))
    # With this origin, no arrays are recorded.
    agreement.problem = dataclasses.replace(problem, operation=with_origin(problem.operation, "installed"))
    return agreement.problem, agreement


def _run(campaign: Campaign, placement: Placement, printer: Printer, is_stored: bool) -> Tuning:
    """Tune the campaign's one problem: in the current folder, or in one that is deleted afterwards."""
    with contextlib.ExitStack() as held:
        root = Path() if is_stored else Path(held.enter_context(tempfile.TemporaryDirectory()))
        campaign = as_run_by_script(campaign, placement, root)
        ((tuning, *_),) = run_campaign(campaign, placement, Folder(root), printer, writes_report=is_stored)
    return tuning
