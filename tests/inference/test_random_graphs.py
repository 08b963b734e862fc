"""Generated graphs give what ONNX Runtime does, and damaged ones are refused without a traceback."""

import contextlib
import itertools

import numpy as np
import onnx
import pytest

import tuner
from tests.inference.on_host import run_by_references, steps_of
from tests.inference.random_graphs import assert_close, damage, random_graph
from tuner.kernels.common.output_slice import is_sliced


def by_references(path, feed, dtype):
    steps = steps_of(path, feed, dtype=dtype)
    results = dict(zip(steps.outputs, run_by_references(steps, feed), strict=True))
    return [results[each.name] for each in onnx.load(path).graph.output]


def on_intel(path, feed, dtype):
    model = tuner.Model(path, device="intel", dtype=dtype)
    # A first run on other values leaves those in the memory that steps share.
    model.run(None, {name: np.flip(each).copy() if each.dtype.kind == "f" else each for name, each in feed.items()})
    return model.run(None, feed)


def count_refusals(seeds, folder, run):
    """Compare each graph that is not refused. Every fourth is a float32 file that runs in float16."""
    path = folder / "graph.onnx"
    refusals = 0
    for seed in seeds:
        dtype = "float16" if seed % 4 == 3 else None
        model, feed, wanted = random_graph(seed, is_narrowed=bool(dtype))
        onnx.save(model, path)
        try:
            got = run(path, feed, dtype)
        except tuner.InputError:
            refusals += 1
            continue

        has_halves = bool(dtype) or any(each.dtype == np.float16 for each in feed.values())
        has_halves |= any(each.data_type == onnx.TensorProto.FLOAT16 for each in model.graph.initializer)
        assert_close(got, wanted, has_halves, f"seed {seed}")
    return refusals


def test_graphs_by_references(tmp_path, full):
    count = 2000 if full else 80
    assert count_refusals(range(count), tmp_path, by_references) <= 0.02 * count


def test_graphs_whose_joins_are_written_in_place(tmp_path, full, intel):
    def has_slices(seed):
        model, feed, _ = random_graph(seed, is_narrowed=seed % 4 == 3)
        if not {"Conv", "Concat"} <= {each.op_type for each in model.graph.node}:
            return False
        onnx.save(model, tmp_path / "graph.onnx")
        return any(is_sliced(step.problem.fields) for step in steps_of(tmp_path / "graph.onnx", feed).steps)

    count = 6 if full else 2
    seeds = list(itertools.islice(filter(has_slices, range(40 * count)), count))
    assert len(seeds) == count
    assert count_refusals(seeds, tmp_path, on_intel if full else by_references) == 0


@pytest.mark.full_only
def test_graphs_on_a_device(tmp_path, intel):
    count = 60
    assert count_refusals(range(count), tmp_path, on_intel) <= 0.02 * count


def test_damaged_graphs_raise_only_input_errors(tmp_path, full):
    for seed in range(1000 if full else 30):
        model, feed, _ = random_graph(seed)
        damage(model, seed)
        onnx.save(model, tmp_path / "damaged.onnx")
        with contextlib.suppress(tuner.InputError):
            run_by_references(steps_of(tmp_path / "damaged.onnx", feed), feed)
