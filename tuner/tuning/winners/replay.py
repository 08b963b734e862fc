"""Running a plan on the device one launch at a time, to see and to change what lies between its launches."""

import dataclasses
import functools

import numpy as np

from tuner.checking.case import OutputCheck
from tuner.core import Array, Arrays, Launch, Outcome, Plan
from tuner.runtime.oclgrind.simulator import Start
from tuner.runtime.protocol.fillers import filling
from tuner.runtime.trials.runner import Runner
from tuner.runtime.worker.guarded_buffer import bits
from tuner.tuning.measuring.closer_look import run_for_outputs

# Two runs may differ by this part of an output's largest value, since atomics add in any order.
_REORDERING = 1e-3


class Replay:
    """A plan that was run launch by launch, with the contents of its buffers before each.

    So the simulator can skip work-groups of one launch, and a later launch still finds all that they write.

    Attributes:
        starts: Each launch as a plan by itself, with what the earlier ones leave on the device.
        failure: The outcome of a launch that failed, if one did. `starts` then ends with that launch.
    """

    def __init__(self, runner: Runner, plan: Plan, inputs: Arrays) -> None:
        self._runner = runner
        self._plan = plan
        self._before: list[Arrays] = []
        self.starts: list[Start] = []
        self.failure: Outcome | None = None

        contents = {}
        for buffer in plan.buffers:
            if buffer.name in inputs:
                contents[buffer.name] = inputs[buffer.name]
            else:
                contents[buffer.name] = np.full(buffer.shape, filling("poison", np.dtype(buffer.dtype)))

        for launch in plan.launches:
            self._before.append(contents)
            self.starts.append(self._alone(launch, contents))
            if len(self.starts) == len(plan.launches):  # No launch needs what the last one leaves.
                break
            outcome, outputs = run_for_outputs(runner, *self.starts[-1])
            if not outcome.ok:
                self.failure = outcome
                break
            contents = {**contents, **outputs}

    def difference_matters(self, number: int, first: Arrays, second: Arrays, answer: OutputCheck | None) -> bool:
        """Say whether the plan's outputs suffer from the difference between two results of one launch.

        The elements that differ replace the device's own after that launch, and the later launches run on them. The
        outputs are judged by `answer`, or else compared with those of an undisturbed run.
        """
        differs = {name: bits(first[name]) != bits(second[name]) for name in first}
        if not any(mask.any() for mask in differs.values()) or (sound := self._undisturbed) is None:
            return False

        for result in (first, second):
            outputs = self._finish(number, {name: (mask, result[name]) for name, mask in differs.items()})
            if outputs is None:
                return True
            if answer and not answer.judge(sound).complaint:
                if answer.judge(outputs).complaint:
                    return True
            elif not all(_are_alike(outputs[name], sound[name]) for name in sound.keys() - self._with_padding):
                return True
        return False

    @functools.cached_property
    def _undisturbed(self) -> Arrays | None:
        return self._finish(len(self.starts) - 1, {})

    @property
    def _with_padding(self) -> set[str]:
        """The buffers of structs. Only a reference knows which of their bytes are padding."""
        return {buffer.name for buffer in self._plan.buffers if buffer._struct_bytes}

    def _finish(self, number: int, changes: dict[str, tuple[Array, Array]]) -> Arrays | None:
        """Run from one launch on, with masked changes to what that one leaves. Return the outputs, unless it fails."""
        contents = dict(self._before[number])
        for launch in self._plan.launches[number:]:
            outcome, outputs = run_for_outputs(self._runner, *self._alone(launch, contents))
            if not outcome.ok:
                return None
            contents |= outputs
            for name, (mask, values) in changes.items():
                contents[name] = np.where(mask.reshape(values.shape), values, contents[name])
            changes = {}  # They apply after the first launch only.
        return {each.name: contents[each.name] for each in self._plan.buffers if each.role in ("output", "inout")}

    def _alone(self, launch: Launch, contents: Arrays) -> Start:
        """Return one launch as a plan in which every buffer that it uses is uploaded and read back."""
        used = set(launch.buffer_names)
        buffers = [dataclasses.replace(buffer, role="inout") for buffer in self._plan.buffers if buffer.name in used]
        return Start(Plan(buffers, [dataclasses.replace(launch, stage="")]), {name: contents[name] for name in used})


def _are_alike(got: Array, want: Array) -> bool:
    if want.dtype.kind != "f":
        return np.array_equal(got, want)
    largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
    with np.errstate(all="ignore"):
        return np.allclose(got, want, rtol=0, atol=_REORDERING * largest, equal_nan=True)
