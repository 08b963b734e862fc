"""A case: one problem's inputs, and the means to judge the outputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tuner.accuracy import Reference, Suspect, Tolerance, Verdict
from tuner.plan import Array, Arrays, Buffer
from tuner.problem import Problem

Outputs = Mapping[str, Array | Suspect]


@dataclass(frozen=True, eq=False)
class Answer:
    """What the outputs must be."""

    references: Mapping[str, Reference]
    tolerance: Tolerance

    def judge(self, outputs: Outputs) -> Verdict:
        verdicts = [reference.judge(outputs[name]) for name, reference in self.references.items()]
        return max(verdicts, key=lambda verdict: (verdict.complaint is not None, verdict.error))


@dataclass(frozen=True, eq=False)
class Case:
    inputs: Arrays
    answer: Answer


def make_case(problem: Problem, seed: int) -> Case:
    operation, rng = problem.operation, np.random.default_rng(seed)
    given = [buffer for buffer in problem.buffers if buffer.role in ("input", "inout")]
    made = operation.inputs(problem.fields, rng) if operation.inputs else {}
    inputs = {buffer.name: made[buffer.name] if buffer.name in made else _uniform(buffer, rng) for buffer in given}
    expected = operation.reference(problem.fields, inputs)
    references = {name: Reference(name, np.asarray(values), problem.tolerance) for name, values in expected.items()}
    return Case(inputs, Answer(references, problem.tolerance))


def host_bytes(problem: Problem) -> int:
    """The host memory that checking takes at its peak: float64 copies for the reference, and the worker's copies."""
    return sum(2 * buffer.nbytes + 16 * buffer.size for buffer in problem.buffers)


def _uniform(buffer: Buffer, rng: np.random.Generator) -> Array:
    dtype = np.dtype(buffer.dtype)
    if dtype.kind != "f":
        return np.frombuffer(rng.bytes(buffer.nbytes), dtype).reshape(buffer.shape)
    # Signed values, because all-positive ones hide a dropped tap in a long sum.
    values: Array = rng.random(tuple(buffer.shape), np.float32)
    values *= 2
    values -= 1
    return values.astype(dtype, copy=False)
