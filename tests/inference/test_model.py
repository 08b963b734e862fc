"""`tuner.Model` as a stand-in for ONNX Runtime's session."""

import concurrent.futures
import gc
import runpy

import matplotlib.cbook
import numpy as np
import onnx
import onnxruntime
import pyopencl.array
import pytest

import tuner
from tests.helpers import PAPER_GPU, ROOT, in_this_process
from tests.inference.on_host import steps_of
from tests.onnx_helpers import model_of, node, typed_model, values
from tuner import InputError
from tuner.api import load_campaign
from tuner.core import first_default
from tuner.core.problem import Problem
from tuner.inference import model as model_module
from tuner.lookup import TableWarning
from tuner.model import ModelOptions
from tuner.model.choosing import choose_configs
from tuner.resolving import resolve
from tuner.runtime.in_process.executable import Executable
from tuner.runtime.in_process.queues import device_of
from tuner.store.tables import table_of, write_table

X = values(2, 3, 10, 12)


def classifier(shape=("batch", 3, "height", "width")):
    nodes = [
        node("Conv", "x w1 b1", "conv1", pads=[1, 1, 1, 1]),
        node("Relu", "conv1", "relu1"),
        node("MaxPool", "relu1", "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "pool w2", "conv2"),
        node("Add", "conv2 pool", "sum"),
        node("GlobalAveragePool", "sum", "mean"),
        node("Flatten", "mean", "flat"),
        node("Gemm", "flat w3", "scores", transB=1),
        node("Softmax", "scores", "y"),
    ]
    weights = {"w1": values(8, 3, 3, 3), "b1": values(8), "w2": values(8, 8, 1, 1), "w3": values(5, 8) / 4}
    model = model_of(nodes, {"x": shape}, weights)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [shape[0], 5]))
    model.graph.output.append(
        onnx.helper.make_tensor_value_info("sum", onnx.TensorProto.FLOAT, [shape[0], 8, None, None])
    )
    onnx.helper.set_model_props(model, {"character": "abc"})
    model.model_version = 3
    return model


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    onnx.save(classifier(), path := tmp_path_factory.mktemp("model") / "classifier.onnx")
    return path


@pytest.fixture(scope="module")
def session(path):
    return onnxruntime.InferenceSession(path)


def saved(model, folder):
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def require_close(ours, theirs, limit=1e-5):
    for got, wanted in zip(ours, theirs, strict=True):
        assert (type(got), got.shape, got.dtype) == (np.ndarray, wanted.shape, wanted.dtype)
        assert np.abs(got - wanted).max() <= limit * np.sqrt(np.mean(wanted**2))


@pytest.fixture
def executables(monkeypatch):
    made, make = [], Executable.__init__
    monkeypatch.setattr(Executable, "__init__", lambda self, *given: made.append(given[1]) or make(self, *given))
    return made


@pytest.mark.full_only(device=["pocl"])
def test_it_gives_onnx_runtimes_outputs(path, session, device):
    model = tuner.Model(path, device=str(device))
    first, second = model.run(None, {"x": X}), model.run(["sum", "y"], {"x": np.asfortranarray(-X)})
    require_close(first, session.run(None, {"x": X}))
    require_close(second, session.run(["sum", "y"], {"x": -X}))


def test_float16_inside_keeps_the_models_own_types(path, session, executables):
    require_close(tuner.Model(path, dtype="fp16").run(None, {"x": X}), session.run(None, {"x": X}), limit=1e-2)
    assert {each.dtype for each in executables[0].buffers if each.role == "input" and each.name != "x"} == {"float16"}


def test_it_describes_itself_as_onnx_runtime_does(path, session):
    model = tuner.Model(path)
    for method in ("get_inputs", "get_outputs"):
        ours, theirs = ([(a.name, a.type, a.shape) for a in getattr(each, method)()] for each in (model, session))
        assert [(name, kind, shape[:2]) for name, kind, shape in ours] == [(n, k, s[:2]) for n, k, s in theirs]
    assert vars(model.get_modelmeta()) == {n: getattr(session.get_modelmeta(), n) for n in vars(model.get_modelmeta())}
    assert model.get_modelmeta().custom_metadata_map == {"character": "abc"}
    assert model.get_providers() == ["OpenCLTunerExecutionProvider"]


def test_device_arrays_stay_on_the_device_and_are_not_overwritten(path, session):
    model = tuner.Model(path)
    first, second = (model.run(None, {"x": pyopencl.array.to_device(model.queue, x)}) for x in (X, -X))
    assert all(isinstance(each, pyopencl.array.Array) for each in first)
    require_close([each.get() for each in first], session.run(None, {"x": X}))
    require_close([each.get() for each in second], session.run(None, {"x": -X}))


def test_threads_get_their_own_answers_from_one_plan(path, session, executables):
    model, inputs = tuner.Model(path), [values(*X.shape, seed=seed) for seed in range(24)]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda x: model.run(None, {"x": x}), inputs))
    for x, answer in zip(inputs, answers, strict=True):
        require_close(answer, session.run(None, {"x": x}))
    assert len(executables) == 1


def test_plans_share_their_weights_and_old_ones_are_dropped(path, session, executables, monkeypatch):
    model, taller = tuner.Model(path), values(2, 3, 12, 12)
    model.run(None, {"x": X})
    weights = dict(model._weights)
    require_close(model.run(None, {"x": taller}), session.run(None, {"x": taller}))
    assert weights and dict(model._weights) == weights
    model.run(None, {"x": X})
    assert len(executables) == 2

    monkeypatch.setattr(model_module, "_KEPT_BYTES", 1)
    require_close(model.run(None, {"x": X[:1]}), session.run(None, {"x": X[:1]}))
    assert len(model._plans) == 1

    kept = model._weights
    del model, weights
    gc.collect()
    assert not kept


def test_a_tables_config_is_what_runs(path, session, tmp_path, executables):
    device = device_of(tuner.Model(path).queue)
    problem = next(step.problem for step in steps_of(path, {"x": X}).steps if step.name == "conv1")
    kernel = problem.kernels(device)["im2col"]
    entry = {"problem": problem.as_dict(), "kernel": "im2col", "config": first_default([kernel]).config, "median_ns": 1}

    write_table(tmp_path / "table.json", device, [entry])
    require_close(tuner.Model(path, table=tmp_path).run(None, {"x": X}), session.run(None, {"x": X}))
    assert "im2col" in {launch.entry for launch in executables[0].launches}

    write_table(tmp_path / "table.json", device, [])
    with pytest.warns(TableWarning, match="no entry for any of its steps"):
        tuner.Model(path, table=tmp_path / "table.json").run(None, {"x": X})


def test_a_models_step_keeps_to_winograds_accurate_tiles(tmp_path):
    feed = {"x": values(1, 80, 3000)}
    path = saved(typed_model([node("Conv", "x w", "y", pads=[1, 1])], feed, {"w": values(384, 80, 3)}), tmp_path)
    (step,) = [step for step in steps_of(path, feed).steps if step.name == "y"]
    layer = Problem.parse(step.problem.operation, step.problem.as_dict())
    long = first_default(layer.kernels(PAPER_GPU).values())
    assert long.kernel == "winograd" and long.config["TILE"] > 6

    # Neither the default, nor the layer's own entry, nor a neighbour's gives it a long tile.
    tables = [None]
    for problem in (layer.as_dict(), {**layer.as_dict(), "width": 2990}):
        entry = {"problem": problem, "kernel": long.kernel, "config": long.config, "median_ns": 1, "default_ns": 2}
        tables.append(table_of([{**entry, "source_hash": "0"}], PAPER_GPU))
        assert resolve(tables[-1], PAPER_GPU, layer).candidate == long
    for table in tables:
        chosen = choose_configs([step], PAPER_GPU, table)[0].resolution.candidate
        assert chosen.kernel == "winograd" and chosen.config["TILE"] <= 6

    # Nor can a search.
    (searched,) = load_campaign(path, (), ModelOptions(whole=True, only="y")).problems
    assert {route.shared["TILE"] for route in searched.kernels(PAPER_GPU)["winograd"].routes} == {2, 4, 6}


def test_an_input_that_decides_a_shape_gets_a_plan_for_each_value(tmp_path):
    feed = {"x": values(3, 4), "shape": np.array([2, 6])}
    nodes = [node("Reshape", "x shape", "shaped"), node("ReduceMax", "shaped", "y", axes=[1], keepdims=0)]
    model = tuner.Model(saved(typed_model(nodes, feed, {}, opset=17), tmp_path))
    for shape in ([2, 6], [6, 2], [2, 6]):
        np.testing.assert_array_equal(model.run(None, {**feed, "shape": shape})[0], feed["x"].reshape(shape).max(1))


def test_an_index_out_of_range_fails_that_run_alone(tmp_path):
    table = values(5, 4)
    model = tuner.Model(
        saved(typed_model([node("Gather", "table ids", "y")], {"ids": np.arange(3)}, {"table": table}), tmp_path)
    )
    with pytest.raises(InputError, match="an index of the Gather y is outside the range from -5 to 4"):
        model.run(None, {"ids": np.array([0, 5, 1])})
    np.testing.assert_array_equal(model.run(None, {"ids": np.array([4, -5, 1])})[0], table[[4, -5, 1]])


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {}, "the input x is missing"),
        (None, {"X": X}, "unknown input 'X'"),
        (None, {"x": X[0]}, r"must have the shape \['batch', 3, 'height', 'width'\], not \[3, 10, 12\]"),
        (None, {"x": X[:, :2]}, "must have the shape"),
        (None, {"x": X.astype(float)}, "must be float32, not float64"),
        (None, {"x": "photo.jpg"}, "must be an array of float32"),
        (None, [X], "as a dict by name"),
        (["why"], {"x": X}, "unknown output 'why'"),
        ("y", {"x": X}, "as a list"),
    ],
)
def test_a_bad_call_is_refused_before_any_work(path, executables, names, feed, message):
    with pytest.raises(InputError, match=message):
        tuner.Model(path).run(names, feed)
    assert not executables


def test_every_operator_at_fault_is_named_when_the_file_is_opened(tmp_path):
    nodes = [
        node("Tan", "x", "a"),
        node("Relu", "a", "b"),
        node("NonZero", "b", "c"),
        node("Einsum", "c", "y", equation="ij->ji"),
    ]
    with pytest.raises(InputError, match=r"(?s)Tan \(a\): .*NonZero \(c\): .*depends on the data.*Einsum \(y\)"):
        tuner.Model(saved(model_of(nodes, {"x": ("n", 4)}), tmp_path))


def test_missing_external_weights_are_named(tmp_path, session):
    onnx.save(classifier(), tmp_path / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    require_close(tuner.Model(tmp_path / "m.onnx").run(None, {"x": X}), session.run(None, {"x": X}))
    (tmp_path / "weights").unlink()
    with pytest.raises(InputError, match=r"its weight \w+ cannot be read.*external weights"):
        tuner.Model(tmp_path / "m.onnx").run(None, {"x": X})


def test_a_model_too_large_for_the_device_is_refused(tmp_path, executables):
    nodes = [node("Expand", "x shape", "y")]
    path = saved(model_of(nodes, {"x": (1, 1)}, {"shape": np.array([1 << 20, 1 << 20])}), tmp_path)
    with pytest.raises(InputError, match="too large"):
        tuner.Model(path).run(None, {"x": values(1, 1)})
    assert not executables


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dtype": "int8"}, "dtype"),
        ({"math": "fast"}, "math"),
        ({"table": 3}, "table"),
        ({"table": "no.json"}, "no.json"),
    ],
)
def test_a_bad_keyword_is_named(path, keywords, message):
    with pytest.raises(InputError, match=message):
        tuner.Model(path, **keywords)


def test_the_example_classifies_a_photograph(path, tmp_path):
    script = ROOT / "examples" / "classify" / "classify.py"
    photograph = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    names = {}
    done = in_this_process(lambda: names.update(runpy.run_path(script)), [str(script), str(path), photograph], tmp_path)
    scores = onnxruntime.InferenceSession(path).run(None, {"x": names["pixels"].transpose(2, 0, 1)[None]})[0][0]
    assert done.stdout.startswith(f"class {scores.argmax()}: {scores.max():.2f}\n")
