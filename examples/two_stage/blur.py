"""A separable box blur as an operation, with a kernel of two stages that are tuned one at a time."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy.ndimage

import tuner

SOURCE = tuner.load_source(Path(__file__).with_name("blur.cl"))
SPACE = tuner.Space({"RUN": [1, 4, 16], "LOCAL_X": [8, 32, 128], "LOCAL_Y": [1, 4]})


@dataclass(frozen=True)
class Blur:
    height: int
    width: int
    radius: int = 2


def buffers(p: Blur) -> list[tuner.Buffer]:
    return [tuner.Buffer("image", "input", [p.height, p.width]), tuner.Buffer("blurred", "output", [p.height, p.width])]


def reference(p: Blur, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {"blurred": scipy.ndimage.uniform_filter(inputs["image"].astype(float), 2 * p.radius + 1, mode="nearest")}


def one_pass(p: Blur, config: dict[str, int], stage: str, args: list[str]) -> tuner.Launch:
    run, local_size = config[f"{stage}.RUN"], [config[f"{stage}.LOCAL_X"], config[f"{stage}.LOCAL_Y"]]
    down = stage == "columns"
    work_items = [p.width, tuner.ceil_div(p.height, run)] if down else [tuner.ceil_div(p.width, run), p.height]
    macros = {"HEIGHT": p.height, "WIDTH": p.width, "RADIUS": p.radius, "RUN": run, "DOWN": down}
    global_size = list(map(tuner.round_up, work_items, local_size))
    return tuner.Launch(SOURCE, "blur", args, global_size, local_size, defines=macros, stage=stage)


def plan(p: Blur, config: dict[str, int]) -> tuner.Plan:
    return tuner.Plan(
        [*buffers(p), tuner.Buffer("halfway", "scratch", [p.height, p.width])],
        [one_pass(p, config, "rows", ["image", "halfway"]), one_pass(p, config, "columns", ["halfway", "blurred"])],
    )


BOX_BLUR = tuner.Operation(
    name="box_blur",
    fields=Blur,
    buffers=buffers,
    reference=reference,
    kernels=[
        tuner.Kernel(
            name="separable",
            stages=lambda p, shared: [tuner.Stage("rows", SPACE), tuner.Stage("columns", SPACE)],
            plan=plan,
            small=lambda p, config: replace(p, height=min(p.height, 19), width=min(p.width, 37)),
        )
    ],
    examples=[{"height": 480, "width": 640}],
)
