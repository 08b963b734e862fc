"""Running a whole model in the caller's own process: `tuner.Model`."""

from tuner.model import require_onnx

require_onnx("tuner.Model")
