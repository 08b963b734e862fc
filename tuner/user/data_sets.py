"""A call's further data sets, each as a call of its own with the same kernel and space."""

import dataclasses

from tuner.core.operation import Baseline
from tuner.core.ranges import Range
from tuner.errors import InputError, unknown
from tuner.user.arguments import DataSet
from tuner.user.call import KernelCall, require_forms


def data_sets_of(call: KernelCall) -> list[DataSet]:
    if not (isinstance(call.data_sets, list | tuple) and all(isinstance(each, DataSet) for each in call.data_sets)):
        raise InputError("data_sets: give a list of tuner.DataSet(args, expected)")
    return list(call.data_sets)


def call_on(data_set: DataSet, call: KernelCall) -> KernelCall:
    """Return the call with what a data set gives in place of its own."""
    require_forms(dataclasses.replace(call, constants=data_set.constants, sizes=data_set.sizes, flops=0))
    _require_known_names(data_set, call)

    has_own_arguments = data_set.args is not None or data_set.steps is not None
    if not (has_own_arguments or data_set.constants or data_set.sizes):
        raise InputError("it has the call's own data; give it args, steps, constants or sizes")
    if call.steps is not None and data_set.args is not None:
        raise InputError("the call has steps, so give steps= in place of args")
    if call.steps is None and data_set.steps is not None:
        raise InputError("the call has no steps, so give args= in place of steps")

    return dataclasses.replace(
        call,
        args=call.args if data_set.args is None else data_set.args,
        steps=call.steps if data_set.steps is None else data_set.steps,
        constants={**call.constants, **data_set.constants},
        sizes={**call.sizes, **data_set.sizes},
        expected=_expected_of(data_set, call, has_own_arguments),
        check=call.check if data_set.check is None else data_set.check,
        data_sets=(),
    )


def _require_known_names(data_set: DataSet, call: KernelCall) -> None:
    for what, other in (("constants", "sizes"), ("sizes", "constants")):
        for name, value in getattr(data_set, what).items():
            if name in getattr(call, other):
                raise InputError(f"{name} is among the call's {other}, so give it as {other}=")
            if name not in getattr(call, what):
                raise unknown(what.removesuffix("s"), name, getattr(call, what))
            if isinstance(value, Range):
                raise InputError(f"{name} is a range, and a data set has one size")


def _expected_of(data_set: DataSet, call: KernelCall, has_own_arguments: bool) -> object:
    """Return a data set's expected values. The call's own serve only where they can follow the data."""
    if data_set.expected is not None:
        return data_set.expected
    if isinstance(call.expected, Baseline) or (callable(call.expected) and not has_own_arguments):
        return call.expected
    if call.expected is not None and data_set.check is None:
        raise InputError("give it expected= or check=, since the call's expected values are those of other data")
    return None
