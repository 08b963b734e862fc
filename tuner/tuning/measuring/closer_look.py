"""Settling whether a small error is rounding, by launching a config on nudged inputs, and in higher precision."""

import contextlib
import functools
import weakref
from collections.abc import Iterator

import numpy as np

from tuner.checking.accuracy import Look
from tuner.checking.case import Case, OutputCheck
from tuner.checking.precise_plan import NO_DOUBLES, precise_twin
from tuner.checking.rounding_limit import nudged_inputs, with_nudged_scalars
from tuner.checking.viewed_parts import in_own_types
from tuner.core import Array, Arrays, Device, Outcome, Plan, misfit
from tuner.core.views import regions_by_buffer
from tuner.errors import DeviceError
from tuner.runtime.devices.selection import list_devices
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.fillers import Filler
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.runtime.trials.trial import Observe

# One nudge can leave a sum almost as it was, by chance. So many do not.
_NUDGES = 4


class CloserLook:
    """A wrapper of a runner, which repeats a trial under a better-informed check where its verdict is in doubt.

    That check comes from the same plan's own launches on seeded data, so no verdict depends on another config's.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._without_doubles: set[Device] = set()
        # For each plan that had a closer look: the check that was in doubt, and the case that replaces it.
        self._closer: weakref.WeakKeyDictionary[Plan, tuple[OutputCheck, Case]] = weakref.WeakKeyDictionary()

    def run(
        self,
        plan: Plan,
        case: Case,
        sampling: Sampling | None = None,
        observe: Observe | None = None,
        filler: Filler | None = None,
    ) -> Outcome:
        """Run a trial as `Runner.run` does, and settle its verdict."""
        outcome = self._runner.run(plan, self.informed(plan, case), sampling, observe, filler)
        if not outcome.evidence.get("in_doubt"):
            return outcome

        launched, own_outputs = run_for_outputs(self._runner, plan, case.inputs)
        if not launched.ok:
            return launched

        nudged = self._nudged_outputs(plan, case.inputs)
        precise_outputs = functools.cache(lambda: self._precise_outputs(plan, case.inputs))  # Costly, so on demand.

        def precise_output(name: str) -> Array | None:
            return precise_outputs().get(name)

        looks = {}
        for name, values in own_outputs.items():
            looks[name] = Look(values, [each[name] for each in nudged], functools.partial(precise_output, name))

        self._closer[plan] = case.answer, Case(case.inputs, case.answer.looking_closer(looks))
        return self._runner.run(plan, self.informed(plan, case), sampling, observe, filler)

    def informed(self, plan: Plan, case: Case) -> Case:
        """Return the case with what an earlier look at this plan has shown, if there was one."""
        if plan not in self._closer:
            return case
        doubted, closer = self._closer[plan]
        return closer if doubted.references is case.answer.references else case

    def _nudged_outputs(self, plan: Plan, inputs: Arrays) -> list[Arrays]:
        """Return a plan's outputs on slightly changed inputs, whose spread shows how much rounding can move them."""
        rng = np.random.default_rng(0)
        found: list[Arrays] = []
        for _ in range(_NUDGES):
            nudged_plan = with_nudged_scalars(plan, rng)
            outcome, outputs = run_for_outputs(self._runner, nudged_plan, _nudged_through_views(inputs, plan, rng))
            if not outcome.ok:  # The kernel may need its inputs exactly as they are, which is no fault.
                break
            found.append(outputs)
        return found

    def _precise_outputs(self, plan: Plan, inputs: Arrays) -> Arrays:
        """Return the outputs of a plan's precise twin. One that does not build or run has none, which is no fault."""
        if (twin := precise_twin(plan, inputs)) is None:
            return {}
        twin_plan, twin_inputs = twin

        for device in self._devices_for_twins():
            if device in self._without_doubles:
                continue
            if misfit(twin_plan, device):
                break
            outcome, outputs = self._run_on(device, twin_plan, twin_inputs)
            if NO_DOUBLES not in outcome.evidence.get("log", ""):
                return outputs if outcome.ok else {}
            self._without_doubles.add(device)
        return {}

    def _devices_for_twins(self) -> Iterator[Device]:
        """Yield the tuned device, and then this host's CPUs. A twin shows what a source means, which any can tell."""
        yield self._runner.device
        yield from self._host_cpus

    @functools.cached_property
    def _host_cpus(self) -> list[Device]:
        with contextlib.suppress(DeviceError):
            return [device for device in list_devices() if device.kind == "cpu"]
        return []

    def _run_on(self, device: Device, plan: Plan, inputs: Arrays) -> tuple[Outcome, Arrays]:
        if device is self._runner.device:
            return run_for_outputs(self._runner, plan, inputs)
        with contextlib.suppress(DeviceError), contextlib.closing(Runner(device, Deadlines(), builders=0)) as runner:
            return run_for_outputs(runner, plan, inputs)
        return Outcome("launch_failed"), {}


def _nudged_through_views(inputs: Arrays, plan: Plan, rng: np.random.Generator) -> Arrays:
    """Return the inputs with their data moved a little, in the types that kernels see them in."""
    regions = regions_by_buffer(plan)
    if not regions:
        return nudged_inputs(inputs, rng)

    copies = {name: values.copy() for name, values in inputs.items()}
    parts = in_own_types(copies, regions)
    for name, moved in nudged_inputs(parts, rng).items():
        parts[name][...] = moved
    return copies


def run_for_outputs(runner: Runner, plan: Plan, inputs: Arrays) -> tuple[Outcome, Arrays]:
    """Launch a plan once, and return its outputs with no judgement of their values."""
    outputs: dict[str, Array] = {}
    return runner.run(plan, Case(inputs, OutputCheck(check=outputs.update, allows_nan=True)), None), outputs
