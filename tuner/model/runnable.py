"""A model with inputs to run it on, and the outputs that it must give."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from tuner.checking.expected import host_bytes
from tuner.core import Arrays
from tuner.errors import InputError, located
from tuner.model.onnx_runtime import OnnxRuntime
from tuner.model.options import ModelOptions
from tuner.model.reading.inputs import fix_inputs
from tuner.model.seeded_inputs import seeded_inputs
from tuner.model.steps import ModelSteps
from tuner.model.whole import ModelFile
from tuner.support.host import available_host_bytes
from tuner.support.units import format_bytes


@dataclass(frozen=True, eq=False)
class RunnableModel:
    """A model at fixed shapes, with a value for each input.

    Attributes:
        file: The ONNX file.
        steps: Its steps at those shapes.
        inputs: The samples that were given. The other inputs have seeded values, valid indices and masks of ones.
    """

    file: ModelFile
    steps: ModelSteps
    inputs: Arrays

    @classmethod
    def read(cls, path: Path, options: ModelOptions, math: str | None = None) -> "RunnableModel":
        """Load and lower a model. Raises InputError, with the file's name, for one that cannot run."""
        with located(path):
            file = ModelFile(path)
            steps = file.steps(options, math)
            _require_host_memory(steps)
            return cls(file, steps, {**seeded_inputs(steps), **_samples(file, options)})

    @property
    def name(self) -> str:
        return self.file.path.stem

    @functools.cached_property
    def onnx_runtime(self) -> OnnxRuntime:
        return OnnxRuntime(self.file, self.inputs, list(self.steps.outputs))

    def probed(self, tensors: Sequence[str]) -> OnnxRuntime:
        """Return ONNX Runtime's run that gives some inner tensors, by their names in the file."""
        return OnnxRuntime(self.file, self.inputs, tensors)

    @functools.cached_property
    def expected(self) -> Arrays:
        """The outputs of ONNX Runtime's plain run in float32. Raises InputError where it cannot run the model."""
        return self.onnx_runtime.outputs()


def _require_host_memory(model: ModelSteps) -> None:
    available_bytes = available_host_bytes()
    for step in model.steps:
        if (needed_bytes := host_bytes(step.problem)) > available_bytes:
            sizes = f"{format_bytes(needed_bytes)} of memory, and {format_bytes(available_bytes)} is free"
            raise InputError(
                f"too large for the host: checking the step {step.name} takes {sizes}; use a smaller batch"
            )


def _samples(file: ModelFile, options: ModelOptions) -> Arrays:
    if not options.inputs:
        return {}
    changed = onnx.ModelProto()
    changed.CopyFrom(file.outline)
    return fix_inputs(changed, options, needs_every_sample=False)
