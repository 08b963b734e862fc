from pathlib import Path

import numpy as np

import tuner

grid = np.random.default_rng(0).uniform(-1, 1, (1002, 1502)).astype(np.float32)
expected = 0.25 * (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:])
result = tuner.tune_kernel(
    Path(__file__).with_name("stencil.cl"),
    "jacobi",
    args=[tuner.Out(expected), grid],
    expected=[expected],
    space={"ROWS": [1, 2, 4, 8], "LOCAL_X": [16, 32, 64, 128, 256], "LOCAL_Y": [1, 2, 4]},
    sizes={"HEIGHT": 1000, "WIDTH": 1500},
    global_size=["round_up(WIDTH, LOCAL_X)", "round_up(ceil_div(HEIGHT, ROWS), LOCAL_Y)"],
    local_size=["LOCAL_X", "LOCAL_Y"],
)
print(result, result.best.config)
