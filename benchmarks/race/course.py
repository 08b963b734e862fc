"""The problem that both tuners get, and how each is called. Run as a module, it is one contestant's whole process."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

SOURCE = Path(__file__).with_name("product.cl")
ATOL = 1e-3


@dataclass(frozen=True)
class Course:
    n: int
    space: dict[str, list[int]]
    rules: list[str]


COURSES = {
    # 16 tilings by 6 local sizes
    "cpu": Course(
        512,
        {
            **{"TILE_M": [1, 2, 4, 8], "TILE_N": [1, 4, 8, 16], "VEC": [1, 4, 8, 16], "UNROLL": [1]},
            **{"block_size_x": [1, 4, 16], "block_size_y": [1, 8]},
        },
        ["VEC == TILE_N"],
    ),
    # 108 programs by 5 local sizes
    "gpu": Course(
        2048,
        {
            **{"TILE_M": [1, 2, 4, 8], "TILE_N": [1, 2, 4, 8], "VEC": [1, 2, 4], "UNROLL": [1, 2, 4]},
            **{"block_size_x": [8, 16, 32], "block_size_y": [4, 8]},
        },
        ["VEC <= TILE_N", "block_size_x * block_size_y >= 64"],
    ),
}


def matrices(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, n, n)).astype(np.float32)
    return a, b, (a.astype(np.float64) @ b).astype(np.float32)


def ours(course: Course, device: int, folder: Path, **settings: Any) -> Any:
    import tuner

    a, b, c = matrices(course.n)
    return tuner.tune_kernel(
        SOURCE,
        "product",
        [tuner.Out(c), a, b],
        expected=[c],
        atol=ATOL,
        **{"space": course.space, "rules": course.rules, **settings},
        sizes={"N": course.n},
        global_size=["N // TILE_N", "N // TILE_M"],
        local_size=["block_size_x", "block_size_y"],
        device=device,
        dir=folder,
        sanitize=False,  # Kernel Tuner has nothing like it.
    )


def peer(course: Course, platform_name: str) -> dict[str, Any]:
    import kernel_tuner

    from tuner.runtime.backends.opencl import cl  # This shows the loader Intel's runtime too.

    a, b, c = matrices(course.n)
    results, about = kernel_tuner.tune_kernel(
        "product",
        f"#define N {course.n}\n{SOURCE.read_text()}",
        (course.n, course.n),
        [np.zeros_like(c), a, b],
        course.space,
        grid_div_x=["block_size_x", "TILE_N"],
        grid_div_y=["block_size_y", "TILE_M"],
        restrictions=course.rules,
        answer=[c, None, None],
        atol=ATOL,
        lang="OpenCL",
        platform=[platform.name.strip() for platform in cl.get_platforms()].index(platform_name),
        quiet=True,
    )
    return {"config": {name: int(about["best_config"][name]) for name in course.space}, "configs": len(results)}


def main() -> None:
    order = json.loads(sys.argv[1])
    course, folder = COURSES[order["kind"]], Path(order["folder"])
    if order["settings"] is None:
        found = peer(course, order["platform"])
    else:
        from tuner.tuning.progress import Progress

        Progress.marks, tried = {}, []  # Every run then notes its times here.
        result = ours(course, order["device"], folder, **order["settings"], progress=tried.append)
        found = {"config": result.best.config, "configs": len(tried), "marks": Progress.marks}
    (folder / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
