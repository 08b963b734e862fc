"""Whether published times follow the work: one kernel at one, eight and 64 times its steps.

RUSTICL_ENABLE=llvmpipe LP_CL=1 python -m benchmarks.clock --device rusticl
"""

import argparse
import tempfile

import numpy as np

import tuner

SOURCE = """kernel void count(global uint *states) {
  uint state = get_global_id(0);
  for (int step = 0; step < STEPS; step++) state = (state ^ (state >> 15)) * 1664525u + 1013904223u;
  states[get_global_id(0)] = state;
}"""
ITEMS = 1 << 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    device, states, done, last_ns = parser.parse_args().device, np.arange(ITEMS, dtype=np.uint32), 0, None
    for steps in (200, 1600, 12800):
        for _ in range(steps - done):
            states = (states ^ (states >> 15)) * 1664525 + 1013904223
        with tempfile.TemporaryDirectory() as folder:
            options = {"space": {}, "sizes": {"STEPS": steps}, "global_size": ITEMS, "device": device, "dir": folder}
            result = tuner.tune_kernel(SOURCE, "count", [tuner.Out(states)], expected=[states], **options)
            time_ns, timer = result.best.median_ns, result.table.entries[0]["timer"]
        ratio = f", {time_ns / last_ns:.2f}× the last" if last_ns else ""
        print(f"{result.device}, timer {timer}: {steps} steps take {time_ns / 1e3:,.0f} µs{ratio}")
        done, last_ns = steps, time_ns


if __name__ == "__main__":
    main()
