"""Joining the plans of a model's steps into one plan."""

import dataclasses
import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from tuner.core import PREPARE, Array, Buffer, Launch, Plan
from tuner.core.fields import stored_dtype
from tuner.core.identity import plan_hash
from tuner.core.plan import Role, with_buffer_names
from tuner.model.constant_cache import content_digest
from tuner.model.memory import Life, assign_slots
from tuner.model.steps import ModelSteps, Port, Step, Tensor


@dataclass(frozen=True, eq=False)
class ModelPlan:
    """A whole model as one plan.

    Each launch's stage is "prepare", or else the place of its step, as text. Constants and prepared weights are named
    by their content, so that the plans of one model at several shapes can share them.

    Attributes:
        plan: The buffers and launches. It is None where every output is empty.
        constants: The values of those input buffers that are not the model's inputs.
        inputs: The buffer of each of the model's inputs that is not empty. It has the input's name.
        outputs: The buffer of each of its outputs that is not empty, which has the output's name unless an input does.
        guards: Output buffers of one int32. One that is not 0 fails the run, with this message.
    """

    plan: Plan | None
    constants: Mapping[str, Array]
    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]
    guards: Mapping[str, str]

    @property
    def kept_buffers(self) -> list[Buffer]:
        """The buffers that a run needs on the device. The others can be freed once the weights are prepared."""
        if self.plan is None:
            return []
        used = {name for launch in self.plan.launches if launch.stage != PREPARE for name in launch.buffer_names}
        return [buffer for buffer in self.plan.buffers if buffer.name in used]


def link(model: ModelSteps, plans: Sequence[Plan]) -> ModelPlan:
    """Join a plan for each step."""
    return _Linker(model, plans).link()


class _Linker:
    """The naming of one plan's buffers: the model's ends, then constants, prepared weights and shared slots."""

    def __init__(self, model: ModelSteps, plans: Sequence[Plan]) -> None:
        self._model = model
        self._plans = plans

        self._buffers: dict[str, Buffer] = {}
        self._constants: dict[str, Array] = {}
        # The buffer of each tensor, and of each step's scratch, by the step's place and the scratch's own name.
        self._names: dict[Hashable, str] = {}
        self._preparation_hashes: dict[Plan, str] = {}  # Like steps share a plan.

        # Our own names begin with more dots than any of the model's.
        ends = [*model.inputs, *model.outputs]
        self._prefix = "." * (1 + max((len(name) - len(name.lstrip(".")) for name in ends), default=0))

    def link(self) -> ModelPlan:
        inputs = self._add_ports(self._model.inputs, "input")
        outputs = self._add_ports(self._model.outputs, "output")
        guards = {}
        for number, guard in enumerate(self._model.guards):
            guards[self._add(guard.tensor, _flat(f"{self._prefix}guard {number}", "output", guard.tensor))] = (
                guard.message
            )

        steps = list(zip(self._model.steps, self._plans, strict=True))
        for step, _ in steps:
            self._add_constants(step)

        # Steps with the same weights and the same preparation share what it makes.
        preparations: dict[str, list[Launch]] = {}
        runs: list[Sequence[Launch]] = []
        for place, (step, plan) in enumerate(steps):
            once = _launches_that_run_once(step, plan)
            if once:
                key = self._add_prepared(place, step, plan, once)
                preparations[key] = self._renamed(place, step, once, PREPARE)
            runs.append(plan.launches[len(once) :])

        self._add_working_memory()
        launches = [launch for each in preparations.values() for launch in each]
        for place, (step, _) in enumerate(steps):
            launches += self._renamed(place, step, runs[place], str(place))

        whole = Plan(list(self._buffers.values()), launches) if launches else None
        return ModelPlan(whole, self._constants, inputs, outputs, guards)

    def _add(self, key: Hashable, buffer: Buffer) -> str:
        self._buffers[buffer.name] = buffer
        self._names[key] = buffer.name
        return buffer.name

    def _add_ports(self, ports: Mapping[str, Port], role: Role) -> dict[str, Buffer]:
        buffers = {}
        for name, port in ports.items():
            if port.tensor:
                own_name = f"{self._prefix}output {name}" if name in self._buffers else name
                buffers[name] = Buffer(own_name, role, port.shape, stored_dtype(port.dtype))
                self._add(port.tensor, buffers[name])
        return buffers

    def _add_constants(self, step: Step) -> None:
        for tensor in step.reads.values():
            if tensor.values is not None and tensor not in self._names:
                values = tensor.values.view(stored_dtype(tensor.dtype))
                name = f"{self._prefix}{stored_dtype(tensor.dtype)} {content_digest(values)}"
                self._add(tensor, _flat(name, "input", tensor))
                self._constants[name] = values

    def _add_prepared(self, place: int, step: Step, plan: Plan, launches: Sequence[Launch]) -> str:
        """Name the scratch that a step's preparation fills, and return the hash of all that decides its content."""
        used = {name for launch in launches for name in launch.buffer_names}
        buffers = [buffer for buffer in plan.buffers if buffer.name in used]
        sources = [self._names[step.reads[buffer.name]] for buffer in buffers if buffer.role == "input"]
        if plan not in self._preparation_hashes:
            self._preparation_hashes[plan] = plan_hash(Plan(buffers, launches))
        key = hashlib.sha256(repr([self._preparation_hashes[plan], sources]).encode()).hexdigest()[:32]
        for buffer in buffers:
            if buffer.role == "scratch":
                self._add((place, buffer.name), dataclasses.replace(buffer, name=f"{self._prefix}{buffer.name} {key}"))
        return key

    def _add_working_memory(self) -> None:
        """Give a slot to each tensor and each scratch buffer that has no buffer yet."""
        lives: dict[Hashable, Life] = {}
        for place, (step, plan) in enumerate(zip(self._model.steps, self._plans, strict=True)):
            for tensor in step.writes.values():
                if tensor not in self._names:
                    first = lives[tensor].first if tensor in lives else place
                    lives[tensor] = Life(tensor.nbytes, first, place)
            for key in lives.keys() & step.reads.values():
                lives[key] = lives[key]._replace(last=place)

            for buffer in plan.buffers:
                if buffer.role != "scratch" or (place, buffer.name) in self._names:
                    continue
                if buffer.image:
                    self._add(
                        (place, buffer.name), dataclasses.replace(buffer, name=f"{self._prefix}{buffer.name} {place}")
                    )
                else:
                    lives[place, buffer.name] = Life(buffer.nbytes, place, place)

        slots, slot_bytes = assign_slots(lives)
        buffers = [
            Buffer(f"{self._prefix}slot {slot}", "scratch", [size], "uint8") for slot, size in enumerate(slot_bytes)
        ]
        for key, slot in slots.items():
            self._add(key, buffers[slot])

    def _renamed(self, place: int, step: Step, launches: Sequence[Launch], stage: str) -> list[Launch]:
        """Return a step's launches with the whole plan's names for their buffers."""
        tensors = {**step.reads, **step.writes}
        renamed = []
        for launch in launches:
            names = {name: self._names[tensors.get(name) or (place, name)] for name in launch.buffer_names}
            renamed.append(with_buffer_names(launch, names, stage))
        return renamed


def _launches_that_run_once(step: Step, plan: Plan) -> list[Launch]:
    """Return a step's preparing launches, unless they read what the model computes: then they are part of each run."""
    preparing = [launch for launch in plan.launches if launch.stage == PREPARE]
    tensors = {**step.reads, **step.writes}
    used = [tensors[name] for launch in preparing for name in launch.buffer_names if name in tensors]
    return preparing if all(tensor.values is not None for tensor in used) else []


def _flat(name: str, role: Role, tensor: Tensor) -> Buffer:
    return Buffer(name, role, [tensor.size], stored_dtype(tensor.dtype))
