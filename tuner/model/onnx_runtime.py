"""A whole model on ONNX Runtime's CPU provider: its outputs, what rounding does to them, and its time."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime

from tuner.core import Array, Arrays
from tuner.errors import InputError
from tuner.model.reading.graph import session
from tuner.model.reading.precision import in_float_arithmetic, rounded_to_float16, widened_to_float32
from tuner.model.whole import ModelFile, keep_outputs
from tuner.support.host import available_cores

_NUDGES = 3
# Its sigmoid is 0.5 plus a fraction of polynomials, so a value near 0 is off by as much as one near 1.
_SIGMOID_ERROR = float(np.finfo(np.float32).eps)
_MOVING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_WARM_UP_RUNS = 2
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 200


class OnnxRuntime:
    """A model and its inputs, with every float16 widened to float32.

    No session outlives its call, since its threads would spin on the cores where a CPU device is timed.
    The outputs are `tensors`, which are the model's own outputs or inner tensors.
    """

    def __init__(self, file: ModelFile, inputs: Arrays, tensors: Sequence[str]) -> None:
        self._file = file
        self._outputs = list(tensors)
        self._feed = {name: _widened(values) for name, values in inputs.items()}

    def outputs(self) -> Arrays:
        """Run the model as it is written, without optimising it."""
        with self._explained():
            return self._run(session(self._exposed(in_float_arithmetic(self._model()))), self._feed)

    def rounded_outputs(self, to_float16: bool) -> list[Arrays]:
        """Return the outputs of runs that are as right as the plain one, and only round otherwise.

        One is the optimised run. The others are on inputs that are off by one rounding, and with `to_float16` they
        round every tensor so too. None depends on our own steps, so no fault of those can excuse itself.
        """
        rng = np.random.default_rng(0)
        rounding = float(np.finfo(np.float16 if to_float16 else np.float32).eps)
        data = self._feed.keys() - self._file.deciding_inputs

        with self._explained():
            model = in_float_arithmetic(self._model())
            rounded = rounded_to_float16(model, data) if to_float16 else model
            runs = [self._run(_optimised_session(self._exposed(model)), self._feed)]
            plain = session(self._exposed(rounded))
            for _ in range(_NUDGES):
                nudged = {name: _nudged(self._feed[name], rounding, rng) for name in sorted(data)}
                runs.append(self._run(plain, {**self._feed, **nudged}))
        return runs

    def own_error(self, output: str) -> float:
        """Return how far an output's elements may be off whatever their size, which no other run would show."""
        writers = {name: node for node in self._file.outline.graph.node for name in node.output}
        node = writers.get(output)
        while node is not None and node.op_type in _MOVING:
            node = writers.get(node.input[0])
        return _SIGMOID_ERROR if node is not None and node.op_type == "Sigmoid" else 0.0

    def samples_ns(self, allowance_s: float) -> list[float]:
        """Time the optimised model on all of the host's cores."""
        with self._explained():
            model = self._model()
            keep_outputs(model, self._outputs)
            optimised = _optimised_session(model)
            for _ in range(_WARM_UP_RUNS):
                optimised.run(None, self._feed)

            samples: list[float] = []
            while len(samples) < _FEWEST_SAMPLES or (len(samples) < _MOST_SAMPLES and sum(samples) < 1e9 * allowance_s):
                start = time.perf_counter_ns()
                optimised.run(None, self._feed)
                samples.append(time.perf_counter_ns() - start)
        return samples

    def _model(self) -> Any:
        model = self._file.whole_proto()
        onnx.load_external_data_for_model(model, str(self._file.path.parent))
        return widened_to_float32(model)

    def _exposed(self, model: Any) -> Any:
        """Add the wanted tensors to a model's outputs, and return it."""
        own = {value.name for value in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._outputs if name not in own)
        return model

    def _run(self, opened: Any, feed: Arrays) -> Arrays:
        return dict(zip(self._outputs, opened.run(self._outputs, feed), strict=True))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ONNX Runtime's errors have no other common class.
            reason = str(error).strip()
            message = f"ONNX Runtime cannot run it on these inputs, so it cannot be checked: {reason}"
            raise InputError(f"{self._file.path}: {message}") from None


def _optimised_session(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Left to itself, it takes one thread for each physical core of the machine, even of those that we may not use.
    if available_cores() < (os.cpu_count() or 1):
        options.intra_op_num_threads = available_cores()
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _widened(values: Array) -> Array:
    return values.astype(np.float32) if values.dtype == np.float16 else values


def _nudged(values: Array, rounding: float, rng: np.random.Generator) -> Array:
    """Move each float by up to a relative `rounding`. Whole numbers stay, as a mask's or a count's must."""
    if values.dtype.kind != "f":
        return values
    moved = values * (1 + rounding * rng.uniform(-1, 1, values.shape))
    return np.where(values == np.rint(values), values, moved).astype(values.dtype)
