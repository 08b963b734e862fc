"""Outputs that are slices of a wider tensor: their fields, their check, and the entries that serve them."""

import dataclasses

import numpy as np
import pytest

from tests.helpers import PAPER_GPU, make_case, problem_of
from tuner import InputError
from tuner.core import first_default
from tuner.lookup import Table
from tuner.resolving import resolve

IMAGE = {"height": 40, "width": 40, "channels": 24}
CONV = {"op": "conv2d", **IMAGE, "out_channels": 24, "filter": 1}
POOL = {"op": "pool2d", "function": "max", **IMAGE, "filter": 2}
RESIZE = {"op": "resize", **IMAGE, "out_height": 80, "out_width": 80}
SLICE = {"out_pitch": 96, "out_offset": 48}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"out_offset": 8}, "out_offset: give out_pitch too"),
        ({"out_pitch": 30, "out_offset": 8}, "out_pitch: 30 has no room .* give at least 32"),
        ({"out_pitch": 24}, "is dense; leave out_pitch out"),
        ({"out_pitch": 32, "out_offset": -1}, "out_offset: -1 is out of range"),
        ({"out_pitch": 32, "layout": "nchw"}, "only an output in nhwc"),
        ({"out_pitch": 2**30}, "too large"),
    ],
)
@pytest.mark.parametrize("dense", [CONV, POOL], ids=["conv2d", "pool2d"])
def test_a_slice_that_does_not_fit_is_refused(dense, fields, message):
    with pytest.raises(InputError, match=message):
        problem_of(dense | fields)


@pytest.mark.parametrize("values", [CONV, POOL, RESIZE], ids=lambda values: values["op"])
def test_only_a_slice_names_its_fields_and_its_work_is_the_dense_ones(values):
    dense, sliced = problem_of(values), problem_of(values | SLICE)
    assert sliced.as_dict() == dense.as_dict() | SLICE
    assert dense.as_dict().keys().isdisjoint(SLICE)
    assert sliced.label == f"{dense.label} out_pitch=96 out_offset=48"
    assert (sliced.flops, sliced.bytes_moved) == (dense.flops, dense.bytes_moved)


@pytest.mark.parametrize("op", ["conv2d", "qconv2d"])
def test_a_trial_sees_a_write_outside_the_slice_and_a_missing_one_inside(op):
    problem = problem_of(CONV | SLICE | {"op": op})
    case = make_case(problem, seed=0)
    reference, start = case.answer.references["y"], case.inputs["y"]
    right = reference.expected.astype(start.dtype)
    assert not reference.judge(right).complaint

    for channel, values in ((47, 0), (72, 0), (48, start[..., 48]), (71, start[..., 71])):
        wrong = right.copy()
        wrong[..., channel] = values
        assert reference.judge(wrong).complaint["index"][-1] == channel


def test_the_rest_of_the_tensor_does_not_widen_the_limit():
    errors = []
    for problem, own in ((problem_of(CONV), np.s_[...]), (problem_of(CONV | SLICE), np.s_[..., 48:72])):
        reference = make_case(problem, seed=0).answer.references["y"]
        got = reference.expected.copy()
        got[own] *= 1.01
        errors.append(reference.judge(got).error)
    assert errors[0] == pytest.approx(errors[1])
    assert errors[0] > 0.01


@pytest.mark.parametrize("knows_slices", [False, True])
@pytest.mark.parametrize(
    ("values", "tuned"),
    [(CONV, {"MR": 1}), (POOL, {"LOCAL": 4}), (RESIZE, {"LOCAL": 4})],
    ids=["conv", "pool", "resize"],
)
def test_a_dense_entry_lends_to_its_sliced_twin(values, tuned, knows_slices):
    dense = problem_of(values)
    winner = first_default(dense.kernels(PAPER_GPU).values(), tuned)
    assert winner != first_default(dense.kernels(PAPER_GPU).values())

    fields = {name: each for name, each in dense.description["fields"].items() if knows_slices or name not in SLICE}
    entry = {"problem": dense.as_dict(), "kernel": winner.kernel, "config": dict(winner.config), "median_ns": 1}
    operations = {values["op"]: {"built_in": True, "fields": fields}}
    device = dataclasses.asdict(PAPER_GPU)
    table = Table(
        {"format": "tuner-table", "version": 3, "device": device, "operations": operations, "entries": [entry]}
    )

    assert resolve(table, PAPER_GPU, dense)[:2] == (winner, "exact")
    assert resolve(table, PAPER_GPU, problem_of(values | SLICE))[:2] == (winner, "borrowed")
