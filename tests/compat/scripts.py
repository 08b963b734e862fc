"""Scripts for Kernel Tuner, one for each feature. The first argument is the module to import, and it prints JSON."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np

kernel_tuner = importlib.import_module(sys.argv[1])

N = 1000
A, B = np.random.default_rng(0).uniform(1, 2, (2, N)).astype(np.float32)
ARGS, ANSWER, SIZES = (
    [np.zeros(N, np.float32), A, B, np.int32(N)],
    [A + B, None, None, None],
    {"block_size_x": [32, 64]},
)
ADD = """
#ifndef kernel_tuner
#define tile 3
#endif
__kernel void add(__global float *c, __global float *a, __global const float *b, int n) {
  if (get_num_groups(0) != grid_size_x || get_local_size(1) != block_size_y) return;
  for (int i = get_global_id(0) * tile; i < min(n, (int)(get_global_id(0) + 1) * tile); i++) c[i] = a[i] + b[i];
}"""
TILED = {"tune_params": {"block_size_x": [32, 64, 1 << 20], "tile": [1, 2]}, "grid_div_x": ["block_size_x", "tile"]}
PLAIN = "__kernel void add(__global float *c, __global float *a, __global float *b, int n) { %s }"
SUM = (
    PLAIN
    % "float s = 0; for (int i = get_global_id(0); i < n; i += get_global_size(0)) s += a[i]; c[get_global_id(0)] = s;"
)
EACH = (
    PLAIN % "int i = get_global_id(0) + get_global_id(1) * get_global_size(0); if (i < n) c[i] = a[i] + b[i] * SCALE;"
)


def tune(source, size=N, **keywords):
    return kernel_tuner.tune_kernel("add", source, size, ARGS, **keywords, quiet=True, lang="OpenCL")


def from_a_file():
    Path("add.cl").write_text(ADD)
    return tune("add.cl", **TILED, answer=ANSWER, restrictions=["block_size_x * tile <= 64"], iterations=3)


def with_a_reference_kernel():
    first = kernel_tuner.run_kernel("add", ADD, N, ARGS, {"block_size_x": 16, "tile": 1})
    assert np.array_equal(first[0], A + B) and np.array_equal(first[2], B) and first[3] == N
    return tune(ADD, **TILED, answer=[first[0], None, None, None], restrictions=lambda block_size_x, tile: tile == 2)


def with_no_check():
    rule = lambda p: p["tile"] == 1  # noqa: E731
    return tune(ADD, **TILED, restrictions=rule)


SCRIPTS = {
    "a file, restrictions and iterations": from_a_file,
    "run_kernel and a named restriction": with_a_reference_kernel,
    "no check": with_no_check,
    "a reduction with verify": lambda: tune(
        SUM,
        "groups",
        tune_params={**SIZES, "groups": [2]},
        grid_div_x=[],
        answer=[A.sum(), None, None, None],
        verify=lambda want, got, atol=None: np.isclose(want[0], got[0].sum()),
    ),
    "generated code in two dimensions": lambda: tune(
        lambda p: EACH.replace("SCALE", str(p["across"] // p["across"])),
        (64, 16),
        tune_params={"across": [32, 64], "down": [2]},
        block_size_names=["across", "down"],
        answer=ANSWER,
    ),
    "defines, metrics and an objective": lambda: tune(
        EACH,
        tune_params=SIZES,
        defines={"SCALE": lambda p: "ONE", "ONE": "(block_size_x > 0)"},
        answer=ANSWER,
        metrics={"GB/s": lambda p: 12 * N / p["time"] / 1e6, "big": "block_size_x * 1.0"},
        objective="big",
        objective_higher_is_better=True,
    ),
    "a strategy": lambda: tune(
        EACH,
        tune_params=SIZES,
        compiler_options=["-DSCALE=1"],
        answer=ANSWER,
        strategy="random_sample",
        strategy_options={"fraction": 1.0},
    ),
}
print(json.dumps({name: script() for name, script in SCRIPTS.items()}))
