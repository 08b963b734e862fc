"""How often the regression gate is right: `tuner verify`, then `tuner compare`, on one table, again and again.

    python -m benchmarks.gate [--runs 20] [--device gpu]

The kernel is a chain of multiply-adds, whose time follows its length. The gate should pass while that is unchanged, and
fail once the source has been edited to make it 20% longer. Each run also compares the stored times alone.
"""

import argparse
import collections
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_STEPS = 2000
_CAMPAIGN = 'kernels = ["chain.py"]\n[[problem]]\nop = "chain"\nn = 8192\n'
_OPERATION = '''
import dataclasses, tuner

SOURCE = """kernel void chain(global float *y, global const float *x) {
  float value = x[get_global_id(0)], sum = 0;
  for (int step = 0; step < %d; step++) sum = fma(sum, 0.5f, value);
  y[get_global_id(0)] = sum;
}"""

@dataclasses.dataclass(frozen=True)
class Fields:
    n: int

def buffers(p):
    return [tuner.Buffer("x", "input", [p.n], "float32"), tuner.Buffer("y", "output", [p.n], "float32")]

def plan(p, config):
    return tuner.Plan(buffers(p), [tuner.Launch(SOURCE, "chain", ["y", "x"], [p.n], [config["GROUP"]])])

chain = tuner.Operation(
    name="chain", fields=Fields, buffers=buffers, reference=lambda p, inputs: {"y": 2 * inputs["x"]},
    kernels=[tuner.Kernel(name="chain", space=lambda p: tuner.Space({"GROUP": [32, 64, 128, 256]}), plan=plan)],
)
'''


def command(folder: Path, *words: str) -> str:
    done = subprocess.run([sys.executable, "-m", "tuner", *words], cwd=folder, capture_output=True, text=True)
    if done.returncode > 1:
        raise SystemExit(done.stderr)
    return done.stdout


def verdicts(folder: Path, device: list[str]) -> dict[str, str]:
    command(folder, "verify", "old.json", "-o", "new.json", "--no-sanitize", *device)
    ways = {"with the device": device, "by stored times": ["--stored"]}
    answers = {way: command(folder, "compare", "old.json", "new.json", "--json", *flags) for way, flags in ways.items()}
    return {way: json.loads(answer)[0]["verdict"] for way, answer in answers.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--device")
    flags = parser.parse_args()
    device = ["--device", flags.device] if flags.device else []

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "chain.toml").write_text(_CAMPAIGN)
        (folder / "chain.py").write_text(_OPERATION % _STEPS)
        command(folder, "run", "chain.toml", "--no-sanitize", *device)
        (table,) = (folder / "results" / "tables").glob("*.json")
        shutil.copy(table, folder / "old.json")

        for case, steps in (("unchanged", _STEPS), ("20% longer", _STEPS * 6 // 5)):
            (folder / "chain.py").write_text(_OPERATION % steps)
            runs = [verdicts(folder, device) for _ in range(flags.runs)]
            for way in runs[0]:
                print(f"{case}, {way}: {dict(collections.Counter(run[way] for run in runs))}", flush=True)


if __name__ == "__main__":
    main()
