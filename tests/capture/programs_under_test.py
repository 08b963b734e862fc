"""Running the tests' programs: alone, under the layer, and under the whole command."""

import json
import os
import runpy
import subprocess
from pathlib import Path

from tests.helpers import cli, in_this_process
from tuner.capture.recording import Recording, start_recording
from tuner.runtime.layer.building import built_layer
from tuner.runtime.layer.launching import LayerSettings, layer_variables

PROGRAMS = Path(__file__).with_name("programs")
CASE = Path("case")


def run(*command, variables=None, status=0):
    """Return what a program prints. One that the layer deadlocks runs into the deadline."""
    environment = {**os.environ, **(variables or {})}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == status, done.stderr
    return done.stdout


def recorded(*command, limit_bytes=1 << 30, patterns=(), skip=0, status=0):
    """Run a program under the layer, and return its recording and what it printed."""
    settings = LayerSettings(CASE / ".recording", limit_bytes, patterns, skip)
    CASE.mkdir(exist_ok=True)
    start_recording(settings.folder, limit_bytes, patterns, skip)
    output = run(*command, variables=layer_variables(built_layer(["cc"]), settings), status=status)
    return Recording(settings.folder), output


def captured(*command, flags=()):
    """Run `tuner capture`, and return the rows of its listing."""
    cli("capture", "-o", CASE, *flags, "--", *command)
    return listing()


def listing():
    return json.loads((CASE / "kernels.json").read_text())


def tuned(row):
    """Run a kernel's script as it stands, and return its result, in which the program's own launch has passed."""
    assert (row["refusal"], row["warning"]) == (None, None)
    script = str((CASE / row["script"]).absolute())
    names = {}
    in_this_process(lambda: names.update(runpy.run_path(script, run_name="__main__")), [script], ".")
    assert names["result"].best.default_ns is not None
    return names["result"]


def script_text(row):
    return (CASE / row["script"]).read_text()
