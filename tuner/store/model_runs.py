"""The stored result of checking and timing a whole model. It is kept with a run that has no tunings."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class MedianTime:
    """The time of one run of a model: its median, and the two ends of that median's 95% interval."""

    median_ns: float
    interval_ns: Sequence[float]


@dataclass(frozen=True)
class StepRecord:
    """One step's time inside its model. `kind` is its operation's name, and `label` its problem's."""

    name: str
    kind: str
    label: str
    default_ns: float | None
    tuned_ns: float


@dataclass(frozen=True, kw_only=True)
class ModelRun:
    """A whole model's check and timing on one device, as `Result.whole_model` gives it.

    Attributes:
        name: The stem of the model's file.
        model: Its path, digest, input shapes and options.
        device: The device's model, with its platform in brackets.
        fault: Why the table was not published, with the first step at fault; or "" where it was.
        error: How far the outputs were from ONNX Runtime's.
        default: Its latency under default configs. A latency has `median_ns` and `interval_ns`.
        tuned: Its latency under the table, timed side by side with that.
        onnxruntime: Its latency in ONNX Runtime, on the CPU of the host that ran the tuner.
        launches: How many kernels one tuned run launches.
        memory_bytes: The device memory that it keeps.
        steps: Each step's time inside the model, in the order in which they run.
        gaps_ns: The part of a tuned run in which no kernel ran.
        notes: What else the check found.
        changed_winners: How many problems went to another finalist than the one that was fastest alone.
        took_s: How long the settling, the check and the timing took.

    Example:
        run = tuner.tune("net.onnx", whole=True)[0].whole_model
        print(run.default.median_ns, run.tuned.median_ns)
    """

    name: str
    model: Mapping[str, Any]
    device: str
    fault: str = ""
    error: float | None = None
    default: MedianTime | None = None
    tuned: MedianTime | None = None
    onnxruntime: MedianTime | None = None
    launches: int = 0
    memory_bytes: int = 0
    steps: Sequence[StepRecord] = dataclasses.field(default=(), repr=False)
    gaps_ns: float | None = None
    notes: Sequence[str] = ()
    changed_winners: int = 0
    took_s: float = 0.0

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "ModelRun":
        """Return the run whose `dataclasses.asdict` these values are."""
        latencies = {side: MedianTime(**values[side]) for side in ("default", "tuned", "onnxruntime") if values[side]}
        steps = [StepRecord(**step) for step in values["steps"]]
        return cls(**{**values, **latencies, "steps": steps})

    @property
    def steps_by_kind(self) -> Mapping[str, Sequence[StepRecord]]:
        """The steps of each operation, by its name."""
        kinds = defaultdict(list)
        for step in self.steps:
            kinds[step.kind].append(step)
        return dict(kinds)
