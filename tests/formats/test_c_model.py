"""Whole models, exported with their weights files and run from C."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.helpers import FIXTURES, ROOT, cli
from tests.onnx_helpers import model_of, node, run_model, typed_model, values
from tuner.core import Buffer, Launch, Plan
from tuner.core.identity import source_hash
from tuner.formats.c_header import c_header, runner_header
from tuner.formats.c_header.models import ExportedModel, ExportedPlan
from tuner.formats.weights_file import WeightsFile
from tuner.model import ModelOptions
from tuner.model.choosing import choose_configs
from tuner.model.whole import ModelFile
from tuner.runtime.machine.drivers import embedded_driver_variables, simulator_library
from tuner.store.tables import write_table

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
RUN_MODEL = Path(__file__).with_name("run_model.c")
EXAMPLE = ROOT / "examples" / "c" / "classify.c"
NASTY = 'a "b" */ ??/ \\ %s é\n#error'
PORTABLE = "so portable default configs run"
X = values(1, 16, 4, 6)
WEIGHTS = {"w0": values(16, 16, 3, 3), "w1": values(16, 16, 3, 3, seed=1), "w2": values(16, 16, 3, 3, seed=2)}
# Its last two layers differ only in their weights, so they share their programs.
NET = model_of(
    [node("Conv", f"{x} w{i}", y, pads=[1] * 4) for i, (x, y) in enumerate(["xa", "ab", "by"])],
    {"x": (1, 16, 4, "width")},
    WEIGHTS,
)


def build(folder, compiler, *flags, source=RUN_MODEL):
    subprocess.run([compiler, *STRICT, "-I.", source, "-o", "program", *flags, "-lOpenCL"], cwd=folder, check=True)


def export(folder, model, *flags):
    onnx.save(model, folder / "net.onnx")
    return cli("export", "c", "--model", "net.onnx", "-o", ".", *flags, cwd=folder).stderr


def run(folder, name, *inputs, weights="net.weights", **variables):
    """Run the built program, on Intel's runtime unless the `variables` choose another, and return what it prints."""
    for place, array in enumerate(inputs):
        array.tofile(folder / f"{place}.bin")
    environment = {**os.environ, **embedded_driver_variables(), **variables}
    done = subprocess.run(["./program", name, weights], cwd=folder, env=environment, check=True, capture_output=True)
    assert not done.stderr
    return done.stdout.decode().removesuffix("\n")


def only(library):
    """Return the variables that show a program one driver."""
    return {"OCL_ICD_VENDORS": library, "OCL_ICD_FILENAMES": ""}


def assert_agrees(folder, model, inputs):
    expected = run_model(model, inputs)
    computed = np.fromfile(folder / f"{len(inputs)}.bin", expected.dtype).reshape(expected.shape)
    assert np.abs(computed - expected).max() <= 1e-5 * np.abs(expected).max()


@pytest.fixture(scope="module")
def exported(tmp_path_factory, program, intel):
    """A folder with NET at two widths, and the program that runs it."""
    folder = tmp_path_factory.mktemp("exported")
    said = export(folder, NET, "--dim", "width=6", "--dim", "width=3")
    assert "there is no table" in said and f"OCL_ICD_VENDORS={embedded_driver_variables()['OCL_ICD_VENDORS']}" in said
    for width in (6, 3):
        tensor = f"float32[1][16][4][{width}]"
        assert f'The model "net x=1x16x4x{width}" has:\n  input  "x": {tensor}\n  output "y": {tensor}\n' in said
    build(folder, program("c++"), "-std=c++17")
    return folder


def test_shapes_share_a_weights_file_and_programs_are_built_once(exported):
    assert (exported / "net.weights").stat().st_size == 44 + sum(each.nbytes for each in WEIGHTS.values())
    warning, builds, _ = run(exported, "net x=1x16x4x6", X).splitlines()
    assert PORTABLE in warning and builds.endswith(" 0 cached")
    assert_agrees(exported, NET, {"x": X})

    count = len(list((exported / "cache").iterdir()))
    _, builds_again, kept = run(exported, "net width=6", X).splitlines()
    assert (builds, builds_again) == (f"{count} built, 0 cached", f"0 built, {count} cached")
    assert int(kept.split()[0]) < 1.5 * sum(each.nbytes for each in WEIGHTS.values())

    run(exported, "net x=1x16x4x3", X[..., :3])
    assert_agrees(exported, NET, {"x": X[..., :3].copy()})


def test_a_name_must_be_one_plans(exported):
    listed = '; the header has "net x=1x16x4x6", "net x=1x16x4x3"'
    assert run(exported, "net") == f'add the input shapes to "net"{listed}'
    assert run(exported, "net x=1x16x4x7") == f'there is no model "net x=1x16x4x7"{listed}'
    assert run(exported, "x=1x16x4x6").startswith("there is no model")


def test_an_unknown_output_is_answered_with_the_models_names(exported, tmp_path, program):
    (tmp_path / "guess.c").write_text("""
        #include "tuned_runner.h"
        int main(int count, char **words) {
          tuned_session session;
          tuned_layer model;
          float value;
          if (count != 3 || tuned_open(&session, "cache") || tuned_load_model(&session, words[1], words[2], &model)) {
            return 1;
          }
          if (tuned_read(&model, "scores", &value, sizeof value)) puts(session.error);
          tuned_unload(&model);
          tuned_close(&session);
          return 0;
        }
    """)
    build(tmp_path, program("cc"), "-std=c99", f"-I{exported}", source="guess.c")
    said = run(tmp_path, "net width=3", weights=exported / "net.weights")
    assert said == 'the model has no input or output named scores; it has "x", "y"'


@pytest.mark.parametrize("driver", ["oclgrind", "rusticl", "pocl"])
def test_portable_configs_run_on_other_drivers(exported, driver, request, full):
    if not full:
        pytest.skip("it runs with --full")
    request.getfixturevalue(driver)
    library = simulator_library() if driver == "oclgrind" else f"{driver}.icd"
    (exported / "1.bin").unlink(missing_ok=True)
    assert PORTABLE in run(exported, "net width=3", X[..., :3], **only(library))
    assert_agrees(exported, NET, {"x": X[..., :3].copy()})


def test_a_device_of_small_work_groups_gets_the_smallest_configs(exported, oclgrind):
    (exported / "1.bin").unlink(missing_ok=True)
    small = {**only(simulator_library()), "OCLGRIND_MAX_WGSIZE": "32", "OCLGRIND_LOCAL_MEM_SIZE": str(16 << 10)}
    assert PORTABLE in run(exported, "net width=3", X[..., :3], **small)
    assert_agrees(exported, NET, {"x": X[..., :3].copy()})


def test_a_tables_device_gets_its_configs_and_others_portable_ones(tmp_path, intel, oclgrind, program):
    model = model_of([node("Relu", "x", "y")], {"x": X.shape})
    onnx.save(model, tmp_path / "net.onnx")
    (step,) = ModelFile(tmp_path / "net.onnx").steps(ModelOptions()).steps
    ((resolution, plan),) = choose_configs([step], intel)
    entry = {"problem": step.problem.as_dict(), "operation": step.problem.description, "cache": "warm", "median_ns": 1}
    entry |= {"kernel": resolution.candidate.kernel, "config": resolution.candidate.config}
    write_table(tmp_path / "table.json", intel, [{**entry, "source_hash": source_hash(plan)}])

    assert "note" not in export(tmp_path, model, "--table", "table.json")
    build(tmp_path, program("cc"), "-std=c99")
    assert run(tmp_path, "net", X).startswith("\n1 built")
    assert_agrees(tmp_path, model, {"x": X})
    assert PORTABLE in run(tmp_path, "net", X, **only(simulator_library()))

    write_table(tmp_path / "table.json", intel, [])
    assert "borrowed or default configs run 1 of 1 step on" in export(tmp_path, model, "--table", "table.json")
    build(tmp_path, program("cc"), "-std=c99")
    assert run(tmp_path, "net", X).startswith("borrowed or default configs run 1 of 1 step;")


def test_a_stray_index_fails_the_run_and_names_stay_text(tmp_path, intel, program):
    inputs = {NASTY: np.int64([2, -1])}
    gather = onnx.helper.make_node("Gather", ["rows", NASTY], [f"{NASTY}!"], name=NASTY)
    model = typed_model([gather], inputs, {"rows": values(5, 3)})
    export(tmp_path, model)
    build(tmp_path, program("cc"), "-std=c99")

    assert PORTABLE in run(tmp_path, f"net {NASTY}=2", inputs[NASTY])
    assert_agrees(tmp_path, model, inputs)
    assert run(tmp_path, "net", np.int64([5, 0])) == f"an index of the Gather {NASTY} is outside the range from -5 to 4"


def test_the_first_version_of_the_weights_file_opens_and_a_bad_one_is_explained(tmp_path, intel, program):
    constants = {"odd": np.uint8([1, 2, 3]), "wide": np.int32([-10, 20, 30])}
    source = """kernel void add(global int *y, global uchar *odd, global int *wide) {
        const int i = get_global_id(0); y[i] = odd[i] + wide[i]; }"""
    buffers = [Buffer(name, "input", [3], each.dtype) for name, each in constants.items()]
    plan = Plan([*buffers, Buffer("y", "output", [3], "int32")], [Launch(source, "add", ["y", *constants], [3])])
    ends = {"shapes": {}, "dims": {}, "inputs": [], "outputs": ["y"], "guards": {}}
    portable = ExportedPlan(plan=plan, **ends, reach="any", device={}, step_count=1, exact_count=0)
    model = ExportedModel("net", [portable], WeightsFile(constants))
    (tmp_path / "tuned_tables.h").write_text(c_header([], "tuned", model))
    (tmp_path / "tuned_runner.h").write_text(runner_header("tuned"))
    build(tmp_path, program("cc"), "-std=c99")

    fixture = FIXTURES / "v1" / "net.weights"
    assert PORTABLE in run(tmp_path, "net", weights=fixture)
    assert list(np.fromfile(tmp_path / "0.bin", np.int32)) == [-9, 22, 33]

    whole = fixture.read_bytes()
    faults = [
        (b"", "is cut short"),
        (whole[:20], "is cut short"),
        (whole[:-1], "is cut short"),
        (whole + b"\0", "is damaged"),
        (whole[:-1] + b"\x80", "is damaged"),
        (whole[:-8] + whole[-4:] + whole[-8:-4], "is damaged"),
        (whole[:8] + b"\2" + whole[9:], "has another version"),
        (b"an ONNX file", "is not one that `tuner export c --model` wrote"),
        (b"".join(WeightsFile({**constants, "odd": np.uint8([1, 2, 4])}).pieces()), "belongs to another export"),
    ]
    assert run(tmp_path, "net").startswith("the weights file net.weights is missing")
    for content, fault in faults:
        (tmp_path / "net.weights").write_bytes(content)
        assert run(tmp_path, "net").startswith(f"the weights file net.weights {fault}")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--shape x=1x16x4x6", "are for `tuner export c --model`"),
        ("--model net.onnx", "give --dim width=N"),
        ("--model other.onnx", "other.onnx"),
        ("--model net.onnx --shape z=1", "--shape: unknown input"),
        ("--model net.onnx --dim width=3 --dtype int8", "dtype"),
        ("--model net.onnx --dim a=1 --dim a=2 --dim b=1 --dim b=2 --dim b=3", "a has 2, b has 3"),
    ],
)
def test_bad_flags_write_nothing(tmp_path, flags, complaint):
    onnx.save(NET, tmp_path / "net.onnx")
    assert complaint in cli("export", "c", "-o", "build", *flags.split(), cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "build").exists()


def classified(folder):
    """Export a small classifier, save a picture, and return how the example's answer must begin."""
    nodes = [
        node("MaxPool", "x", "sampled", kernel_shape=[1, 1], strides=[56, 56]),
        node("Conv", "sampled w", "features"),
        node("Relu", "features", "active"),
        node("GlobalAveragePool", "active", "pooled"),
        node("Flatten", "pooled", "flat"),
        node("Gemm", "flat classes", "y"),
    ]
    model = model_of(nodes, {"x": ("batch", 3, 224, 224)}, {"w": values(4, 3, 3, 3), "classes": values(4, 1000)})
    export(folder, model, "--dim", "batch=1")

    pixels = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    (folder / "picture.ppm").write_bytes(b"P6\n224 224\n255\n" + pixels.tobytes())
    x = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    scores = run_model(model, {"x": np.float32(x).transpose(2, 0, 1)[None]})
    return f"class {scores.argmax()}, with the score {scores.max():.3f}"


def classify(folder, *before, **variables):
    command = [*before, "./program", "net", "net.weights", "picture.ppm"]
    done = subprocess.run(command, cwd=folder, env={**os.environ, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_example_is_short_and_compiles(exported, program):
    assert len(EXAMPLE.read_text().splitlines()) < 30
    subprocess.run([program("cc"), "-std=c99", *STRICT, "-fsyntax-only", "-I", exported, EXAMPLE], check=True)


def test_the_example_is_clean_under_address_sanitizer(tmp_path, full, intel, program):
    if not full:
        pytest.skip("it runs with --full")
    answer = classified(tmp_path)
    build(tmp_path, program("cc"), "-std=c99", "-fsanitize=address,undefined", source=EXAMPLE)

    # Intel's runtime never frees its copies of arguments' names.
    (tmp_path / "leaks.txt").write_text("leak:initializeAllKernelArgsInfoFromIRData\n")
    assert classify(tmp_path, **embedded_driver_variables(), LSAN_OPTIONS="suppressions=leaks.txt").startswith(answer)


def test_the_example_runs_on_an_emulated_arm_board(tmp_path, full, unpacked, program):
    if not full:
        pytest.skip("it runs with --full")
    root = unpacked("arm64")
    answer = classified(tmp_path)

    # The board has no loader, so the program links to its one driver.
    (tmp_path / "CL").symlink_to("/usr/include/CL")
    (tmp_path / "libOpenCL.so").symlink_to(unpacked("arm64/usr/lib/oclgrind/liboclgrind-rt.so"))
    linking = ["-L.", "-Wl,--allow-shlib-undefined,-rpath,/usr/lib/oclgrind:$ORIGIN"]
    build(tmp_path, program("aarch64-linux-gnu-gcc"), "-std=c99", *linking, source=EXAMPLE)

    headers = next(root.glob("usr/lib/*/oclgrind/*/*.pch")).parent
    emulator = program("qemu-aarch64-static"), "-L", root
    assert classify(tmp_path, *emulator, OCLGRIND_PCH_DIR=str(headers)) == f"{answer}, on Oclgrind Simulator\n"


def test_a_models_products_take_their_configs_from_a_range(tmp_path, intel, program, full):
    if not full:
        pytest.skip("it runs with --full")
    model = model_of([node("MatMul", "x w", "y")], {"x": ("rows", 24)}, {"w": values(24, 40)})
    onnx.save(model, tmp_path / "net.onnx")
    cli("run", "net.onnx", "--whole", "--shape", "x=1..40x24", "--trials", "3", "--device", str(intel), cwd=tmp_path)

    said = export(tmp_path, model, "--dim", "rows=7", "--dim", "rows=33")
    assert "borrowed or default" not in said
    assert "#define TUNED_RANGE_COUNT 1" in (tmp_path / "tuned_tables.h").read_text()
    build(tmp_path, program("cc"), "-std=c99", "-O2")
    for rows in (7, 33):
        x = values(rows, 24)
        assert run(tmp_path, f"net rows={rows}", x).splitlines()[0] == ""
        assert_agrees(tmp_path, model, {"x": x})
