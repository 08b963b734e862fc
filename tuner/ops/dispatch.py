"""From an operation's arrays and the caller's choice to a plan on a queue.

run                     makes the problem, and checks the arrays against it
  _prepare                builds a plan, as a `Prepared`; or those of a table's range, as a `PreparedRange`
    _chosen_plan            takes it from a table (`_resolved_plan`), or from kernel= and config= (`_plan`)
  Prepared.__call__       launches it
"""

import dataclasses
import functools
import json
import os
import warnings
import weakref
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

import numpy as np

from tuner.core import BoundKernel, Candidate, Device, Plan, buffers_misfit, first_default
from tuner.core.problem import Problem
from tuner.errors import InputError, located, unknown
from tuner.kernels import built_in_operations
from tuner.kernels.common.dynamic_m import with_dynamic_m
from tuner.lookup import Table, TableWarning, is_same_driver
from tuner.ops.prepared import Prepared, as_given, buffers_as_given
from tuner.ops.prepared_range import PreparedRange
from tuner.resolving import Resolution, resolve
from tuner.resolving.ranged_plans import RangedPlans, ranged_plans
from tuner.resolving.table_files import table_for
from tuner.runtime.backends.programs import WorkGroupTooLarge
from tuner.runtime.in_process.arrays import as_device_error, is_device_array, on_device, require_like
from tuner.runtime.in_process.queues import built_kernels, device_of, shared_queue
from tuner.support.plurals import counted

# For each table, the problems for which the caller has been warned that the default runs.
_WARNED: "weakref.WeakKeyDictionary[Table, set[tuple[str, Any]]]" = weakref.WeakKeyDictionary()


class Choice(TypedDict, total=False):
    """The keywords that say where an operation runs, and with which config."""

    device: str | int | None
    queue: Any
    table: Table | str | os.PathLike[str] | None
    objective: str | None
    kernel: str | None
    config: Mapping[str, Any] | None


class Example(NamedTuple):
    """A stand-in for the input of an operation that is being prepared."""

    shape: tuple[int, ...]
    dtype: Any
    queue: Any


class _Chosen(NamedTuple):
    """A problem's plan. Where a table's range of m holds it, `others` has the plans of that range.

    The plan is then one of those, unless it `is_exact`: made for this one size.
    """

    plan: Plan
    others: RangedPlans | None = None
    is_exact: bool = False


def as_array(name: str, value: Any, *dimensions: int) -> Any:
    array = value if is_device_array(value) or isinstance(value, Example) else np.asarray(value)
    if len(array.shape) not in dimensions:
        *fewer, most = dimensions
        allowed = " or ".join([*map(str, fewer), counted(most, "dimension")])
        raise InputError(f"{name} must have {allowed}, not shape {array.shape}")
    return array


def run(
    op: str, fields: Mapping[str, Any], arrays: Mapping[str, Any], choice: Choice, unbatched: Container[str] = ()
) -> Any:
    """Run an operation and return its result; or where the first array is an Example, return it prepared.

    The caller's arrays for the buffers in `unbatched` lack the first axis, which is 1.
    """
    if unexpected := choice.keys() - Choice.__annotations__.keys():
        raise TypeError(f"{op}: {unknown('argument', min(unexpected), [*Choice.__annotations__, *fields])}")
    problem = Problem.parse(built_in_operations()[op], fields)
    queue = _queue(arrays, choice)

    buffers = buffers_as_given(problem.buffers, unbatched)
    for buffer in buffers:
        if buffer.name in arrays:
            require_like(buffer, arrays[buffer.name])

    x = arrays[buffers[0].name]
    prepared = _prepare(problem, queue, arrays, choice, unbatched, is_kept=isinstance(x, Example))
    if isinstance(x, Example):
        return prepared
    if any(map(is_device_array, arrays.values())):
        x = on_device(queue, buffers[0], x)
    return prepared(x, residual=arrays.get("residual"))


def _prepare(
    problem: Problem,
    queue: Any,
    arrays: Mapping[str, Any],
    choice: Choice,
    unbatched: Container[str],
    is_kept: bool,
) -> Prepared:
    """Choose a plan and build it. A kernel's own work-group limit shows only then, and may mean choosing again.

    One that `is_kept` is for the caller's own repeated calls.
    """
    device = device_of(queue)
    while True:
        chosen = _chosen_plan(problem, device, choice)
        try:
            if chosen.others:
                _build_range(queue, chosen.others)
            if chosen.others and is_kept:
                exact_plan = chosen.plan if chosen.is_exact else None
                return PreparedRange(queue, chosen.others, problem.fields, exact_plan, arrays, unbatched)
            return Prepared(queue, as_given(chosen.plan, unbatched), arrays, keeps_copies=is_kept)
        except WorkGroupTooLarge as error:
            device = dataclasses.replace(device, max_work_group_size=error.limit)


@functools.lru_cache(maxsize=256)
def _build_range(queue: Any, plans: RangedPlans) -> None:
    """Build the programs of all the pieces at once, so that no later size waits for one."""
    with as_device_error(queue, "the kernels of a range"):
        built_kernels(queue, plans.launches)


def _chosen_plan(problem: Problem, device: Device, choice: Choice) -> _Chosen:
    op = problem.operation.name
    kernel, config, table = choice.get("kernel"), choice.get("config"), choice.get("table")
    if table is None:
        return _Chosen(_plan(op, problem.fields, device, kernel, _as_text(config or {})))
    if kernel is not None or config is not None:
        raise InputError(f"{op}: give table= or kernel= and config=, not both")
    loaded = table_for(table, device, stacklevel=5)
    if loaded is None:
        return _Chosen(_plan(op, problem.fields, device, None, "{}"))

    resolution, chosen = _resolved_plan(loaded, op, problem.fields, device, choice.get("objective"))
    if resolution.entry:
        _warn(problem, _changes(resolution, problem, device, loaded))
    elif (op, problem.fields) not in (warned := _WARNED.setdefault(loaded, set())):
        warned.add((op, problem.fields))
        _warn(problem, [f"running the default, since {resolution.cause}"])
    return chosen


@functools.lru_cache(maxsize=1024)
def _resolved_plan(
    table: Table, op: str, fields: Any, device: Device, objective: str | None
) -> tuple[Resolution, _Chosen]:
    problem = Problem(built_in_operations()[op], fields)
    _require_room(problem, device)
    if ranged := ranged_plans(table, device, problem, objective):
        piece = ranged.piece_for(fields, fields.m)
        return piece.resolution, _Chosen(piece.plan(fields), ranged)

    resolution = resolve(table, device, problem, objective)
    # An entry of this very size answers first, even where a range holds it too.
    hidden = ranged_plans(table, device, with_dynamic_m(problem), objective)
    return resolution, _Chosen(resolution.plan(problem, device), hidden, is_exact=True)


def _changes(resolution: Resolution, problem: Problem, device: Device, table: Table) -> Iterator[str]:
    """Yield what has changed since a resolution's entry was tuned."""
    entry, advice = resolution.entry or {}, "its config is borrowed, and `tuner verify` checks and times it again"
    if others := table.other_device(device):
        yield f"the table {others[0]}; {advice}"
    elif not is_same_driver(driver := entry.get("driver", device.driver), device.driver):
        yield f"the table's entry was timed on driver {driver}, and this is {device.driver}; {advice}"
    # Another size can have another source.
    if resolution.how == "borrowed" and table.is_for(device) and entry["problem"] == problem.as_dict():
        yield f"the table's entry was tuned with another source; {advice}"


def _warn(problem: Problem, complaints: Iterable[str]) -> None:
    for complaint in complaints:
        warnings.warn(f"{problem.label}: {complaint}", TableWarning, stacklevel=6)


def _as_text(config: Mapping[str, Any]) -> str:
    return json.dumps(dict(config), default=lambda value: value.item())


def _queue(arrays: Mapping[str, Any], choice: Choice) -> Any:
    if choice.get("device") is not None:
        if choice.get("queue") is not None:
            raise InputError("give device= or queue=, not both")
        return shared_queue(choice["device"])
    queues = [choice.get("queue"), *(getattr(array, "queue", None) for array in arrays.values())]
    return next((queue for queue in queues if queue is not None), None) or shared_queue(None)


@functools.lru_cache(maxsize=1024)
def _plan(op: str, fields: Any, device: Device, kernel: str | None, preferred: str) -> Plan:
    """Return a plan without a table. `preferred` is the caller's config as JSON, so that the cache can hash it."""
    problem = Problem(built_in_operations()[op], fields)
    _require_room(problem, device)
    if kernel and (objection := problem.lacking(kernel, device)):
        raise InputError(f"{op}: {objection}")
    kernels = problem.kernels(device)
    # A config that comes without a kernel is for the first that the operation lists.
    if kernel is None and json.loads(preferred):
        kernel = next(each.name for each in problem.operation.kernels if each.name in kernels)
    with located(op):
        candidate = _candidate(kernels, kernel, json.loads(preferred))
    return kernels[candidate.kernel].plan(candidate.config)


def _require_room(problem: Problem, device: Device) -> None:
    if objection := buffers_misfit(problem.buffers, device):
        raise InputError(f"{problem.operation.name}: too large for the device: {objection}")


def _candidate(kernels: Mapping[str, BoundKernel], kernel: str | None, preferred: Mapping[str, Any]) -> Candidate:
    """Return the caller's config, which the default fills in where it is partial."""
    if kernel is not None and kernel not in kernels:
        raise unknown("kernel for this problem", kernel, kernels)
    candidate = first_default(kernels.values() if kernel is None else [kernels[kernel]], preferred)
    if not preferred.items() <= candidate.config.items():
        objection = kernels[candidate.kernel].objection({**candidate.config, **preferred})
        raise InputError(f"the config {preferred} cannot run: {objection}")
    return candidate
