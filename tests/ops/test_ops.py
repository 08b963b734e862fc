import dataclasses
import subprocess
import sys
import warnings

import numpy as np
import pyopencl.array
import pytest

from tests.helpers import COL2IM, make_case, problem_of
from tuner import InputError, ops
from tuner.lookup import Table, TableWarning
from tuner.ops import dispatch
from tuner.runtime.backends.opencl import PyOpenCL
from tuner.runtime.in_process.executable import Executable
from tuner.runtime.in_process.queues import device_of
from tuner.store.tables import write_table

TRANSPOSED = {"height": 5, "width": 4, "channels": 6, "out_channels": 5, "filter": [3, 2], "stride": 2, "bias": True}


def case_of(**values):
    case = make_case(problem_of(values), seed=3)
    return case.inputs, next(iter(case.answer.references.values()))


@pytest.fixture
def launched(monkeypatch):
    launches, enqueue, run = [], Executable._enqueue, Executable.run

    def record_preparation(executable, built):
        if built.launch.stage == "prepare":
            launches.append(built.launch)
        enqueue(executable, built)

    def record_run(executable, arrays):
        launches.extend(each.launch for each in executable._launches)
        run(executable, arrays)

    monkeypatch.setattr(Executable, "_enqueue", record_preparation)
    monkeypatch.setattr(Executable, "run", record_run)
    return launches


@pytest.mark.parametrize(("layout", "dtype"), [("nhwc", "float16"), ("nchw", "float32")])
def test_winograd_input(device, layout, dtype):
    fields = {"height": 7, "width": 9, "channels": 5, "layout": layout, "dtype": dtype}
    inputs, reference = case_of(op="winograd_input", filter=[1, 3], tile=4, pad=[0, 1], **fields)
    v = ops.winograd_input(inputs["x"], filter=(1, 3), pad=(0, 1), layout=layout, device=str(device))
    assert (v.shape, v.dtype, reference.judge(v).complaint) == (reference.expected.shape, dtype, None)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_the_stages_of_both_pipelines_compose_to_conv2d(layout):
    fields = {"height": 7, "width": 9, "channels": 5, "out_channels": 6, "filter": 3, "pad": 1, "layout": layout}
    inputs, reference = case_of(op="conv2d", bias=True, **fields)
    x, w, bias = inputs.values()
    v, u = ops.winograd_input(x, pad=1, layout=layout), ops.winograd_filter(w, layout=layout)
    by_winograd = ops.winograd_output(ops.gemm(v[0], u)[None], bias, height=7, width=9, pad=1, layout=layout)
    products = ops.gemm(ops.im2col(x, pad=1, layout=layout)[0, 0], w.reshape(6, -1), bias, transpose_b=True)
    by_im2col = products.reshape(1, 7, 9, 6) if layout == "nhwc" else ops.col2im(products[None, None], 7, 9)
    for y in (by_winograd, by_im2col, ops.conv2d(x, w, bias, pad=1, layout=layout)):
        assert (y.shape, reference.judge(y).complaint) == (reference.expected.shape, None)


@pytest.mark.full_only(device=["pocl"])
def test_a_prepared_layer_transforms_its_weights_once_and_builds_nothing_more(device, launched, monkeypatch):
    inputs, reference = case_of(op="conv2d", height=7, width=9, channels=5, out_channels=6, filter=3)
    x, w = inputs.values()
    layer = ops.prepare(ops.conv2d, x.shape, w, kernel="winograd", config={"TILE": 2}, device=str(device))
    assert [launch.stage for launch in launched] == ["prepare"]
    monkeypatch.setattr(PyOpenCL, "build", lambda *_: pytest.fail("a program was built again"))
    on_device = pyopencl.array.to_device(ops.get_queue(str(device)), x)
    out = layer(pyopencl.array.to_device(on_device.queue, -x))
    assert reference.judge(-out.get()).complaint is None
    assert layer(on_device, out=out) is out
    assert reference.judge(out.get()).complaint is reference.judge(layer(x)).complaint is None
    assert [launch.stage for launch in launched[1:]] == ["input", "gemm", "output"] * 3
    ops.conv2d(x, w, kernel="winograd", config={"TILE": 2}, device=str(device))
    with pytest.raises(InputError, match=r"x must be float32 of shape \(1, 7, 9, 5\)"):
        layer(x[:, 1:])


def test_a_grouped_transposed_convolution_in_nchw():
    geometry = {"stride": 2, "output_pad": 1, "dilation": 2, "groups": 2, "layout": "nchw"}
    inputs, reference = case_of(op="conv_transpose2d", **{**TRANSPOSED, "out_channels": 10, **geometry})
    assert reference.judge(ops.conv_transpose2d(**inputs, **geometry)).complaint is None


def test_strided_and_byte_swapped_numpy_arrays(device):
    inputs, reference = case_of(op="conv_transpose2d", **TRANSPOSED)
    x, w = np.asfortranarray(inputs["x"]), inputs["w"].astype(">f4")
    y = ops.conv_transpose2d(x, w, np.repeat(inputs["bias"], 2)[::2], stride=2, device=str(device))
    assert reference.judge(y).complaint is None


def test_device_arrays_stay_on_the_device_and_may_be_slices(device):
    inputs, reference = case_of(op="col2im", batch=3, height=3, width=1, channels=3)
    columns = pyopencl.array.to_device(ops.get_queue(str(device)), inputs["columns"])
    y = ops.col2im(columns[1:], height=3, width=1)
    assert isinstance(y, pyopencl.array.Array)
    np.testing.assert_array_equal(y.get(), reference.expected[1:])
    with pytest.raises(InputError, match="columns is a strided device array"):
        ops.col2im(columns[::2], height=3, width=1)


def test_a_tables_config_or_a_given_one_is_what_runs(launched):
    inputs, reference = case_of(**COL2IM)
    config = {"STAGED": 1, "VEC_C": 2, "VEC_P": 1, "LOCAL_C": 2, "LOCAL_P": 4}
    entry = {"problem": problem_of(COL2IM).as_dict(), "kernel": "transpose", "config": config, "median_ns": 1}
    document = {"format": "tuner-table", "version": 1, "device": {}, "entries": [entry]}
    for choice in ({"table": Table(document)}, {"kernel": "transpose", "config": config}):
        np.testing.assert_array_equal(ops.col2im(inputs["columns"], 6, 10, **choice), reference.expected)
        assert config.items() <= launched[-1].defines.items()
    config["VEC_C"] = 5
    with pytest.warns(UserWarning, match="running the default"):
        np.testing.assert_array_equal(ops.col2im(inputs["columns"], 6, 10, table=Table(document)), reference.expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.zeros((1, 5, 4, 6))}, "dtype: must be 'float32' or 'float16'"),
        ({"x": np.zeros((5, 4, 6), np.float32)}, "x must have 4 dimension"),
        ({"w": np.zeros((5, 3, 2, 7), np.float32)}, r"w must be float32 of shape \(5, 3, 2, 6\)"),
        ({"kernel": "gahter"}, "did you mean 'gather'"),
        ({"config": {"M0": 5}}, "M0=5 is not among"),
        ({"config": {"MO": 1}}, "unknown parameter 'MO'"),
        ({"table": "nowhere.json"}, "nowhere.json: cannot be read"),
    ],
)
def test_mistakes_are_named(changes, message):
    inputs, _ = case_of(op="conv_transpose2d", **TRANSPOSED)
    with pytest.raises(InputError, match=message):
        ops.conv_transpose2d(**{**inputs, **changes})


def test_a_table_lends_its_nearest_config_only_where_that_is_legal_and_says_what_is_stale(tmp_path, monkeypatch):
    device, sizes, planned = device_of(ops.get_queue()), {"op": "gemm", "m": 64, "n": 64, "k": 8}, []
    config = {"STAGED": 0, "MR": 7, "NR": 1, "VEC": 2, "KB": 1, "LOCAL_M": 1, "LOCAL_N": 1}
    entry = {"problem": problem_of(sizes).as_dict(), "kernel": "blocked", "config": config, "median_ns": 1}
    write_table(tmp_path / "table.json", device, [{**entry, "driver": device.driver, "source_hash": "old"}])
    monkeypatch.setattr(
        dispatch, "Prepared", lambda queue, plan, arrays, **_: planned.append(plan) or (lambda x, **_: x)
    )

    def rows_for(m):
        ops.gemm(np.ones((m, 8), np.float32), np.ones((8, 64), np.float32), table=tmp_path)
        return planned[-1].launches[0].defines["MR"]

    with warnings.catch_warnings(action="error"):
        assert rows_for(60) == 7
    with pytest.warns(TableWarning, match="running the default, since the table's nearest entry does not fit"):
        assert rows_for(2) <= 2
    with pytest.warns(TableWarning, match="another source"):
        assert rows_for(64) == 7
    write_table(tmp_path / "table.json", device, [{**entry, "driver": "0.1"}])
    with pytest.warns(TableWarning, match="timed on driver 0.1"):
        assert rows_for(64) == 7
    for other, message in (({"name": "Other"}, "is for Other"), ({"compute_units": 64}, "tuned on 64 compute units")):
        write_table(tmp_path / "other.json", dataclasses.replace(device, **other), [{**entry, "driver": device.driver}])
        with pytest.warns(TableWarning, match=message):
            ops.gemm(np.ones((64, 8), np.float32), np.ones((8, 64), np.float32), table=tmp_path / "other.json")


def test_threads_that_start_together_share_one_context():
    script = """
import concurrent.futures, threading, numpy as np
from tuner import ops
start = threading.Barrier(4)
def work(n):
    start.wait()
    a = np.ones((n + 8, n + 8), np.float32)
    return ops.get_queue().context.int_ptr, (ops.gemm(a, a) == n + 8).all()
assert len(set(concurrent.futures.ThreadPoolExecutor(4).map(work, range(4))) | {work_alone}) == 1
""".replace("work_alone", "(ops.get_queue().context.int_ptr, True)")
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_output_that_shares_memory_is_right_or_refused(device):
    queue = ops.get_queue(str(device))
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 64, 64)).astype(np.float32)
    both = pyopencl.array.to_device(queue, np.stack([a, b]))
    x, weights = (pyopencl.array.to_device(queue, each) for each in (a, b))
    layer = ops.prepare(ops.gemm, x, weights)
    np.testing.assert_allclose(layer(x, out=weights).get(), a @ b, atol=1e-4)

    def part(start):
        return pyopencl.array.Array(queue, a.shape, a.dtype, data=both.data.get_sub_region(start, a.nbytes))

    np.testing.assert_allclose(layer(part(0), out=part(a.nbytes)).get(), a @ b, atol=1e-4)
    for given, out in ((x, x), (both[0], part(0)), (part(0), part(a.nbytes // 2))):
        with pytest.raises(InputError, match="shares no memory"):
            layer(given, out=out)


@pytest.mark.parametrize("kernel", ["gather", "direct"])
def test_a_prepared_layer_keeps_its_own_weights(kernel):
    inputs, reference = case_of(op="conv_transpose2d", **TRANSPOSED)
    x, *weights = (pyopencl.array.to_device(ops.get_queue(), each) for each in inputs.values())
    layer = ops.prepare(ops.conv_transpose2d, x, *weights, stride=2, kernel=kernel)
    for each in weights:
        each.set(np.zeros(each.shape, each.dtype))
    assert reference.judge(layer(x).get()).complaint is None
