"""How quickly a table answers, and how quickly the commands start.

python -m benchmarks.lookup
"""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from tuner.lookup import Table

FIXED = {"filter": [3, 3], "stride": [1, 1], "pad": [1, 1, 1, 1], "dilation": [1, 1], "groups": 1, "bias": False}
QUESTION = {"batch": 4, "height": 56, "width": 56, "channels": 64, "out_channels": 128, "filter": 3, "pad": 1}


def document(count: int) -> dict[str, object]:
    """The worst case for a nearest lookup: the entries differ only in their sizes, so each is a candidate."""
    sizes = itertools.product(range(1, 11), range(14, 141, 14), range(32, 321, 32), range(32, 321, 32))
    problems = [
        {"op": "conv2d", "batch": batch, "height": side, "width": side, "channels": channels, "out_channels": out}
        for batch, side, channels, out in itertools.islice(sizes, count)
    ]
    entry = {"kernel": "direct", "config": {"MR": 8, "NR": 2, "VEC": 4}, "median_ns": 1000, "cache": "warm"}
    entries = [{"problem": {**each, **FIXED, "layout": "nhwc", "dtype": "float32"}, **entry} for each in problems]
    return {"format": "tuner-table", "version": 1, "device": {}, "entries": entries}


def command_s(*arguments: str) -> float:
    times = []
    for _ in range(9):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "tuner", *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    table = Table(document(10_000))
    for question, calls in ((QUESTION, 5000), ({**QUESTION, "height": 57}, 100)):
        times = timeit.repeat(lambda question=question: table.lookup("conv2d", **question), number=calls, repeat=9)
        how = table.lookup("conv2d", **question).how
        print(f"{how} lookup among {len(table.entries):,} entries: {1e6 * statistics.median(times) / calls:.1f} µs")
    print(f"tuner --help: {command_s('--help'):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        for count in (100, 10_000):
            (path := Path(folder, "table.json")).write_text(json.dumps(document(count)))
            fields = [f"{name}={value}" for name, value in QUESTION.items()]
            print(f"tuner lookup among {count:,} entries: {command_s('lookup', str(path), 'conv2d', *fields):.2f} s")


if __name__ == "__main__":
    main()
