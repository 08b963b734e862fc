"""A call as an operation and a problem, which then take the same path as the built-in ones."""

import functools
import warnings
from collections.abc import Callable, Sequence

from tuner.core import Config, Kernel
from tuner.core.operation import Operation
from tuner.core.plan import Arrays
from tuner.core.problem import Problem, data_set_name
from tuner.core.views import all_seen_in
from tuner.errors import InputError, located
from tuner.user.amounts import whole_number
from tuner.user.call import KernelCall, fields_of, require_forms
from tuner.user.call_formulas import call_formulas
from tuner.user.data_sets import call_on, data_sets_of
from tuner.user.entry_rules import argument_sizes, entry_rules
from tuner.user.expected_values import reference_of
from tuner.user.planner import CallPlanner
from tuner.user.slots import ArraySlot
from tuner.user.unused_parameters import unused_parameters


def problem_of_call(call: KernelCall) -> Problem:
    """Turn a call into a problem. Raise InputError for each mistake that shows without a build."""
    planner = _planner_of(call)
    operation = _operation_of(planner)

    for name in unused_parameters(planner):
        message = f"nothing uses the parameter {name}: it is not in the source, the launch sizes or the arguments"
        warnings.warn(message, stacklevel=3)

    data_sets = []
    for number, data_set in enumerate(data_sets_of(call)):
        with located(data_set_name(number)):
            further = _planner_of(call_on(data_set, call))
            data_sets.append(Problem(_operation_of(further), fields_of(further.call)))

    fields = fields_of(call)
    return Problem(
        operation,
        fields,
        optional=list(call.constants.keys() - call.problem.keys()),
        arguments=argument_sizes([slot for slots in planner.slots for slot in slots]),
        entry_rules=functools.partial(entry_rules, planner.space, planner.steps, fields),
        entry_formulas=functools.partial(call_formulas, planner),
        data_sets=data_sets,
    )


def _planner_of(call: KernelCall) -> CallPlanner:
    require_forms(call)
    planner = CallPlanner(call)
    if call.expected is None and call.check is None:
        raise InputError("give expected= or check=; with no host reference, give expected=tuner.Baseline(config)")
    return planner


def _operation_of(planner: CallPlanner) -> Operation:
    """Return an operation with one kernel. A call has only one problem, so its functions ignore the fields."""
    call = planner.call
    sizes = {**call.constants, **call.sizes}
    arrays = planner.arrays(planner.sample)

    entry = call.entry or "+".join(dict.fromkeys(step.entry for step in planner.steps))
    kernel = Kernel(name=entry, space=lambda _: planner.space, plan=planner.plan, default=lambda *_: call.default)
    return Operation(
        name=call.name or entry,
        fields=dict,
        buffers=lambda _: [slot.buffer(planner.names(planner.sample)) for slot in arrays if slot.role != "scratch"],
        kernels=[kernel],
        inputs=lambda *_: {slot.name: slot.values for slot in arrays if slot.values is not None},
        reference=None if call.expected is None else lambda *_: reference_of(planner),
        check=call.check and functools.partial(_check, call.check, planner.outputs, sizes),
        tolerance=lambda _: call.tolerance,
        flops=lambda _: whole_number(call.flops, sizes),
        _config_inputs=planner.derived_inputs if planner.has_derived else None,
        _trusts_check=call.trusts_check,
        _is_recorded=bool(call.recorded),
        _needs_features=any(each.image for each in all_seen_in(planner.plan(None, planner.sample))),
    )


def _check(
    check: Callable[..., object],
    slots: Sequence[ArraySlot],
    sizes: Config,
    _fields: object,
    _inputs: Arrays,
    outputs: Arrays,
    config: Config,
) -> object:
    """Call a user's `check(outputs, config)`. With its first three arguments bound, it is an `Operation.check`."""
    return check([slot.element.pack(outputs[slot.name]) for slot in slots], {**sizes, **config})
