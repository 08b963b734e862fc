"""What the check and the timing of a whole model found."""

import dataclasses
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tuner.core import Candidate, Status, interval
from tuner.model.steps import Step


@dataclass(frozen=True)
class Fault:
    """Why a model is wrong.

    Attributes:
        status: A trial's status, or "overflow" where values pass float16's range.
        message: A whole sentence for the user, which names the step.
        step: The first step at fault. It is None where the steps are right one by one, but not as one plan.
    """

    status: Status | Literal["overflow"]
    message: str
    step: Step | None = None

    def as_json(self) -> dict[str, Any]:
        return {"status": self.status, "message": self.message, "step": self.step and self.step.name}


@dataclass(frozen=True)
class OutputError:
    """How far one of a model's outputs is from ONNX Runtime's.

    Attributes:
        error: For floats, the worst error over the root mean square. For other types, the share that differs.
        limit: The most that `error` may be, or None where the `cosine` decides.
        cosine: For a model that rounds its activations to 8 bits, the cosine between the two outputs.
    """

    name: str
    error: float
    limit: float | None
    is_right: bool
    cosine: float | None = None


@dataclass(frozen=True)
class Latency:
    """The time of one run of a model. On a device that is from its first launch's start to its last one's end.

    Attributes:
        samples_ns: On a device, each round's median.
        gaps_ns: The part between launches, or None where the clock cannot tell.
    """

    samples_ns: Sequence[float]
    gaps_ns: float | None = None

    @property
    def median_ns(self) -> float:
        return statistics.median(self.samples_ns)

    @property
    def interval_ns(self) -> tuple[float, float]:
        return interval(self.samples_ns)

    def as_json(self) -> dict[str, Any]:
        gaps = {} if self.gaps_ns is None else {"gaps_ns": self.gaps_ns}
        return {"median_ns": self.median_ns, "interval_ns": list(self.interval_ns), **gaps}


@dataclass(frozen=True)
class StepTime:
    """One step's time inside the model.

    Attributes:
        candidate: The table's config, or else the default.
        how: Where that came from: "exact", "borrowed" or "default".
        default_ns: Its time in the model of default configs, if that is right.
        tuned_ns: Its time in the model of the table's configs, if there is a table.
        share: Its part of all steps and gaps: in the tuned model, or without a table, in the default one.
    """

    step: Step
    candidate: Candidate
    how: str
    launches: int
    default_ns: float | None
    tuned_ns: float | None
    share: float

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.step.name,
            "op": self.step.problem.operation.name,
            "problem": self.step.problem.label,
            "kernel": self.candidate.kernel,
            "how": self.how,
            "launches": self.launches,
            "default_ns": self.default_ns,
            "tuned_ns": self.tuned_ns,
            "share": self.share,
        }


@dataclass(frozen=True, kw_only=True)
class Bench:
    """A model's check and times. All but `default` describe the table's configs, or the defaults without a table.

    Attributes:
        launches: The launches of one run.
        memory_bytes: The device memory that a run needs, with the prepared weights.
        outputs: Each output's error. There are none where the model did not run to its end.
        fault: Why the model is wrong, or None. A wrong model has no times.
        default: The time with default configs. It is None where those are wrong, which a note then says.
        tuned: The time with the table's configs, or None without a table.
        onnxruntime: ONNX Runtime's time on the host's CPU, in float32.
        steps: Each step's times, in the order in which they run.
        notes: What else the user should know.
    """

    launches: int
    memory_bytes: int
    outputs: Sequence[OutputError] = ()
    fault: Fault | None = None
    default: Latency | None = None
    tuned: Latency | None = None
    onnxruntime: Latency | None = None
    steps: Sequence[StepTime] = ()
    notes: Sequence[str] = ()

    @property
    def error(self) -> float | None:
        """The largest of the outputs' errors."""
        return max((output.error for output in self.outputs), default=None)

    @property
    def gaps_ns(self) -> float | None:
        """The time between the launches of one run."""
        latency = self.tuned or self.default
        return latency.gaps_ns if latency else None

    def as_json(self) -> dict[str, Any]:
        """Return the form that `tuner bench --json` prints. JSON has no infinity, so such an error is null."""
        return {
            "error": _finite(self.error),
            "launches": self.launches,
            "memory_bytes": self.memory_bytes,
            "default": self.default and self.default.as_json(),
            "tuned": self.tuned and self.tuned.as_json(),
            "onnxruntime": self.onnxruntime and self.onnxruntime.as_json(),
            "gaps_ns": self.gaps_ns,
            "fault": self.fault and self.fault.as_json(),
            "outputs": [{**dataclasses.asdict(each), "error": _finite(each.error)} for each in self.outputs],
            "steps": [step.as_json() for step in self.steps],
            "notes": list(self.notes),
        }


def _finite(error: float | None) -> float | None:
    return None if error == float("inf") else error
