"""The C runner's checks, and how the headers tell devices, drivers and problems apart."""

import copy
import json
import subprocess

import numpy as np
import onnx
import pytest

import tuner
from tests.formats.c_programs import STRICT, export
from tests.helpers import PAPER_GPU, cli, problem_of, table_path
from tests.onnx_helpers import model_of
from tuner import Image, Out
from tuner.core import first_default
from tuner.lookup import identity_of
from tuner.store.tables import write_table
from tuner.tuning.stored.export_plans import gather_entries

SOURCE = """
kernel void twice(global float *y, const global float *x) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }
kernel void pixel(global float4 *y, read_only image2d_t x) { y[0] = read_imagef(x, (int2)(0, 0)); }
"""
X = np.arange(1, 65, dtype=np.float32)
GEMM = {"op": "gemm", "m": 8, "n": 8, "k": 8}


def quoted(text):
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode()) + '"'


@pytest.fixture
def run_c(tmp_path, program):
    """Compiles the body of a main function against the headers in tmp_path, and returns the lines that it prints."""

    def run(body, header="tuned_tables.h", before=""):
        text = f'#include <stdio.h>\n{before}\n#include "{header}"\nint main(void) {{\n{body}\nreturn 0;\n}}\n'
        (tmp_path / "main.c").write_text(text)
        libraries = ["-lOpenCL"] * ("runner" in header)
        subprocess.run([program("cc"), "-std=c99", *STRICT, "main.c", *libraries], cwd=tmp_path, check=True)
        done = subprocess.run([tmp_path / "a.out"], check=True, capture_output=True, cwd=tmp_path)
        return done.stdout.decode().splitlines()

    return run


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, pocl):
    """A folder with two kernels of a user's, one of which reads an image."""
    where = {"space": {}, "device": str(pocl), "dir": (folder := tmp_path_factory.mktemp("tuned"))}
    tuner.tune_kernel(SOURCE, "twice", [Out(X), X], expected=[2 * X], global_size=64, **where)
    tuner.tune_kernel(
        SOURCE, "pixel", [Out(X[:4]), Image(X.reshape(4, 4, 4))], expected=[X[:4]], global_size=1, **where
    )
    return folder


def gathered(folder, tables):
    return gather_entries(tables, folder, [], lambda note: None)


def paper_entry(values, **more):
    problem = problem_of(values)
    default = first_default(problem.kernels(PAPER_GPU).values())
    about = {"kernel": default.kernel, "config": default.config, "median_ns": 1, "operation": problem.description}
    return {"problem": problem.as_dict(), "cache": "warm", **about, **more}


def check_calls(run_c, setup, cases):
    """Make each call in turn, and compare its error with the case's, which is "ok" for none."""
    start = """
        tuned_session s;
        tuned_layer l;
        float x[64] = {3}, y[64] = {0};
        const char *X = "args[1]", *Y = "args[0]";
        if (tuned_open(&s, NULL)) return 1;
    """
    calls = "".join(f'*s.error = 0, puts(({call}) ? s.error : "ok");\n' for call, _ in cases)
    lines = run_c(f"{start}{setup}{calls}tuned_unload(&l), tuned_close(&s);", "tuned_runner.h")
    assert list(zip((call for call, _ in cases), lines, strict=True)) == cases


def test_a_failed_write_or_run_leaves_nothing_to_read_and_null_is_an_error(tmp_path, tuned, run_c):
    export(tmp_path, gathered(tuned, [table_path(tuned)]))
    unset, uncomputed = "the last write or bind failed for args[1]", "no run has computed args[0]"
    cases = [
        ("tuned_load(&s, NULL, &l)", "the problem is NULL"),
        ("tuned_write(&l, X, x, sizeof x)", "the layer is not loaded"),
        ('tuned_load(&s, "twice", NULL)', "the layer is NULL"),
        ('tuned_load(NULL, "twice", &l) && tuned_run(&l) && tuned_read(&l, Y, y, sizeof y)', ""),
        ("tuned_open(NULL, NULL) && tuned_attach(NULL, s.queue, NULL) && tuned_run(NULL) && tuned_prepare(NULL)", ""),
        ("tuned_write(NULL, X, x, 4) && tuned_bind(NULL, X, NULL) && !tuned_memory(NULL, X)", ""),
        ("tuned_unload(NULL), tuned_close(NULL), tuned_find(0, 0, 0) || tuned_find_node(0, 0, 0)", "ok"),
        ('tuned_find_for(NULL, "twice") || tuned_find_for(&s.identity, NULL)', "ok"),
        ('tuned_load(&s, "twice", &l) || l.is_other_driver || *l.warning || !l.entry->is_measured', "ok"),
        ("tuned_write(&l, NULL, x, sizeof x)", "the buffer's name is NULL"),
        ("tuned_read(&l, Y, y, sizeof y)", uncomputed),
        ("tuned_read(&l, X, y, sizeof y)", "nothing has been written to args[1]"),
        ("tuned_run(&l)", "nothing has been written to args[1]"),
        ("tuned_write(&l, X, NULL, sizeof x)", "the data is NULL for args[1]"),
        ("tuned_run(&l)", unset),
        ("tuned_write(&l, X, x, sizeof x) || tuned_read(&l, Y, y, sizeof y)", uncomputed),
        ("tuned_run(&l) || tuned_read(&l, Y, y, sizeof y) || y[0] != 6", "ok"),
        ("tuned_read(&l, Y, NULL, sizeof y)", "the data is NULL for args[0]"),
        ("tuned_write(&l, X, x, 4)", "the size is not that of args[1]"),
        ("tuned_run(&l)", unset),
        ("tuned_read(&l, Y, y, sizeof y)", uncomputed),
        ("tuned_write(&l, X, y, sizeof y) || tuned_run(&l) || tuned_read(&l, Y, y, sizeof y) || y[0] != 12", "ok"),
        ("tuned_bind(&l, X, NULL)", "the memory is NULL for args[1]"),
        ("tuned_run(&l)", unset),
        ("tuned_close(&s), tuned_run(&l)", "the session is not open"),
    ]
    check_calls(run_c, "", cases)


def test_bound_memory_must_suit_its_buffer(tmp_path, tuned, run_c):
    export(tmp_path, gathered(tuned, [table_path(tuned)]))
    setup = """
        #define BUFFER(flags, bytes) clCreateBuffer(s.context, flags, bytes, NULL, NULL)
        #define PART(at) clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){at, 256}, NULL)
        #define HOST(at) clCreateBuffer(s.context, CL_MEM_USE_HOST_PTR, 256, host + at, NULL)
        #define IMAGE(type, width) clCreateImage(s.context, 0, &(cl_image_format){CL_RGBA, type}, &(cl_image_desc){ \\
            .image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = width, .image_height = 4}, NULL, NULL)
        static float host[256];
        cl_context other = clCreateContext(NULL, 1, &s.device, NULL, NULL, NULL);
        cl_mem a = BUFFER(0, 256), b = BUFFER(0, 256), whole = BUFFER(0, 8192);
        if (tuned_load(&s, "twice", &l)) return 1;
    """
    overlap, other_image = "the memory of args[0] overlaps that of args[1]", "the image's format or size is not that of"
    cases = [
        ("tuned_bind(&l, X, BUFFER(0, 252))", "the memory is too small for args[1]"),
        ("tuned_bind(&l, X, IMAGE(CL_FLOAT, 4))", "the memory must be a plain buffer for args[1]"),
        ("tuned_bind(&l, X, clCreateBuffer(other, 0, 256, 0, 0))", "the memory is of another context for args[1]"),
        ("tuned_bind(&l, X, BUFFER(CL_MEM_WRITE_ONLY, 256))", "the memory is write-only, and the layer reads args[1]"),
        ("tuned_bind(&l, Y, BUFFER(CL_MEM_READ_ONLY, 256))", "the memory is read-only, and the layer writes args[0]"),
        ("tuned_bind(&l, X, BUFFER(CL_MEM_READ_ONLY, 256)) || tuned_bind(&l, Y, BUFFER(CL_MEM_WRITE_ONLY, 512))", "ok"),
        ("tuned_bind(&l, X, HOST(0)) || tuned_bind(&l, Y, HOST(32))", overlap),
        ("tuned_bind(&l, Y, HOST(64))", "ok"),
        ("tuned_bind(&l, X, PART(0)) || tuned_bind(&l, Y, whole)", overlap),
        ("tuned_bind(&l, Y, PART(0))", overlap),
        ("tuned_bind(&l, Y, PART(4096))", "ok"),
        ("tuned_bind(&l, X, a) || tuned_bind(&l, Y, a)", overlap),
        ("tuned_bind(&l, Y, b) || tuned_write(&l, X, x, sizeof x) || tuned_run(&l)", "ok"),
        # An input and an output may change places, but not half-way.
        ("tuned_bind(&l, X, b) || tuned_bind(&l, Y, a) || tuned_read(&l, Y, y, 256)", "no run has computed args[0]"),
        ("tuned_run(&l) || tuned_read(&l, Y, y, sizeof y) || y[0] != 12", "ok"),
        ("tuned_bind(&l, X, a) || tuned_run(&l)", overlap),
        ('tuned_unload(&l), tuned_load(&s, "pixel", &l)', "ok"),
        ("tuned_bind(&l, X, a)", "the memory must be a 2D image for args[1]"),
        ("tuned_bind(&l, X, IMAGE(CL_SIGNED_INT32, 4))", f"{other_image} args[1]"),
        ("tuned_bind(&l, X, IMAGE(CL_FLOAT, 8))", f"{other_image} args[1]"),
        ("tuned_bind(&l, X, IMAGE(CL_FLOAT, 4)) || tuned_write(&l, X, x, sizeof x) || tuned_run(&l)", "ok"),
        ("tuned_read(&l, Y, y, 16) || y[0] != 3", "ok"),
    ]
    check_calls(run_c, setup, cases)


# The real device, which answers some questions as `pose` says.
DISGUISE = """
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <string.h>
static struct pose { const char *platform, *platform_version, *name, *version, *driver, *board; cl_uint units; } pose;
static cl_int say(const char *text, void *to, size_t *bytes) {
  if (to) strcpy((char *)to, text);
  if (bytes) *bytes = strlen(text) + 1;
  return 0;
}
static cl_int device_info(cl_device_id device, cl_device_info what, size_t size, void *to, size_t *bytes) {
  if (what == CL_DEVICE_MAX_COMPUTE_UNITS) return *(cl_uint *)to = pose.units, 0;
  if (what == CL_DEVICE_EXTENSIONS) return say(*pose.board ? "cl_amd_device_attribute_query" : "", to, bytes);
  const char *text = what == CL_DEVICE_NAME ? pose.name : what == CL_DEVICE_VERSION ? pose.version
                   : what == CL_DRIVER_VERSION ? pose.driver : what == 0x4038 ? pose.board : NULL;
  return text ? say(text, to, bytes) : clGetDeviceInfo(device, what, size, to, bytes);
}
#define clGetDeviceInfo device_info
#define clGetPlatformInfo(id, what, size, to, bytes) \\
  say(what == CL_PLATFORM_NAME ? pose.platform : pose.platform_version, to, bytes)
"""


def test_an_8_bit_bias_that_can_overflow_is_refused(tmp_path, pocl, run_c):
    problem = {"op": "qgemm", "m": 1, "n": 2, "k": 2, "bias": True, "out_dtype": "float32"}
    tuner.tune([problem], trials=1, device=str(pocl), dir=tmp_path)
    export(tmp_path, gathered(tmp_path, [table_path(tmp_path)]))
    most = 2**31 - 1 - 2 * 255**2
    setup = f"""
        #define PUT(name, value) tuned_write(&l, name, &value, sizeof value)
        signed char a[] = {{127, 127}}, b[] = {{127, 127, 127, 127}}, a_zero = -128, b_zero[] = {{-128, -128}};
        float ones[] = {{1, 1}};
        cl_int fits[] = {{{most}, -{most}}}, high[] = {{0, {most + 1}}}, low[] = {{-{most + 1}, 0}};
        cl_mem hidden = clCreateBuffer(s.context, CL_MEM_HOST_NO_ACCESS | CL_MEM_COPY_HOST_PTR, 8, fits, NULL);
        (void)x, (void)X, (void)Y;
        if (tuned_load(&s, "qgemm m=1 n=2 k=2 bias=true dtype=int8 out_dtype=float32", &l) || PUT("a", a) ||
            PUT("b", b) || PUT("a_zero", a_zero) || PUT("b_zero", b_zero) || PUT("a_scale", ones[0]) ||
            PUT("b_scale", ones))
          return puts(s.error), 0;
    """
    too_high = f"bias[1] is {most + 1}, and a magnitude over {most} can overflow int32"
    too_low = f"bias[0] is {-most - 1}, and a magnitude over {most} can overflow int32"
    cases = [
        ("tuned_run(&l)", "nothing has been written to bias"),
        ('PUT("bias", high) || tuned_run(&l)', too_high),
        ('PUT("bias", fits) || tuned_run(&l) || tuned_read(&l, "c", y, 8) || y[0] != 2147483648.0f', "ok"),
        ('PUT("bias", low) || tuned_run(&l)', too_low),
        ("tuned_run(&l)", too_low),
        ('tuned_bind(&l, "bias", hidden) || tuned_run(&l)', "ok"),
        ("clEnqueueFillBuffer(s.queue, hidden, high, 8, 0, 8, 0, NULL, NULL) || tuned_prepare(&l)", too_high),
    ]
    check_calls(run_c, setup, cases)


def adreno(number):
    return "QUALCOMM", "OpenCL 3.0", "QUALCOMM Adreno(TM)", f"OpenCL 3.0 Adreno(TM) {number}", "Compiler E031", "", 4


def radeon(board, units):
    return "AMD", "OpenCL 2.1 AMD-APP (3614.0)", "gfx1100", "OpenCL 2.0 ", "3614.0 (HSA1.1,LC)", board, units


def mali(release, units=7):
    return "ARM", "OpenCL 3.0", "Mali-G710 r0p0", f"OpenCL 3.0 v1.{release}", "3.0", "", units


def apple(built):
    return "Apple", f"OpenCL 1.2 ({built})", "Apple M2 Pro", "OpenCL 1.2 ", "1.2 1.0", "", 16


def mesa(name):
    return "rusticl", "OpenCL 3.0 ", name, "OpenCL 3.0 ", "23.1", "", 60


def identity(pose):
    platform, platform_version, name, version, driver, board, units = pose
    return identity_of(platform, name, driver, units, (platform_version, version), board)


def test_the_runner_tells_models_and_drivers_apart(tmp_path, tuned, run_c):
    known = [
        *(adreno(740), adreno(750), radeon("RX 7900 XTX", 48), radeon("RX 7900 XT", 42), radeon("W7900", 48)),
        *(mali("r38p1-01eac0"), mali("r44p0-01eac0"), apple("Apr 13 2024 11:09:46")),
        *(mesa("AMD Radeon RX 6800 (navi21, LLVM 15.0.6, DRM 3.49, 6.1.0)"), mesa("llvmpipe (LLVM 15.0.6, 256 bits)")),
        mesa("Radeon Vega (LLVM 15.0.6, DRM 3.49)"),
        *(older := [mali("g13p0-01eac0", 12), mali("g13p0-01eac0", 16)]),
    ]
    updated = {
        mali("r47p0-01eac0"): 6,
        mali("g24p0-01eac0", 12): 11,
        apple("Nov 2 2025 08:00:00"): 7,
        mesa("AMD Radeon RX 6800 (navi21, ACO, DRM 3.57, 6.8.0-31-generic)"): 8,
        mesa("llvmpipe (LLVM 19.1.7, 256 bits)"): 9,
        mesa("Radeon Vega (LLVM 19.1.7, DRM 3.57)"): 10,
    }
    strangers = [adreno(830), radeon("RX 7900 XT", 48), mali("r38p1-01eac0", 10), mesa("llvmpipe (LLVM 15, 128 bits)")]

    original, tables = json.loads(table_path(tuned).read_text()), []
    for number, each in enumerate(map(identity, known)):
        document = copy.deepcopy(original)
        document["device"] |= each._asdict()
        if known[number] in older:
            del document["device"]["model"]
        document["entries"] = [{**entry, "driver": each.driver, "median_ns": number} for entry in document["entries"]]
        tables.append(tmp_path / f"{number}.json")
        tables[-1].write_text(json.dumps(document))
    export(tmp_path, gathered(tuned, tables))

    poses = ", ".join(f"{{{json.dumps(pose)[1:-1]}}}" for pose in [*known, *updated, *strangers])
    body = f"""
        const struct pose poses[] = {{{poses}}};
        const float x[64] = {{0}};
        for (size_t i = 0; i < sizeof poses / sizeof *poses; i++) {{
          tuned_session s;
          tuned_layer l;
          pose = poses[i];
          if (tuned_open(&s, NULL)) {{ puts("none"); continue; }}
          if (tuned_load(&s, "twice", &l) || tuned_write(&l, "args[1]", x, sizeof x) || tuned_run(&l)) return 1;
          printf("%g %d ", l.entry->median_ns, !strcmp(l.entry->driver, s.driver));
          printf("%d %s\\n", l.is_other_driver, l.warning);
          tuned_unload(&l), tuned_close(&s);
        }}
        printf("%d %g %d\\n", !tuned_find(NULL, "QUALCOMM Adreno(TM)", "twice"),
               tuned_find(NULL, "QUALCOMM Adreno(TM) 750", "twice")->median_ns,
               tuned_is_same_driver("3.0", "3.0 (r38p1)") && !tuned_is_same_driver("3.0", "3.01"));
    """
    warning = "it was tuned on driver {}, and this is {}; `tuner verify` checks and times it again"
    assert run_c(body, "tuned_runner.h", DISGUISE) == [
        *(f"{number} 1 0 " for number in range(len(known))),
        *(f"{n} 1 1 {warning.format(identity(known[n]).driver, identity(now).driver)}" for now, n in updated.items()),
        *["none"] * len(strangers),
        "1 1 1",
    ]


def test_a_runner_refuses_the_tables_of_another_release(tmp_path, tuned, program):
    export(tmp_path, gathered(tuned, [table_path(tuned)]))
    tables = tmp_path / "tuned_tables.h"
    tables.write_text(tables.read_text().replace("#define TUNED_STRUCT_VERSION", "#define UNKNOWN"))
    done = subprocess.run([program("cc"), "-E", "-x", "c", "tuned_runner.h"], cwd=tmp_path, capture_output=True)
    assert done.returncode and b"are of different releases" in done.stderr


def test_an_entry_of_another_source_says_that_it_is_not_measured(tmp_path, run_c):
    write_table(path := tmp_path / "table.json", PAPER_GPU, [paper_entry(GEMM, source_hash="old")])
    export(tmp_path, gathered(tmp_path, [path]))
    body = 'printf("%d %g %d", tuned_entries->is_measured, tuned_entries->median_ns, TUNED_MISSING_COUNT);'
    assert run_c(body) == ["0 0 0"]


def found_sizes(run_c, questions):
    """Return the first buffer's bytes for the entry that each question finds, or 0."""
    calls = (f'e = tuned_find(0, 0, {quoted(q)}), printf("%zu\\n", e ? e->buffers[0].bytes : 0);' for q in questions)
    return list(map(int, run_c("const tuned_entry *e;" + "\n".join(calls))))


def test_calls_are_told_apart_by_their_constants_and_found_by_their_printed_names(tmp_path, pocl, run_c):
    def tune(name, count, **more):
        where = {"space": {}, "device": str(pocl), "dir": tmp_path, "name": name, "global_size": count}
        result = tuner.tune_kernel(
            SOURCE, "twice", [Out(X[:count]), X[:count]], expected=[2 * X[:count]], **where, **more
        )
        return repr(result)

    tune("constants", 8, constants={"N": 8, "K": 1})
    tune("constants", 4, constants={"N": 4, "K": 1})
    tune("constants", 2, constants={"M": 2})
    tune("arguments", 4)
    tune("arguments", 8)
    odd = {"layout": "by rows", "dtype": "float32", "fast": True, "safe": False, "note": "a b=c", "shape": [2, 3]}
    label = "my op by rows float32 fast safe=False note=a b=c shape=2×3"
    assert f"{label}:" in tune("my op", 16, problem=odd)

    cli("export", "c", "-o", ".", cwd=tmp_path)
    sizes = {"constants": 0, "constants K=1": 0, "constants N=8 K=1": 32, "constants K=1 N=4": 16, "constants M=2": 8}
    sizes |= {"arguments": 32, label: 64, label.replace("×", "x"): 64, label.replace(" fast", ""): 0}
    assert found_sizes(run_c, sizes) == list(sizes.values())
    for words in ([label], label.split(" "), [label.replace("×", "x")]):
        match = json.loads(cli("lookup", table_path(tmp_path), *words, "--exact", "--json").stdout)
        assert match["entry"]["problem"] == {"op": "my op", **odd}


def test_a_layers_printed_name_finds_its_entry(tmp_path, run_c):
    layer = {"op": "conv2d", "height": 8, "width": 6, "channels": 4, "out_channels": 8, "filter": 3}
    problems = [
        {**layer, "pad": 1, "bias": True, "activation": "relu", "layout": "nchw"},
        {**layer, "pad": [0, 0, 1, 1], "batch": 2, "stride": [1, 2], "dtype": "half", "max_error": 0.05},
        {**layer, "activation": "clip(0.2 * x + 0.5, 0, 1)", "residual": True, "layout": "nchw"},
        {**layer, "op": "conv_transpose2d", "stride": 2, "layout": "nchw"},
        {**layer, "op": "qconv2d", "dtype": "uint8", "out_dtype": "float32"},
        {"op": "im2col", "height": 8, "width": 6, "channels": 4, "filter": [1, 3]},
        {**GEMM, "transpose_b": True, "activation": "tanh"},
    ]
    entries = [paper_entry(values, nodes=[str(number)]) for number, values in enumerate(problems)]
    entries.append({**entries[0], "objective": "min energy_j", "nodes": [str(len(problems))]})
    write_table(path := tmp_path / "table.json", PAPER_GPU, entries)
    labels = [problem_of(values).label for values in problems]
    assert labels[0] == "conv2d 1×8×6×4→8 filter=3×3 pad=1 bias relu nchw"
    labels.append(f"{labels[0]} (min energy_j)")
    asked = [(n, text) for n, label in enumerate(labels) for text in (label, f"{label} (3 layers)")]
    asked += [(n, label.replace("×", "x").replace("→", "->")) for n, label in enumerate(labels)]

    for number, text in asked:
        for words in ([text], text.split()):
            match = json.loads(cli("lookup", path, "--exact", "--json", *words).stdout)
            assert match["entry"]["nodes"] == [str(number)]
    other_size = labels[2].replace("1×8×6", "1×9×9")
    assert "nearest" in cli("lookup", path, other_size, "cache=warm").stdout
    assert "name=value" in cli("lookup", path, labels[0], "rellu", status=2).stderr
    assert "twice" in cli("lookup", path, labels[0], "height=9", status=2).stderr

    export(tmp_path, gathered(tmp_path, [path]))
    asked += [("none", other_size), ("none", labels[0].replace(" relu", "")), ("none", f"{labels[0]} (max energy_j)")]
    calls = "".join(f'e = tuned_find(0, 0, {quoted(text)}), puts(e ? e->nodes[0] : "none");\n' for _, text in asked)
    layouts = "".join(f'puts(tuned_find_node(0, 0, "{number}")->buffers[1].layout);' for number in range(7))
    assert run_c(f"const tuned_entry *e;{calls}{layouts}") == [
        *(str(number) for number, _ in asked),
        *("oihw", "ohwi", "oihw", "iohw", "ohwi", "", ""),
    ]


def test_a_header_says_which_layers_it_lacks(tmp_path, pocl, run_c):
    odd = 'small "*/'
    nodes = [onnx.helper.make_node("MatMul", ["a", "b"], ["c"], name="large")]
    nodes.append(onnx.helper.make_node("MatMul", ["c", "d"], ["y"], name=odd))
    onnx.save(model_of(nodes, {"a": (2, 8), "b": (8, 4), "d": (4, 1)}), tmp_path / "net.onnx")
    run = ["run", "net.onnx", "--trials", 1, "--device", pocl]

    cli(*run, "--top", 1, cwd=tmp_path)
    assert "lacks 1 of the 2 layers of net.onnx" in cli("export", "c", "--runner", "-o", ".", cwd=tmp_path).stderr
    body = """
        tuned_session s;
        tuned_layer l;
        printf("%d %s %s %s\\n", TUNED_MISSING_COUNT, tuned_missing->file, tuned_missing->shapes, tuned_missing->node);
        if (tuned_open(&s, NULL) || tuned_load(&s, tuned_missing->node, &l)) puts(s.error);
    """
    assert run_c(body, "tuned_runner.h") == [
        f"1 net.onnx a=2x8 b=8x4 d=4x1 {odd}",
        f"the header was made without the layer {odd}",
    ]

    cli(*run, "--only", "small*", cwd=tmp_path)
    assert cli("export", "c", "-o", ".", cwd=tmp_path).stderr == ""
