"""Install the package with each dependency at its declared lower bound, and use it."""

import os
import subprocess
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = ("cpu", "onnx", "fleet")
CAMPAIGN = '[[problem]]\nop = "conv2d"\nheight = 8\nwidth = 8\nchannels = 4\nout_channels = 4\nfilter = 3\n'


def use(folder: Path, extras: tuple[str, ...], device: str) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounds = [*project["dependencies"], *(each for name in extras for each in project["optional-dependencies"][name])]
    pins = {bound.partition(">=")[0]: bound.replace(">=", "==") for bound in bounds}
    python, work = folder / "venv" / "bin" / "python", Path(tempfile.mkdtemp(dir=folder))

    def run(*words: str | Path, status: int = 0) -> None:
        done = subprocess.run([python, *words], cwd=work, capture_output=True, text=True)
        if done.returncode != status or "Traceback" in done.stderr:
            raise SystemExit(f"{' '.join(map(os.fspath, words))}:\n{done.stdout}{done.stderr}")

    run("-m", "pip", "install", "--quiet", f"{ROOT}[{','.join(extras)}]" if extras else ROOT, *pins.values())
    (work / "c.toml").write_text(CAMPAIGN)
    run("-m", "tuner", "run", "c.toml", "--trials", "8", "--device", device)
    run("-m", "tuner", "lookup", status=2)
    for form, target in (("csv", "t.csv"), ("t4", "t.json"), ("optuna", "t.db"), ("c", "c")):
        run("-m", "tuner", "export", form, "-o", target)
    run("-m", "tuner", "run", ROOT / "examples" / "t1" / "potential.json", "--trials", "2", "--device", device)
    if extras:
        run("-m", "tuner", "run", ROOT / "tests" / "fixtures" / "layer.onnx", "--trials", "1", "--device", device)
        run("-m", "tuner", "run", "demo-net", "--whole", "--trials", "1", "--device", device)
        run("-c", DASK)
    print(f"The lowest versions work on {device}: {' '.join(pins.values())}")


DASK = """
import distributed, tuner
local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
with distributed.LocalCluster(n_workers=1, processes=False, **local) as c:
    assert tuner.tune("c.toml", scheduler=c.scheduler_address, device="intel", trials=9)[0].best
"""

with tempfile.TemporaryDirectory() as scratch:
    venv.create(Path(scratch, "venv"), with_pip=True)
    use(Path(scratch), (), "pocl")
    use(Path(scratch), EXTRAS, "intel")
