"""A prepared product that takes any number of rows within a table's range."""

import dataclasses
import functools
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from tuner.core import PREPARE, Candidate, Plan, buffers_misfit
from tuner.core.identity import plan_hash
from tuner.core.plan import with_buffer_names
from tuner.errors import InputError
from tuner.ops.prepared import Prepared, as_given, weights_on_device
from tuner.resolving.ranged_plans import RangedPlans
from tuner.runtime.in_process.arrays import as_device_error
from tuner.runtime.in_process.executable import Executable, Memory
from tuner.runtime.in_process.queues import device_of

# The plans of so many of the latest sizes are kept. Each is a few kilobytes, and holds nothing on the device.
_KEPT_PLANS = 64


class PreparedRange(Prepared):
    """A prepared product with an `Executable` for each config of its range, which a call resizes to its rows.

    The executables share the weights, and so do their prepared forms where those are laid out alike.
    """

    def __init__(
        self,
        queue: Any,
        plans: RangedPlans,
        fields: Any,
        exact_plan: Plan | None,
        arrays: Mapping[str, Any],
        unbatched: Container[str],
    ) -> None:
        """Prepare each piece. `exact_plan` is that of an entry for the example's own size, which then serves there."""
        self._queue = queue
        self._fields = fields
        self._plan_at = functools.lru_cache(_KEPT_PLANS)(functools.partial(_plan_at, queue, plans, fields, unbatched))

        least_plans = {piece.resolution.candidate: piece.least_plan for piece in reversed(plans.pieces)}
        example = as_given(exact_plan, unbatched) if exact_plan else self._plan_at(fields.m)[1]
        self._take_buffers(example)

        shared: dict[str, Memory] = {}
        with as_device_error(queue, self._kernel_name):
            weights = weights_on_device(queue, example, arrays, keeps_copies=True)

            def executable(plan: Plan) -> Executable:
                return Executable(queue, _named_by_preparation(as_given(plan, unbatched)), weights, shared)

            self._executables = {candidate: executable(plan) for candidate, plan in least_plans.items()}
            self._exact = (example, executable(exact_plan)) if exact_plan else None
            queue.finish()  # No executable waits for the weights that another has prepared.
        self._m: int | None = None

    def __call__(self, x: Any, out: Any = None, *, residual: Any = None) -> Any:
        """Run the product on `x`, as `Prepared` does. It, `out` and `residual` may have any rows within the range."""
        shape = np.shape(x)
        m = shape[-2] if len(shape) == len(self._input.shape) else self._fields.m
        if m != self._m:
            self._resize(m)
        return super().__call__(x, out, residual=residual)

    def _resize(self, m: int) -> None:
        self._m = None
        if self._exact and m == self._fields.m:
            plan, self._executable = self._exact
        else:
            candidate, plan = self._plan_at(m)
            self._executable = self._executables[candidate]
            with as_device_error(self._queue, self._kernel_name):
                self._executable.resize(plan)
        self._take_buffers(plan)
        self._m = m


def _plan_at(queue: Any, plans: RangedPlans, fields: Any, unbatched: Container[str], m: int) -> tuple[Candidate, Plan]:
    piece = plans.piece_for(fields, m)
    plan = piece.plan(dataclasses.replace(fields, m=m, dynamic_m=True))
    if objection := buffers_misfit(plan.buffers, device_of(queue)):
        raise InputError(f"{m} rows are too many for the device: {objection}")
    return piece.resolution.candidate, as_given(plan, unbatched)


def _named_by_preparation(plan: Plan) -> Plan:
    """Rename the scratch that a plan prepares, so that two plans have a name in common only for the same content."""
    preparing = [launch for launch in plan.launches if launch.stage == PREPARE]
    if not preparing:
        return plan

    used = {name for launch in preparing for name in launch.buffer_names}
    buffers = [buffer for buffer in plan.buffers if buffer.name in used]
    key = plan_hash(Plan(buffers, preparing))
    names = {buffer.name: f"{buffer.name} {key}" for buffer in buffers if buffer.role == "scratch"}

    launches = [with_buffer_names(launch, names, launch.stage) for launch in plan.launches]
    return Plan([dataclasses.replace(each, name=names.get(each.name, each.name)) for each in plan.buffers], launches)
