"""A kernel that is given in one call: its source, launches, space, data and check.

`tune_kernel`, the T1 reader and the Kernel Tuner layer each fill in a `KernelCall`. It then takes this path:

    KernelCall --> CallPlanner --> problem_of_call --> Problem, as for a built-in operation
                   |- sharing.py    which arguments are one buffer
                   |- slots.py      the arguments of each step
                   `- program.py    the source, options and macros of each config
"""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tuner.core import Config, Rule, Space, Tolerance
from tuner.core.operation import RESERVED_FIELDS, Baseline
from tuner.errors import InputError
from tuner.user.amounts import Amount, require_names
from tuner.user.arguments import DataSet, Step


@dataclass(frozen=True, kw_only=True)
class KernelCall:
    """What a user says of one kernel, as yet unchecked. `tuner.tune_kernel` documents the fields that it shares."""

    # The program.
    source: Any
    defines: Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]] | None = None
    override: Sequence[str] = ()
    options: Any = ()
    include_dirs: Any = ()

    # One launch, or else `steps`.
    entry: str | None = None
    args: Sequence[Any] | None = None
    global_size: Any = None
    local_size: Any = None
    global_offset: Any = None
    steps: Sequence[Step] | None = None

    # The configs, and the fixed names that expressions may use.
    space: Mapping[str, Sequence[Any]] | Space
    rules: Sequence[Rule] = ()
    default: Config = field(default_factory=dict)
    sizes: Mapping[str, Any] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    max_configs: int | None = None

    # The check.
    expected: Any = None
    check: Callable[..., object] | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    data_sets: Sequence[DataSet] = ()
    recorded: bool = False

    # The table's entry.
    name: str | None = None
    problem: Mapping[str, Any] = field(default_factory=dict)
    flops: Amount = 0

    # The rest is for other tuners' formats.
    # The arguments' names in messages, in place of their positions.
    labels: Sequence[str | None] = ()
    # The macros to offer the source, in place of the parameters.
    macros: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    # Whether `check` is spared the test that it can fail.
    trusts_check: bool = False
    # Whether each argument is a buffer of its own, whatever memory it shares with another.
    copies_arrays: bool = False


def keeping_outputs(call: KernelCall, outputs: list[Any]) -> KernelCall:
    """Return a call whose check passes any values, and adds the outputs to a list."""

    def keep(found: Sequence[Any], _config: object) -> None:
        outputs.extend(found)

    return dataclasses.replace(call, check=keep, trusts_check=True)


def require_forms(call: KernelCall) -> None:
    """Raise InputError where a dict, the check or the flops are given in the wrong form."""
    dicts = {"sizes": call.sizes, "problem": call.problem, "default": call.default, "constants": call.constants}
    if call.defines is not None and not callable(call.defines):
        dicts["defines"] = call.defines
    if isinstance(call.expected, Baseline):
        dicts["Baseline"] = call.expected.config
    for what, value in dicts.items():
        if not isinstance(value, Mapping):
            raise InputError(f'{what}: give a dict by name, such as {{"N": 64}}, not {value!r:.60}')

    if call.check is not None and not callable(call.check):
        raise InputError("check: give a function of (outputs, config)")
    if not isinstance(call.recorded, bool | np.bool_):
        raise InputError(f"recorded: give True or False, not {call.recorded!r:.60}")
    require_names([call.flops], [*call.sizes, *call.constants], "flops")


def steps_of(call: KernelCall) -> list[Step]:
    """Return a call's launches. A single launch becomes one step."""
    steps = [_only_step(call)] if call.steps is None else _given_steps(call)
    if not all(isinstance(step.args, list | tuple) for step in steps):
        raise InputError("args: give a list, with an item for each parameter of the kernel")
    return steps


def _only_step(call: KernelCall) -> Step:
    for what in ("entry", "args", "global_size"):
        if getattr(call, what) is None:
            raise InputError(f"{what} is missing; give entry, args and global_size, or else steps")
    assert call.args is not None
    return Step(str(call.entry), call.args, call.global_size, call.local_size, call.global_offset)


def _given_steps(call: KernelCall) -> list[Step]:
    if call.args or call.global_size is not None or call.local_size is not None:
        raise InputError("with steps, give args, global_size and local_size in each tuner.Step alone")
    if call.global_offset is not None:
        raise InputError("with steps, give global_offset in each tuner.Step that has one")

    steps = list(call.steps) if isinstance(call.steps, list | tuple) else []
    if not steps or not all(isinstance(step, Step) for step in steps):
        raise InputError("steps: give a list of tuner.Step(entry, args, global_size, local_size)")
    return steps


def space_of(call: KernelCall) -> Space:
    """Return a call's space, with its rules, sizes and constants joined in."""
    given = call.space if isinstance(call.space, Space) else Space(call.space)
    is_one_rule = isinstance(call.rules, str) or callable(call.rules)
    rules: Sequence[Any] = [call.rules] if is_one_rule else call.rules
    return Space(given.parameters, [*given.rules, *rules], {**given.sizes, **call.constants, **call.sizes})


def fields_of(call: KernelCall) -> dict[str, Any]:
    """Return the fields of a call's problem, as plain JSON values.

    Constants are fields too, so that calls with other constants do not replace each other's entries.
    """
    for what, names in (("problem", call.problem), ("constants", call.constants)):
        if repeated := call.sizes.keys() & names.keys():
            raise InputError(f"{repeated.pop()!r} is in both sizes and {what}; keep one of them")

    fields = {**call.sizes, **call.constants, **call.problem}
    if reserved := fields.keys() & set(RESERVED_FIELDS):
        raise InputError(f"a size or problem field cannot be named {reserved.pop()!r}, which lookups use")
    return dict(json.loads(json.dumps(fields, default=_as_plain)))


def _as_plain(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise InputError(
            f"sizes, constants and problem hold numbers, text and lists of them, not {type(value).__name__}"
        )
    return value.tolist()
