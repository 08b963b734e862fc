"""The tables of Resize's modes, against ONNX Runtime and against ONNX's own cases."""

import itertools
import random

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.backend.test.case.node import resize as onnx_cases

from tuner.errors import InputError
from tuner.model.lowering.resize_tables import COORDINATES, ROUNDINGS, ResizeMode, axis_table

ATTRIBUTES = {
    "mode": "mode",
    "coordinate_transformation_mode": "coordinates",
    "nearest_mode": "nearest",
    "cubic_coeff_a": "cubic_a",
    "exclude_outside": "exclude_outside",
    "antialias": "antialias",
}
FILTERS = [
    *({"mode": "nearest", "nearest_mode": rounding} for rounding in ROUNDINGS if rounding != "simple"),
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    {"mode": "cubic", "antialias": 1},
    {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
]


def mode_of(attributes):
    return ResizeMode(**{ATTRIBUTES[name]: value for name, value in attributes.items() if name in ATTRIBUTES})


def resampled(x, axis, table, outside=0.0):
    y = (np.moveaxis(x, axis, -1)[..., table.indices] * table.weights).sum(axis=-1)
    return np.moveaxis(np.where(table.is_inside, y, outside), -1, axis)


def session_of(inputs, attributes, opset):
    types = {name: TensorProto.INT64 if name == "sizes" else TensorProto.FLOAT for name in inputs if name}
    graph = helper.make_graph(
        [helper.make_node("Resize", inputs, ["y"], **attributes)],
        "resize",
        [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def one_row(size):
    return np.random.default_rng(size).uniform(-1, 1, (1, 1, 1, size)).astype(np.float32)


@pytest.mark.parametrize("coordinates", COORDINATES)
def test_tables_agree_with_onnx_runtime(coordinates, full):
    rng = random.Random(coordinates)
    pairs = list(itertools.product(range(1, 42), repeat=2))

    for attributes in FILTERS:
        attributes = {**attributes, "coordinate_transformation_mode": coordinates}
        by_sizes = session_of(["x", "roi", "", "sizes"], attributes, 19)
        by_scales = session_of(["x", "roi", "scales"], attributes, 19)

        for size, out_size in rng.sample(pairs, 400 if full else 40):
            roi = rng.choice(((0.0, 1.0), (0.25, 0.75), (0.4, 1.3), (-0.2, 0.6)))
            feeds = {"x": one_row(size), "roi": np.float32([0, 0, 0, roi[0], 1, 1, 1, roi[1]])}
            if rng.random() < 0.5:
                scale = out_size / size
                (want,) = by_sizes.run(None, {**feeds, "sizes": np.int64([1, 1, 1, out_size])})
            else:
                scale = (out_size + rng.choice((0.25, 0.5))) / size
                (want,) = by_scales.run(None, {**feeds, "scales": np.float32([1, 1, 1, scale])})

            # Where no size changes, ONNX Runtime copies its input whatever the mode, which ONNX does not allow.
            if out_size != size:
                table = axis_table(size, out_size, scale, mode_of(attributes), roi)
                label = f"{attributes}, {size} to {out_size} by {scale}, {roi}"
                np.testing.assert_allclose(resampled(feeds["x"], 3, table), want, rtol=0, atol=2e-5, err_msg=label)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_opset_10_agrees_with_onnx_runtime(mode):
    session = session_of(["x", "scales"], {"mode": mode}, 10)
    for size, scale in itertools.product((5, 12, 31), (0.3, 0.5, 0.6, 1.5, 2, 2.7, 3)):
        (want,) = session.run(None, {"x": one_row(size), "scales": np.float32([1, 1, 1, scale])})
        table = axis_table(
            size, want.shape[3], scale, ResizeMode(mode=mode, coordinates="asymmetric", nearest="simple")
        )
        np.testing.assert_allclose(resampled(one_row(size), 3, table), want, rtol=0, atol=1e-6)


def scales_of(given, attributes, sizes):
    if "scales" in given:
        return given["scales"]
    scales = given["sizes"] / sizes
    choose = {"not_larger": min, "not_smaller": max}.get(attributes.get("keep_aspect_ratio_policy"))
    return [choose(scales)] * len(scales) if choose else scales


def test_tables_pass_the_cases_of_onnx(monkeypatch):
    cases = []
    monkeypatch.setattr(
        onnx_cases, "expect", lambda node, inputs, outputs, name, **_: cases.append((node, inputs, outputs[0], name))
    )
    for name in vars(onnx_cases.Resize):
        if name.startswith("export"):
            getattr(onnx_cases.Resize, name)()
    assert len(cases) > 30

    for node, inputs, want, name in cases:
        given = dict(zip(filter(None, node.input), inputs, strict=True))
        attributes = {each.name: each.s.decode() or helper.get_attribute_value(each) for each in node.attribute}
        y = given["X"]
        axes = attributes.get("axes", range(y.ndim))
        scales = scales_of(given, attributes, [y.shape[axis] for axis in axes])
        rois = given["roi"].reshape(2, -1).T if "roi" in given else [(0, 1)] * len(axes)

        for axis, scale, roi in zip(axes, scales, rois, strict=True):
            table = axis_table(y.shape[axis], want.shape[axis], scale, mode_of(attributes), tuple(roi))
            y = resampled(y, axis, table, attributes.get("extrapolation_value", 0))
        np.testing.assert_allclose(y, want, rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_an_axis_that_keeps_its_size_has_one_tap(mode):
    table = axis_table(5, 5, 1.0, ResizeMode(mode=mode))
    assert table.indices.tolist() == [[0], [1], [2], [3], [4]]
    assert table.weights.tolist() == [[1]] * 5


@pytest.mark.parametrize("field", ["mode", "coordinates", "nearest"])
def test_an_unknown_mode_is_named(field):
    with pytest.raises(InputError, match="lanczos"):
        axis_table(4, 8, 2.0, ResizeMode(**{field: "lanczos"}))
