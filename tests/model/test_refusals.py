"""The messages for models that cannot run."""

from pathlib import Path

import onnx
import pytest
from onnx import helper

from tuner.errors import InputError
from tuner.model.lowering.graphs import NO_KERNEL, refusal
from tuner.model.reading.loading import parse_model


def test_a_refusal_is_short_and_names_every_operator() -> None:
    faults = {("Conv", f"size {number} is too large"): [f"conv{number}"] for number in range(70)}
    faults["CumSum", NO_KERNEL] = ["sum"]

    lines = str(refusal(faults)).splitlines()
    assert len(lines) == 10
    assert lines[1] == "  Conv (conv0): size 0 is too large"
    assert lines[-1] == "  and 63 more, in Conv, CumSum"


def test_a_model_without_nodes_is_not_called_damaged(tmp_path: Path) -> None:
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [3])
    onnx.save(helper.make_model(helper.make_graph([], "empty", [x], [x])), tmp_path / "m.onnx")
    with pytest.raises(InputError, match="it has no nodes"):
        parse_model(tmp_path / "m.onnx")
