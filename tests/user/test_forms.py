"""Images, generated code, derived inputs, several launches, and the other forms of a call."""

import subprocess

import numpy as np
import pytest

import tuner
from tests.helpers import cli, exec_url, query, table_path
from tuner import Baseline, Derived, Image, ImageSampler, InOut, InputError, Out, Scratch, Step
from tuner.runtime.machine.drivers import _embedded_library

X = np.random.default_rng(0).uniform(1, 2, 64).astype(np.float32)
PIXELS = np.random.default_rng(0).uniform(1, 2, (5, 7, 4)).astype(np.float32)
SHIFT = """kernel void shift(read_only image2d_t x, sampler_t edges, write_only image2d_t y, global int *unused) {
  const int2 at = (int2)(get_global_id(0), get_global_id(1));
  if (at.x != SKIP && !unused) write_imagef(y, at, read_imagef(x, edges, at + (int2)(1, 0)));
}"""
DOUBLE = "kernel void k(global float *y, const global float *x) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }"


@pytest.fixture
def tune(tmp_path):
    return lambda *given, **more: tuner.tune_kernel(*given, **{"global_size": 64, "space": {}, "dir": tmp_path, **more})


def shifting(pixels=PIXELS, **more):
    shifted = np.concatenate([pixels[:, 1:], pixels[:, -1:]], axis=1)
    args = [Image(pixels), ImageSampler(address="clamp_to_edge"), Out(Image(pixels)), None]
    return {"source": SHIFT, "entry": "shift", "args": args, "expected": [shifted], "global_size": [7, 5], **more}


@pytest.mark.parametrize("how", ["floats", "halves through the agent", "one channel on pocl"])
def test_an_image_kernel_that_skips_a_column_is_wrong(tune, request, how):
    pixels = PIXELS.astype(np.float16) if "halves" in how else PIXELS[..., 0] if "one" in how else PIXELS
    where = {"device": str(request.getfixturevalue("pocl" if "pocl" in how else "intel"))}
    where |= {"at": exec_url(request.getfixturevalue("agent"), _embedded_library())} if "agent" in how else {}
    trials = tune(**shifting(pixels), space={"SKIP": [-1, 3]}, **where).trials
    assert list(trials.status) == ["ok", "wrong"]
    assert trials.evidence[1].startswith("args[2][0, 3") and "poisoned" in trials.evidence[1]


def test_an_image_entry_is_verified_sanitized_and_run_from_c(tune, tmp_path, pocl, oclgrind, program):
    tune(**shifting(), space={"SKIP": [-1]}, device=str(pocl), sanitize=True)
    assert " ok " in cli("verify", table_path(tmp_path), cwd=tmp_path).stdout
    assert "1 entry has images" in cli("export", "c", "--runner", "-o", ".", cwd=tmp_path).stderr
    (tmp_path / "main.c").write_text("""#include "tuned_runner.h"
        int main(void) {
          static float x[5][7][4], y[5][7][4];
          tuned_session s;
          tuned_layer l;
          x[4][6][1] = 3;
          if (tuned_open(&s, NULL) || tuned_load(&s, "shift", &l) || tuned_write(&l, "args[0]", x, sizeof x) ||
              tuned_run(&l) || tuned_read(&l, "args[2]", y, sizeof y)) return puts(s.error), 2;
          return !(TUNED_FORMAT_VERSION == 2 && y[4][5][1] == 3 && y[4][6][1] == 3 && y[4][4][1] == 0);
        }""")
    subprocess.run([program("cc"), "-std=c99", "-Wall", "-Werror", "main.c", "-lOpenCL"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)


@pytest.mark.parametrize(
    ("place", "argument", "message"),
    [
        (0, Image(PIXELS[..., :3]), "Add a fourth channel"),
        (0, Image(PIXELS.astype(float)), "up to 32 bits"),
        (0, Image(PIXELS, normalized=True), "can be normalized"),
        (0, Image(np.zeros((1, 1 << 20), np.float32)), "is past the device's"),
        (0, PIXELS, r"so give tuner.Image\(array\)"),
        (1, np.int32(0), "so give tuner.ImageSampler"),
        (3, Image(PIXELS), "takes no image or sampler"),
    ],
)
def test_a_mistaken_image_argument_is_named(tune, place, argument, message):
    call = shifting(space={"SKIP": [-1]})
    call["args"][place] = argument
    with pytest.raises(InputError, match=message):
        tune(**call)


def test_what_functions_make_enters_the_key_and_one_that_raises_loses_nothing(tune, tmp_path):
    def run(factor, fails_at=None):
        def generator(config):
            assert config["A"] != fails_at
            return f"#define A {config['A']}\n" + DOUBLE.replace("2 *", f"{factor} * B *")

        options = lambda config: [f"-DB={config['A']}/{config['A']}"]  # noqa: E731
        call = {"expected": [2 * X], "space": {"A": [1, 2, 3]}, "options": options, "sampler": "exhaustive"}
        return list(tune(generator, "k", [Out(X), X], **call).trials.status)

    with pytest.raises(InputError, match="source: the function generator failed on A=3: AssertionError"):
        run(2, fails_at=3)
    assert len(query(tmp_path, "SELECT id FROM trials")) == 2
    assert run(2) == ["ok"] * 3 and len(query(tmp_path, "SELECT id FROM trials WHERE phase = 'search'")) == 3
    assert run(3) == ["wrong"] * 3


def test_a_derived_input_follows_the_config_and_is_made_once_for_each_layout(tune, tmp_path):
    source, made = DOUBLE.replace("x[get_global_id(0)]", "x[get_global_id(0) * PITCH]"), []

    def run(scale):
        spread = Derived(lambda config: made.append(config["PITCH"]) or np.repeat(scale * X, config["PITCH"]))
        space = {"PITCH": [1, 3], "WG": [8, 16]}
        return tune(source, "k", [Out(X), spread], expected=[2 * X], space=space, local_size="WG").trials

    trials = run(1)
    assert list(trials.status) == ["ok"] * 4 and sorted(made) == [1, 3]
    assert "now      ok" in cli("retry", trials.id[trials.PITCH == 3].iloc[0], cwd=tmp_path).stdout
    assert list(run(-1).status) == ["wrong"] * 4


def test_steps_share_their_arguments_by_identity(tune):
    middle, y = Scratch(X), Out(X)
    steps = [Step("k", [middle, X], "N"), Step("k", [y, middle], "N", "WG"), Step("k", [Out(X), y], "N")]
    call = {"space": {"WG": [8, 16]}, "constants": {"N": 64}, "expected": [4 * X, 8 * X]}
    result = tune(DOUBLE, steps=steps, global_size=None, **call)
    assert list(result.trials.status) == ["ok", "ok"]
    assert list(result.table.lookup("k").entry["stages_ns"]) == ["1 k", "2 k", "3 k"]
    assert result.table.lookup("k", N=64).how == "exact"
    with pytest.raises(InputError, match="Step alone"):
        tune(DOUBLE, steps=steps, **call)


def test_a_baseline_has_its_own_entry_and_launch(tune):
    source = (
        DOUBLE.replace("2 *", "F *")
        + """kernel void naive(global float *y, const global float *x) {
        for (int i = 0; i < COUNT; i++) y[i] = 2 * x[i]; }""".replace("COUNT", "64")
    )
    call = {"space": {"F": [3, 2]}, "local_size": 8}
    result = tune(source, "k", [Out(X), X], expected=Baseline(entry="naive", global_size=1), **call)
    assert (list(result.trials.status), result.best.check) == (["wrong", "ok"], "baseline")
    with pytest.raises(InputError, match="Baseline: unknown entry point 'niave'; did you mean 'naive'"):
        tune(source, "k", [Out(X), X], expected=Baseline(entry="niave", global_size=1), **call)


def test_run_kernel_gives_outputs_or_the_evidence_and_stores_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (y,) = tuner.run_kernel(DOUBLE.replace("2 *", "F *"), "k", [Out(X), X], {"F": 4}, global_size=64)
    assert np.array_equal(y, 4 * X) and not list(tmp_path.iterdir())
    with pytest.raises(tuner.NoWorkingConfig, match="is out_of_bounds"):
        tuner.run_kernel(DOUBLE, "k", [Out(X), X], {}, global_size=65)


def test_an_expected_nan_must_be_written(tune):
    source = DOUBLE.replace("y[", "if (get_global_id(0) == 5) { if (HOW) y[5] = HOW == 1 ? NAN : 0; } else y[")
    want = np.where(np.arange(64) == 5, np.nan, 2 * X)
    trials = tune(source, "k", [Out(X), X], expected=[want], space={"HOW": [0, 1, 2]}, sampler="exhaustive").trials
    assert list(trials.status) == ["wrong", "ok", "wrong"]


def test_structs_are_compared_by_member_and_not_by_padding(tune, tmp_path):
    source = """typedef struct { char tag; float value; } item;
        kernel void k(global item *y, const global float *x) {
          int i = get_global_id(0); y[i].tag = i + (FAULT == 1 && i == 9); y[i].value = x[i] * (FAULT == 2 ? 1.1f :
          1.00001f);
        }"""
    want = np.zeros(64, np.dtype([("tag", np.int8), ("value", np.float32)], align=True))
    want["tag"], want["value"] = np.arange(64), X
    trials = tune(source, "k", [Out(want), X], expected=[want], space={"FAULT": [0, 1, 2]}, sampler="exhaustive").trials
    assert [text.split(" ")[0][:13] for text in trials.evidence] == ["", "args[0].tag[9", "args[0].value"]
    assert " ok " in cli("verify", table_path(tmp_path), cwd=tmp_path).stdout


def test_uneven_work_groups_need_the_feature_and_opencl_2(tune, intel):
    call = {"expected": [2 * X], "space": {"WG": [8, 24]}, "local_size": "WG", "device": str(intel)}
    assert list(tune(DOUBLE, "k", [InOut(X), X.copy()], **call).trials.WG) == [8]
    assert list(tune(DOUBLE, "k", [Out(X), X], options="-cl-std=CL2.0", **call).trials.status) == ["ok", "ok"]


def test_progress_is_a_bar_or_a_function_of_each_trial(tune, capsys):
    seen, call = [], {"expected": [2 * X], "space": {"WG": [8, 16]}, "local_size": "WG"}
    tune(DOUBLE, "k", [Out(X), X], progress=seen.append, **call)
    assert [(row["WG"], row["status"]) for row in seen] == [(8, "ok"), (16, "ok")]
    assert capsys.readouterr().err == ""
    tune(DOUBLE, "k", [Out(X), X], progress=True, **call)
    assert "confirming, 2 trials, best" in capsys.readouterr().err
