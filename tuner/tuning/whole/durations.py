"""Estimating what a whole model's last stage will take, so that a time budget can keep that back.

The constants are from ResNet-50 on two cores of a 2.6 GHz Xeon.
"""

from collections.abc import Mapping
from typing import NamedTuple

from tuner.core import Device, Entry
from tuner.model.whole_campaign import WholeCampaign
from tuner.store.ranged_entries import is_ranged
from tuner.tuning.whole.timing import least_rounds_of_latency

# Under a time budget, the model's own rounds get at least this long.
LEAST_TIMING_S = 1.0

# Building and checking a model takes so much in all, so much for each step, and so much for each byte of its weights,
# which are linked, sent and converted for the references.
_CHECKING_S = 1.0
_CHECKING_A_STEP_S = 0.04
_CHECKING_A_BYTE_S = 50e-9

# A turn runs the model, and prepares its weights, so many times.
_RUNS_IN_A_TURN = 7
_PREPARATIONS_IN_A_TURN = 3
# It also poisons the prepared weights and inspects the given ones. Where that uses the host's memory, a byte takes:
_INSPECTING_A_BYTE_S = 4e-9
# The settling has at least three rounds, of three configurations. The timing has two in each round.
_SETTLING_TURNS = 9


class StepTimes(NamedTuple):
    """What a step takes in each run, and once to prepare its weights."""

    launch_s: float
    prepare_s: float

    @classmethod
    def of(cls, entry: Entry) -> "StepTimes":
        """Return an entry's times. A model is checked at its greatest length, which a range's last piece serves."""
        timed = entry["pieces"][-1] if is_ranged(entry) else entry
        return cls(1e-9 * timed["median_ns"], 1e-9 * timed.get("prepare_ns", 0))


class Durations(NamedTuple):
    """The least time of the model's check with its timing, and of its finalists' rounds."""

    checking_s: float
    settling_s: float


def estimate_durations(campaign: WholeCampaign, device: Device, times: Mapping[int, StepTimes]) -> Durations:
    """Estimate the stage on one device. `times` has those of the problems that have any, by their places."""
    steps = campaign.runnable.steps.steps
    tensors = {tensor for step in steps for tensor in step.reads.values()}
    weight_bytes = sum(tensor.values.nbytes for tensor in tensors if tensor.values is not None)

    turn_s = _INSPECTING_A_BYTE_S * weight_bytes if device.kind == "cpu" or device.shares_host_memory else 0.0
    for index, (launch_s, prepare_s) in times.items():
        count = len(campaign.problems[index].nodes)
        turn_s += count * (_RUNS_IN_A_TURN * launch_s + _PREPARATIONS_IN_A_TURN * prepare_s)

    checks_s = _CHECKING_S + _CHECKING_A_STEP_S * len(steps) + _CHECKING_A_BYTE_S * weight_bytes
    timing_s = 2 * least_rounds_of_latency(device) * turn_s
    return Durations(checks_s + max(LEAST_TIMING_S, timing_s), _SETTLING_TURNS * turn_s)
