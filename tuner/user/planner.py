"""Making the plan of each config from a call."""

from collections.abc import Mapping
from typing import Any

from tuner.core import Config, Grid
from tuner.core.operation import Baseline
from tuner.core.plan import Arrays, Launch, Misfit, Plan, program_text
from tuner.core.views import gaps_between, regions_by_buffer
from tuner.errors import InputError, unknown
from tuner.user.amounts import as_amounts, global_offset, launch_size, local_size, require_names
from tuner.user.arguments import Out, Scratch, Step
from tuner.user.call import KernelCall, space_of, steps_of
from tuner.user.derived import DerivedSlot
from tuner.user.program import ProgramMaker
from tuner.user.sharing import ArgumentReader
from tuner.user.slots import ArraySlot, Slot, ViewSlot, array_under, launch_argument, refuse_aliases

# How many configs, from the default outwards, may lack a launch before the call itself is blamed.
_MAX_CONFIGS_WITHOUT_A_LAUNCH = 2000


class CallPlanner:
    """A checked call, which makes the plan of each config.

    Attributes:
        slots: The arguments of each step. Those that are derived await a config.
        sample: The config nearest to the default that has a plan. It answers what is the same for all configs.
        outputs: The Out and InOut arguments, in the order that `expected` and `check` use.
    """

    def __init__(self, call: KernelCall) -> None:
        self.call = call
        self.space = space_of(call)
        self.steps = steps_of(call)
        self.programs = ProgramMaker(call, self.space.sizes)
        self._known_names = [*self.space.parameters, *self.space.sizes]
        self._refuse_fixed_parameters()

        self.slots = self._read_arguments()
        self._derived = [slot for slots in self.slots for slot in slots if isinstance(slot, DerivedSlot)]
        for step in self.steps:
            require_names(as_amounts(step.global_size), self._known_names, "global_size")
            require_names(as_amounts(step.local_size), self._known_names, "local_size")
            require_names(as_amounts(step.global_offset), self._known_names, "global_offset")

        self._require_legal(call.default, "default")
        if isinstance(call.expected, Baseline) and call.expected.entry is None:
            self._require_legal(call.expected.config, "Baseline")

        self.sample = self._first_with_a_plan()
        if not call.copies_arrays:
            refuse_aliases(self.arrays(self.sample))
        self.outputs = self._find_outputs()

    @property
    def has_derived(self) -> bool:
        return bool(self._derived)

    def names(self, config: Config) -> dict[str, Any]:
        """Return all that expressions and functions may read: the sizes and the config."""
        return {**self.space.sizes, **config}

    def resolved_slots(self, config: Config) -> list[list[Slot]]:
        """Return the arguments of each step, with the derived ones made for this config."""

        def resolve(slot: Slot | DerivedSlot) -> Slot:
            return slot.resolve(self.space.sizes, config) if isinstance(slot, DerivedSlot) else slot

        return [list(map(resolve, slots)) for slots in self.slots]

    def arrays(self, config: Config) -> list[ArraySlot]:
        """Return each buffer and image once, in the order of its first appearance."""
        arrays = (array_under(slot) for step in self.resolved_slots(config) for slot in step)
        return list(dict.fromkeys(filter(None, arrays)))

    def derived_inputs(self, config: Config) -> Arrays:
        """Return the values of the arrays that are made for this config."""
        arrays = [array_under(slot.resolve(self.space.sizes, config)) for slot in self._derived]
        return {array.name: array.values for array in arrays if array and array.values is not None}

    def plan(self, _fields: object, config: Config) -> Plan:
        """Return a config's buffers and launches, as `Kernel.plan` does."""
        names = self.names(config)
        program = self.programs.for_config(config)

        launches = []
        for number, (step, slots) in enumerate(zip(self.steps, self.resolved_slots(config), strict=True), 1):
            launch = Launch(
                program.source,
                step.entry,
                [launch_argument(slot, names) for slot in slots],
                launch_size(step.global_size, names),
                local_size(step.local_size, names),
                global_offset=global_offset(step.global_offset, names),
                defines=program.defines,
                options=program.options,
                stage=f"{number} {step.entry}" if len(self.steps) > 1 else "",
            )
            launches.append(launch)

        program_text(launches[0])  # Refuses a macro that cannot be written.
        plan = Plan([slot.buffer(names) for slot in self.arrays(config)], launches)
        _require_covered_outputs(plan)
        return plan

    def _refuse_fixed_parameters(self) -> None:
        if not isinstance(self.call.defines, Mapping):
            return
        for name, value in self.call.defines.items():
            if name in self.space.parameters and not callable(value):
                raise InputError(f"defines: {name} is a tuned parameter, so every config would compile as {value!r}")

    def _read_arguments(self) -> list[list[Slot | DerivedSlot]]:
        """Return each step's slots. Arguments that are one buffer share one slot."""
        arguments = [arg for step in self.steps for arg in step.args]
        reader = ArgumentReader(arguments, self._known_names, self._forms_kept_apart())

        def read_step(number: int, step: Step) -> list[Slot | DerivedSlot]:
            return [reader.read(arg, self.argument_name(number, place)) for place, arg in enumerate(step.args)]

        return [read_step(number, step) for number, step in enumerate(self.steps)]

    def argument_name(self, step_number: int, place: int) -> str:
        """Return what messages and buffers call an argument."""
        if self.call.steps:
            return f"steps[{step_number}].args[{place}]"
        label = self.call.labels[place] if place < len(self.call.labels) else None
        return label or f"args[{place}]"

    def _forms_kept_apart(self) -> tuple[type, ...]:
        """Return the forms of which an object that is given twice is two buffers. Steps share theirs by that means."""
        if self.call.steps:
            return ()
        return (object,) if self.call.copies_arrays else (Out, Scratch)

    def _require_legal(self, config: Config, what: str) -> None:
        """Raise InputError unless a config, of which some parameters may be left out, is in the space."""
        if strangers := config.keys() - self.space.parameters.keys():
            raise InputError(f"{what}: {unknown('parameter', strangers.pop(), self.space.parameters)}")

        nearest = next(Grid(self.space).nearest(config))
        if objection := self.space.objection({**nearest, **config}):
            raise InputError(f"{what}: {dict(config)} is not in the space: {objection}")

    def _first_with_a_plan(self) -> Config:
        for number, config in enumerate(Grid(self.space).nearest(self.call.default)):
            try:
                self.plan(None, config)
                return config
            except (Misfit, ZeroDivisionError) as error:
                cause = error
            if number > _MAX_CONFIGS_WITHOUT_A_LAUNCH:
                break
        raise InputError(f"no config has a launch: {cause}")

    def _find_outputs(self) -> list[ArraySlot]:
        # A single launch lists an InOut as often as it is passed. Steps and views list each buffer once.
        slots = self.resolved_slots(self.sample)[0]
        if self.call.steps or any(isinstance(slot, ViewSlot) for slot in slots):
            slots = list(self.arrays(self.sample))
        outputs = [slot for slot in slots if isinstance(slot, ArraySlot) and slot.role in ("output", "inout")]
        if not outputs:
            raise InputError("args: nothing is an output; wrap what the kernel writes in tuner.Out or tuner.InOut")
        return outputs


def _require_covered_outputs(plan: Plan) -> None:
    """Raise Misfit where no view reaches some bytes of an Out, which would then keep their poison."""
    regions = regions_by_buffer(plan)
    for buffer in plan.buffers:
        if buffer.role != "output" or buffer.name not in regions:
            continue
        if gap := next(gaps_between(regions[buffer.name], buffer.nbytes), None):
            raise Misfit(
                f"{buffer.name} is an Out, all of which must be written, and no view has its bytes {gap.start} to "
                f"{gap.stop - 1}; for a buffer that is written in part, use InOut"
            )
