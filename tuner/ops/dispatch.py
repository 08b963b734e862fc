"""From an operation's arrays and the caller's choice to a plan on a queue."""

import contextlib
import functools
import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from tuner.device import Device, buffers_misfit
from tuner.errors import InputError, unknown
from tuner.kernel import BoundKernel, Candidate, first_default
from tuner.kernels import built_in_operations
from tuner.lookup import Table, TableError
from tuner.plan import Plan
from tuner.problem import Problem
from tuner.runtime.executor import device_of, execute, is_device_array, shared_queue
from tuner.store.tables import load_table


class Choice(TypedDict, total=False):
    device: str | int | None
    queue: Any
    table: Table | str | os.PathLike[str] | None
    kernel: str | None
    config: Mapping[str, Any] | None


def as_array(name: str, value: Any, dimensions: int) -> Any:
    array = value if is_device_array(value) else np.asarray(value)
    if len(array.shape) != dimensions:
        raise InputError(f"{name} must have {dimensions} dimension(s), and its shape is {array.shape}")
    return array


def run(op: str, fields: Mapping[str, Any], arrays: Mapping[str, Any], choice: Choice) -> Any:
    for name in choice.keys() - Choice.__annotations__.keys():
        raise TypeError(f"{op}: {unknown('argument', name, [*Choice.__annotations__, *fields])}")
    problem = Problem.parse(built_in_operations()[op], fields)
    for buffer in problem.buffers:
        array = arrays.get(buffer.name)
        if array is not None and (array.shape, array.dtype.name) != (buffer.shape, buffer.dtype):
            wanted, given = f"{buffer.dtype} of shape {buffer.shape}", f"{array.dtype} of shape {array.shape}"
            raise InputError(f"{op}: {buffer.name} must be {wanted}, not {given}")
    queue = _queue(arrays, choice)
    kernel, config, table = choice.get("kernel"), choice.get("config"), choice.get("table")
    if table is not None:
        if kernel is not None or config is not None:
            raise InputError(f"{op}: give table= or kernel= and config=, not both")
        values = problem.as_dict()
        loaded, match = table if isinstance(table, Table) else _table(Path(table)), None
        with contextlib.suppress(TableError):  # A user's own operation of this name has other fields.
            match = loaded.lookup(values.pop("op"), **values)
        kernel, config = (match.kernel, match.config) if match else (None, None)
    wish = json.dumps(dict(config or {}), default=lambda value: value.item())
    return execute(queue, _plan(op, problem.fields, device_of(queue), kernel, wish, table is not None), arrays)


def _queue(arrays: Mapping[str, Any], choice: Choice) -> Any:
    if choice.get("device") is not None:
        if choice.get("queue") is not None:
            raise InputError("give device= or queue=, not both")
        return shared_queue(choice["device"])
    queues = [choice.get("queue"), *(array.queue for array in arrays.values() if is_device_array(array))]
    return next((queue for queue in queues if queue is not None), None) or shared_queue(None)


@functools.lru_cache(maxsize=1024)
def _plan(op: str, fields: Any, device: Device, kernel: str | None, wish: str, from_table: bool) -> Plan:
    problem = Problem(built_in_operations()[op], fields)
    if objection := buffers_misfit(problem.buffers, device):
        raise InputError(f"{op}: too large for the device: {objection}")
    kernels = problem.kernels(device)
    try:
        candidate = _candidate(kernels, kernel, json.loads(wish))
    except InputError as error:
        if not from_table:
            raise InputError(f"{op}: {error}") from None
        warnings.warn(
            f"{problem.label}: running the default, since the table's entry does not fit: {error}", stacklevel=4
        )
        candidate = first_default(kernels.values())
    return kernels[candidate.kernel].plan(candidate.config)


def _candidate(kernels: Mapping[str, BoundKernel], kernel: str | None, wish: Mapping[str, Any]) -> Candidate:
    """A config may be partial: the default fills it in."""
    if kernel is not None and kernel not in kernels:
        raise unknown("kernel for this problem", kernel, kernels)
    candidate = first_default(kernels.values() if kernel is None else [kernels[kernel]], wish)
    if not wish.items() <= candidate.config.items():
        objection = kernels[candidate.kernel].objection({**candidate.config, **wish})
        raise InputError(f"the config {wish} cannot run: {objection}")
    return candidate


def _table(path: Path) -> Table:
    return _cached_table(path.absolute(), path.stat().st_mtime_ns if path.exists() else None)


@functools.lru_cache(maxsize=8)
def _cached_table(path: Path, modified_ns: int | None) -> Table:
    return load_table(path)
