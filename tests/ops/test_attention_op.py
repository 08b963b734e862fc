import numpy as np
import pyopencl.array
import pytest

from tests.ops.test_ops import case_of
from tuner import InputError, ops
from tuner.runtime.in_process.program_supply import ProgramSupply

HEADS = {"op": "attention", "batch": 2, "heads": 4, "kv_heads": 2, "head_size": 16}


@pytest.mark.parametrize("mask", ["keys", "full"])
def test_numpy_arrays_give_a_numpy_array(mask):
    inputs, reference = case_of(**HEADS, queries=5, keys=9, mask=mask, causal=True, scale=0.5, dtype="float16")
    y = ops.attention(**inputs, causal=True, scale=0.5)
    assert (y.shape, y.dtype, reference.judge(y).complaint) == (inputs["q"].shape, "float16", None)


def test_a_new_length_builds_nothing(monkeypatch):
    def run(queries, keys):
        inputs, reference = case_of(**HEADS, queries=queries, keys=keys)
        assert reference.judge(ops.attention(**inputs)).complaint is None

    run(9, 9)
    run(1, 9)
    monkeypatch.setattr(ProgramSupply, "_load", lambda *_: pytest.fail("a program was not in memory"))
    for queries, keys in ((2, 2), (70, 130), (1, 1), (1, 700)):
        run(queries, keys)


def test_a_prepared_attention_keeps_its_keys_and_takes_device_arrays():
    inputs, reference = case_of(**HEADS, queries=1, keys=40)
    q, k, v = (pyopencl.array.to_device(ops.get_queue(), array) for array in inputs.values())
    assert reference.judge(ops.attention(q, k, v).get()).complaint is None

    attend = ops.prepare(ops.attention, q.shape, k, v)
    k.set(np.zeros_like(inputs["k"]))
    assert reference.judge(attend(q).get()).complaint is None


def test_bad_arguments_are_named():
    q = np.zeros((1, 3, 2, 8), np.float32)
    with pytest.raises(InputError, match="q must have 4 dimension"):
        ops.attention(q[0], q, q)
    with pytest.raises(InputError, match=r"v must be float32 of shape \(1, 3, 2, 8\)"):
        ops.attention(q, q, q[:, :2])
    with pytest.raises(InputError, match=r"mask must be float32 of shape \(1, 3\)"):
        ops.attention(q, q, q, np.ones((1, 3), bool))
    with pytest.raises(InputError, match="scale: give one number"):
        ops.attention(q, q, q, scale=np.ones(2))
    with pytest.raises(InputError, match="scale: cannot use 0"):
        ops.attention(q, q, q, scale=0)
