"""Images of each kind and channel order, and images that lie over buffers."""

import dataclasses
import subprocess

import numpy as np
import pytest

import tuner
from tests.helpers import PAPER_GPU, cli, placement, table_path
from tuner import Buffer, Derived, Image, InOut, InputError, Out, Range, Scalar, Scratch, Step, View
from tuner.core import buffers_misfit

SHAPES = {"1d": (6,), "1d_array": (3, 6), "2d_array": (2, 3, 6), "3d": (2, 3, 6), "buffer": (6,)}
FAULT = Scalar("FAULT", np.int32)
# Each pixel is mirrored along the width, and has its other coordinates added, so that no two axes can be mistaken.
MIRROR = """#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable
#define AT_1(x) (x)
#define AT_2(x) (int2)(x, get_global_id(1))
#define AT_3(x) (int4)(x, get_global_id(1), get_global_id(2), 0)
#define MIRROR(name, TYPE, AT)                                                                  \\
  kernel void name(write_only TYPE y, read_only TYPE x, int fault) {                            \\
    const int i = get_global_id(0);                                                             \\
    const float place = 10 * get_global_id(1) + 100 * get_global_id(2);                         \\
    if (!fault || i != 4) write_imagef(y, AT(i), read_imagef(x, AT(5 - i)) + place);            \\
  }
MIRROR(of_1d, image1d_t, AT_1)
MIRROR(of_1d_array, image1d_array_t, AT_2)
MIRROR(of_2d_array, image2d_array_t, AT_3)
MIRROR(of_3d, image3d_t, AT_3)
MIRROR(of_buffer, image1d_buffer_t, AT_1)
"""
X = np.random.default_rng(0).uniform(1, 2, 512).astype(np.float32)


@pytest.fixture
def tune(tmp_path, intel):
    usual = {"space": {}, "dir": tmp_path, "device": str(intel), "sampler": "exhaustive"}
    return lambda *given, **more: tuner.tune_kernel(*given, **{**usual, **more})


def mirroring(*kinds):
    """Return a call with a step for each kind."""
    steps, expected = [], []
    for kind in kinds:
        shape = SHAPES[kind]
        pixels = X[: 4 * np.prod(shape)].reshape(*shape, 4)
        place = sum(index * 10**axis for axis, index in enumerate(np.indices(shape)[::-1]) if axis)
        expected.append(pixels[..., ::-1, :] + np.float32(place)[..., None])
        args = [Image(Out(pixels), kind=kind), Image(pixels, kind=kind), FAULT]
        steps.append(Step(f"of_{kind}", args, shape[::-1]))
    return {"source": MIRROR, "steps": steps, "expected": expected, "name": "mirror"}


def statuses(result):
    return list(result.trials.sort_values("FAULT").status)


@pytest.mark.full_only(how=["intel", "pocl", "pocl by agent"])
@pytest.mark.parametrize("how", ["intel", "pocl", "intel by agent", "pocl by agent"])
def test_every_kind_is_read_and_written(tune, request, how):
    where = placement(request, how)
    assert statuses(tune(**mirroring(*SHAPES), space={"FAULT": [0, 1]}, **where)) == ["ok", "wrong"]


@pytest.mark.full_only
@pytest.mark.parametrize("kind", SHAPES)
def test_a_pixel_that_is_not_written_keeps_its_poison(tune, cpu_device, kind):
    trials = tune(**mirroring(kind), space={"FAULT": [1]}, device=str(cpu_device)).trials
    assert list(trials.status) == ["wrong"] and "4, 0] is nan" in trials.evidence[0]


@pytest.mark.full_only
def test_every_kind_is_simulated(tune, oclgrind):
    entry = tune(**mirroring(*SHAPES), space={"FAULT": [0]}, sanitize=True).table.entries[0]
    assert entry["sanitized"] == "all work-groups"


def test_every_kind_is_verified_and_run_from_c(tune, tmp_path, pocl, program):
    call = mirroring(*SHAPES)
    tune(**call, space={"FAULT": [0]}, device=str(pocl))
    assert " ok " in cli("verify", table_path(tmp_path), cwd=tmp_path).stdout
    cli("export", "c", "--runner", "-o", ".", cwd=tmp_path)

    # Each step has an output and an input, in that order. Every image is also bound to itself, which must suit.
    (tmp_path / "main.c").write_text("""#include "tuned_runner.h"
        int main(void) {
          static float x[512], y[512];
          tuned_session s;
          tuned_layer l;
          if (fread(x, 4, 512, stdin) != 512 || tuned_open(&s, NULL) || tuned_load(&s, "mirror", &l)) return 1;
          const tuned_buffer *b = l.entry->buffers;
          for (int i = 1; i < 10; i += 2)
            if (tuned_bind(&l, b[i].name, tuned_memory(&l, b[i].name)) || tuned_write(&l, b[i].name, x, b[i].bytes))
              return puts(s.error), 1;
          if (tuned_run(&l)) return puts(s.error), 1;
          for (int i = 0; i < 10; i += 2)
            if (tuned_read(&l, b[i].name, y, b[i].bytes) || !fwrite(y, b[i].bytes, 1, stdout)) return 1;
          return !tuned_bind(&l, b[5].name, tuned_memory(&l, b[7].name)) || !strstr(s.error, "kind of image");
        }""")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror"]
    subprocess.run([program("cc"), *flags, "main.c", "-lOpenCL"], cwd=tmp_path, check=True)
    written = subprocess.run([tmp_path / "a.out"], input=X.tobytes(), capture_output=True, check=True).stdout
    assert written == b"".join(each.tobytes() for each in call["expected"])


THROUGH = """kernel void fill(global float *t, const global float *x, int fault) {
  t[get_global_id(0) + (fault == 2)] = 2 * x[get_global_id(0)];
}
kernel void sum(global float *y, read_only image1d_buffer_t t) {
  y[get_global_id(0)] = dot(read_imagef(t, (int)get_global_id(0)), (float4)1);
}"""


def through_an_image(offset, written=256):
    """Return a call whose first step writes a part of a buffer, which its second reads as an image."""
    between = Scratch(X)
    steps = [
        Step("fill", [View(between, offset, 256), X, FAULT], written),
        Step("sum", [Out(X[:64]), Image(View(between, offset, [64, 4]), kind="buffer")], 64),
    ]
    expected = [2 * X[:256].reshape(64, 4).sum(axis=1, dtype=np.float64)]
    return {"source": THROUGH, "steps": steps, "expected": expected, "space": {"FAULT": [0, 2]}}


@pytest.mark.full_only
def test_an_image_lies_over_a_part_of_what_another_argument_writes(tune, oclgrind):
    assert statuses(tune(**through_an_image(1024, written=255))) == ["wrong", "wrong"]
    result = tune(**through_an_image(1024), sanitize=True)
    assert statuses(result) == ["ok", "out_of_bounds"] and result.best.config == {"FAULT": 0}


def test_on_pocl_an_image_lies_only_over_the_start_of_a_buffer(tune, pocl):
    assert statuses(tune(**through_an_image(0), device=str(pocl))) == ["ok", "out_of_bounds"]
    with pytest.raises(InputError, match=r"the image steps\[1\].args\[1\] lies over a sub-buffer"):
        tune(**through_an_image(1024), device=str(pocl))


@pytest.mark.full_only(kind=["1d"])
@pytest.mark.parametrize("kind", ["1d", "buffer"])
def test_normalized_pixels_may_be_rounded_either_way_only_at_a_tie(tune, kind):
    source = f"""kernel void k(write_only image1d{"_buffer" * (kind == "buffer")}_t y, global float *x, int fault) {{
      const int i = get_global_id(0);
      write_imagef(y, i, (float4)((x[i] + (fault && i == 3)) / 255));
    }}"""
    levels = np.arange(64, dtype=np.float32) + np.where(np.arange(64) % 8, 0, 0.5).astype(np.float32)
    answer = np.ceil(levels).astype(np.uint8)
    args = [Out(Image(answer, normalized=True, kind=kind)), levels, FAULT]
    result = tune(source, "k", args, expected=[answer], global_size=64, space={"FAULT": [0, 1]})
    assert statuses(result) == ["ok", "wrong"]


@pytest.mark.full_only(cpu_device=["pocl"])
def test_a_channel_order_decides_what_the_kernel_reads(cpu_device):
    source = "kernel void k(global float4 *y, read_only image2d_t x) { *y = 255 * read_imagef(x, (int2)0); }"
    pixel = Image(np.uint8([[[1, 2, 3, 4]]]), normalized=True, channel_order="BGRA")
    (found,) = tuner.run_kernel(source, "k", [Out(X[:4]), pixel], global_size=1, device=str(cpu_device))
    assert list(np.rint(found)) == [3, 2, 1, 4]


@pytest.mark.full_only
def test_an_image_that_is_read_and_written_starts_anew_at_each_launch(tune):
    source = """kernel void k(read_write image1d_t y, int fault) {
      const int i = get_global_id(0);
      write_imagef(y, i, read_imagef(y, i) * (2 + fault));
    }"""
    call = {"expected": [2 * X], "global_size": X.size, "options": "-cl-std=CL2.0", "space": {"FAULT": [0, 1]}}
    assert statuses(tune(source, "k", [Image(InOut(X), kind="1d"), FAULT], **call)) == ["ok", "wrong"]


@pytest.mark.full_only
def test_images_follow_a_range_in_python_and_in_c(tune, tmp_path, pocl, program):
    source = """kernel void k(write_only image1d_t y, read_only image1d_buffer_t x) {
      const int i = get_global_id(0);
      write_imagef(y, i, read_imagef(x, i) * get_global_size(0));
    }"""
    args = [
        Image(Out(shape=["N"], dtype=np.float32), kind="1d"),
        Derived(lambda c: Image(X[: c["N"]], kind="buffer"), shape=["N"]),
    ]
    call = {"expected": lambda c: [c["N"] * X[: c["N"]]], "constants": {"N": Range(1, 40)}, "global_size": "N"}
    assert tune(source, "k", args, **call, device=str(pocl)).table.lookup("k", N=7).how == "range"

    cli("export", "c", "--runner", "-o", ".", cwd=tmp_path)
    (tmp_path / "main.c").write_text("""#include "tuned_runner.h"
        static int run(tuned_layer *l, int n) {
          float x[40] = {0}, y[40];
          x[n - 1] = 2;
          return tuned_write(l, "args[1]", x, 4 * n) || tuned_run(l) || tuned_read(l, "args[0]", y, 4 * n) ||
                 printf("%g ", y[n - 1]) < 0;
        }
        int main(void) {
          tuned_session s;
          tuned_layer l;
          if (tuned_open(&s, NULL) || tuned_load(&s, "k N=7", &l) || run(&l, 7) || tuned_resize(&l, "k N=33") ||
              run(&l, 33)) puts(s.error);
        }""")
    subprocess.run([program("cc"), "-std=c99", "-Wall", "-Werror", "main.c", "-lOpenCL"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], capture_output=True, text=True).stdout == "14 66 "


@pytest.mark.parametrize(
    ("kind", "largest", "message"),
    [
        ("1d", (9,), "9 pixels"),
        ("2d", (8, 9), "9 × 8 pixels"),
        ("3d", (5, 6, 7), "7 × 6 × 5 pixels"),
        ("1d_array", (3, 9), "3 layers of 9 pixels"),
        ("2d_array", (3, 8, 9), "3 layers of 9 × 8 pixels"),
    ],
)
def test_each_axis_is_held_to_its_own_limit(kind, largest, message):
    limits = {"max_image_sizes": (9, 8), "max_3d_image_sizes": (7, 6, 5), "max_image_layers": 3}
    device = dataclasses.replace(PAPER_GPU, image_formats=("float32x1",), **limits)

    def objection(shape):
        return buffers_misfit([Buffer("x", "input", shape, image=True, image_kind=kind)], device)

    assert objection(largest) is None
    for step in np.eye(len(largest), dtype=int):
        assert objection(largest + step) == f"the image x is past the device's {message}"


SHARED = Out(X)


@pytest.mark.parametrize(
    ("output", "image", "message"),
    [
        (None, Image(X, kind="4d"), "unknown kind of image '4d'"),
        (None, Image(X, kind="3d"), r'"3d" has the shape \(D, H, W\) or'),
        (None, Image(X[:6].reshape(2, 3), kind="buffer"), "Add a fourth channel"),
        (None, Image(X, kind="1d", channel_order="GBR"), "unknown channel order"),
        (None, Image(X, kind="1d", channel_order="BGRA"), r"BGRA has 4 channels"),
        (None, Image(X.reshape(-1, 4), kind="buffer", channel_order="ARGB"), "float32x4 ARGB, which .* does not have"),
        (None, Image(X, kind="buffer"), r'of the kind "buffer": give tuner.Image\(array, kind="1d"\)'),
        (None, X, r'so give tuner.Image\(array, kind="1d"\)'),
        (None, Image(View(X), kind="1d"), 'only an image with kind="buffer" can lie over a View'),
        (None, Image([1.0], kind="1d"), "Image takes a numpy array"),
        (Out(Image(Out(X), kind="1d")), Image(X, kind="1d"), "in Out, Image takes a numpy array"),
        (Image(SHARED, kind="1d"), SHARED, "not one form of buffer or image"),
        (View(SHARED), Image(SHARED, kind="1d"), "not one form of buffer or image"),
    ],
)
def test_a_mistaken_image_is_named(tune, output, image, message):
    args = [output or Image(Out(X), kind="1d"), image, np.int32(0)]
    with pytest.raises(InputError, match=message):
        tune(MIRROR, "of_1d", args, expected=[X], global_size=6)
