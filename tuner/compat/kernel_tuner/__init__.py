"""Kernel Tuner's `tune_kernel` and `run_kernel`, for OpenCL. docs/kernel-tuner.md says what differs."""

import contextlib
import dataclasses
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

from tuner.compat.kernel_tuner import launch, results, search
from tuner.compat.kernel_tuner.checks import USUAL_ATOL, Agreement, verifying, with_answers
from tuner.compat.kernel_tuner.observers import NVMLObserver, adapt_observers, declared_readings
from tuner.core import with_origin
from tuner.core.campaign import Campaign, Settings
from tuner.errors import InputError
from tuner.fleet.run import run_campaign
from tuner.store.folder import Folder
from tuner.tuning.placement import Placement
from tuner.tuning.recording.recorded_call import from_a_call
from tuner.tuning.single_launch import launch_once

__all__ = ["NVMLObserver", "run_kernel", "tune_kernel"]

# Kernel Tuner waits for ever.
_TIMEOUT_S = 60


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
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Tune a kernel, and return a dict for each config and one of the environment. Times are milliseconds.

    The arguments are Kernel Tuner's, and our own `keep_data`: False keeps the arrays out of results/data.
    """
    started = time.perf_counter()
    _refuse(smem_args=smem_args, cmem_args=cmem_args, texmem_args=texmem_args, compiler=compiler, log=log)
    _refuse(simulation_mode=simulation_mode, parallel=parallel)
    launch.require_tunable(tune_params)
    if block_size_names is None:
        block_size_names = launch.block_size_names_in(tune_params)
    grid = launch.Grid(problem_size, (grid_div_x, grid_div_y, grid_div_z), block_size_names)
    call, given = launch.call_of(
        kernel_name, kernel_source, grid, arguments, tune_params, lang, compiler_options, defines, answer
    )
    call = dataclasses.replace(call, rules=search.rules_of(restrictions, list(tune_params)))
    agreement = None
    if verify is not None:
        call = dataclasses.replace(call, check=verifying(verify, given, atol), trusts_check=True)
    elif answer is not None and any(each is not None for each in answer):
        call = with_answers(call, given, atol)
    else:
        advice = "only a config that agrees_with_first can be the best, and no table is written"
        warnings.warn(f"{kernel_name} has no answer= or verify=, so a wrong kernel can win; {advice}", stacklevel=2)
        call = dataclasses.replace(call, check=(agreement := Agreement(list(tune_params), atol)), trusts_check=True)
    problem = launch.problem_of(call)
    operation = with_origin(problem.operation, "installed") if agreement else from_a_call(problem.operation, keep_data)
    problem = dataclasses.replace(problem, operation=operation)
    rows = results.Rows(list(tune_params), metrics, agreement)
    goals = search.goals_of(objective, objective_higher_is_better, objectives)
    budget = search.budget_of(strategy, strategy_options, problem)
    settings = Settings().override(**budget, **rows.aims(goals), iterations=iterations, seed=seed, timeout=_TIMEOUT_S)
    campaign = Campaign(
        kernel_name, [problem], settings, metrics=rows.steering(goals), observers=adapt_observers(observers)
    )
    campaign = dataclasses.replace(campaign, guides=search.read_cache(cache, kernel_name, list(tune_params)))
    if agreement:
        agreement.problem = problem
        campaign = dataclasses.replace(campaign, eligible=agreement.of)
    index, chosen = launch.choose_device(platform, device)
    with contextlib.ExitStack() as held:
        folder = Folder(Path(held.enter_context(tempfile.TemporaryDirectory())) if agreement else Path())
        printer = results.Printer(rows, quiet, verbose)
        ((tuning, _),) = run_campaign(campaign, Placement(index), folder, printer, writes_report=not agreement)
    order = tune_params if settings.sampler == "exhaustive" else None
    found = rows.of_tuning(tuning, declared_readings(campaign), order)
    about = {"iterations": iterations, "compiler_options": compiler_options}
    environment = results.environment(found, chosen, time.perf_counter() - started) | about
    if best := results.best_of(found, tuning, goals):
        environment["best_config"] = best
    printer.conclude(environment.get("best_config"))
    return found, environment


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
) -> list[Any]:
    """Run one config once, and return every argument as it is afterwards."""
    _refuse(smem_args=smem_args, cmem_args=cmem_args, texmem_args=texmem_args, compiler=compiler, log=log)
    grid = launch.Grid(problem_size, (grid_div_x, grid_div_y, grid_div_z), block_size_names)
    space = {name: [value] for name, value in params.items()}
    call, given = launch.call_of(
        kernel_name, kernel_source, grid, arguments, space, lang, compiler_options, defines, None
    )
    outputs: list[Any] = []
    keep = lambda found, _: outputs.extend(found)  # noqa: E731
    problem = launch.problem_of(dataclasses.replace(call, check=keep, trusts_check=True))
    launch_once(problem, launch.choose_device(platform, device)[1], Settings().override(timeout=_TIMEOUT_S))
    return given.after_launch(outputs)


def _refuse(**given: Any) -> None:
    for name in (name for name, value in given.items() if value):
        raise InputError(f"{name}= is not supported here; leave it out")
