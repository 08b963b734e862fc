"""From a program to a script that runs as it stands, for each form of argument and of program."""

import re

import pytest

from tests.capture.programs_under_test import CASE, captured, run, script_text, tuned
from tests.helpers import ROOT
from tuner.core.campaign import Settings

pytestmark = pytest.mark.full_only


@pytest.fixture(autouse=True)
def few_trials(monkeypatch):
    monkeypatch.setattr(Settings, "trial_limit", 3)


@pytest.fixture
def form(compiled, on_intel):
    """Captures one form of forms.c, tunes its only kernel, and returns the script."""

    def capture_and_tune(name):
        (row,) = captured(compiled("forms"), name)
        tuned(row)
        return script_text(row)

    return capture_and_tune


def test_values_local_memory_and_an_offset(compiled, on_each_cpu):
    (row,) = captured(compiled("forms"), "values")
    tuned(row)

    script = script_text(row)
    assert 'lambda_2 = tuner.InOut(load("lambda_2.before", np.float32))' in script
    assert 'np.array((0.5, -1.5, 0.001, 0.0), "f4, f4, f4, f4")' in script
    assert f"np.int64({3 << 40})" in script and 'np.float32(float("nan"))' in script
    assert "tuner.Local(64)" in script and "None,  # float* absent" in script
    assert "local_size=[16]" in script and "global_offset=[32]" in script


def test_shared_memory_stays_shared(compiled, on_intel):
    rows = {row["name"]: row for row in captured(compiled("forms"), "views")}
    for row in rows.values():
        tuned(row)

    assert script_text(rows["twice"]).count("        y,") == 2
    assert "tuner.View(y, offset_bytes=2048, shape=[512], dtype=np.float32)" in script_text(rows["inside"])
    assert "View" not in script_text(rows["apart"])


def test_images(form):
    script = form("images")
    assert "tuner.Image(tuner.Out(shape=[8, 16, 4], dtype=np.float32))" in script
    assert '.reshape(3, 4, 8, 4), kind="3d")' in script and 'normalized=True, channel_order="BGRA"' in script
    assert 'address="clamp_to_edge"' in script


def test_includes_and_options(form):
    script = form("includes")
    assert '"TILE": [4]' in script and '"TYPE": ["float"]' in script and '"UNUSED": ["],exit(7),["]' in script
    assert '"SWITCH": 1' in script and "-cl-mad-enable" in script and "my headers" not in script
    assert {path.name for path in CASE.glob("included/source/*")} == {"kernel.cl", "numpy.py", "numpy.py_2"}


def test_a_linked_program(form):
    assert '["part1.cl", "part2.cl"]' in form("linked")


def test_non_uniform_groups(form):
    script = form("uneven")
    assert "    global_size=[1000],\n" in script and "    local_size=[64],\n" in script


def test_a_structs_floats_are_floats(form):
    assert "[('mass', '<f4'), ('hits', '<i4'), ('place', '<f4', (2,))]" in form("structs")


def test_an_output_that_held_its_answer_is_still_checked(form):
    assert "y = tuner.Out(shape=[1024], dtype=np.float32)" in form("repeated")


def test_a_second_output_that_held_its_answer_is_still_checked(compiled, on_intel):
    rows = {row["name"]: row for row in captured(compiled("forms"), "rewritten")}
    assert "z = tuner.Out(" in script_text(rows["wholly"])
    assert "z = tuner.InOut(" in script_text(rows["partly"])
    assert "z = load(" in script_text(rows["never"]) and "z = load(" in script_text(rows["padded"])

    # The default is made slow, so that only the check keeps a config that skips most of z from winning.
    for row in rows["wholly"], rows["partly"]:
        script = CASE / row["script"]
        script.write_text(script_text(row).replace('"STEP": [1]', '"STEP": [1, 64]'))
        source = script.with_name("source") / "kernel.cl"
        delay = "for (volatile int turn = 0; turn < 4096 / STEP; turn++);"
        source.write_text(source.read_text().replace("y[i] += 1;", f"y[i] += 1; {delay}"))
        assert tuned(row).best.config == {"STEP": 1}


def test_written_buffers_over_the_same_host_memory_are_refused(compiled, on_each_cpu):
    rows = {row["name"]: row for row in captured(compiled("forms"), "hosted")}
    assert "y and z were made over the same host memory with CL_MEM_USE_HOST_PTR" in rows["overlapping"]["refusal"]
    assert (rows["adjacent"]["refusal"], rows["adjacent"]["warning"]) == (None, None)


def test_a_launch_that_does_not_repeat_is_said_to(compiled, on_intel):
    (row,) = captured(compiled("forms"), "unrepeatable")
    assert "expected" in row["warning"] and "did not repeat" in script_text(row)


def test_a_widened_macro_is_checked_against_the_programs_outputs(compiled, on_intel):
    (row,) = captured(compiled("habits"), "once")
    (CASE / row["script"]).write_text(
        script_text(row).replace('"STEP": [2]', '"STEP": [2, 3]').replace("[0, 1, ", "[0], #")
    )

    trials = tuned(row).trials
    assert dict(zip(trials.STEP, trials.status == "ok", strict=True)) == {2: True, 3: False}


def test_the_guides_way_from_a_program_to_a_tuned_one(compiled, on_intel, monkeypatch):
    monkeypatch.setattr(Settings, "trial_limit", 6)
    source = ROOT / "examples" / "capture" / "paths.c"
    row, _ = captured(compiled(source))
    assert row["name"] == "shorten"

    # The guide shows the script as it is written, and then the lines to change.
    guide = (ROOT / "docs" / "capture.md").read_text()
    shown, changes = re.findall(r"^```(?:python|diff)\n(.*?)^```", guide, re.MULTILINE | re.DOTALL)
    script = script_text(row)
    assert re.sub("device=.*", "", shown) == re.sub("device=.*", "", script)
    for old, new in re.findall(r"^-(.*)\n\+(.*)", changes, re.MULTILINE):
        assert old in script
        script = script.replace(old, new)
    (CASE / row["script"]).write_text(script)

    result = tuned(row)
    assert set(result.trials.status) == {"ok"} and len(set(result.trials.ROWS)) > 1
    rows, across, down = result.best.config.values()
    faster = compiled(source, f"-DROWS={rows}", f"-DGROUP={across},{down}")
    assert run(faster).split(",")[0] == run(compiled(source)).split(",")[0]
