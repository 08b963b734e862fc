"""How long it takes to choose the default config of each benchmark layer.

    python -m benchmarks.defaults

Choosing needs only a description of the device, so this describes an H100 and a CPU, and opens neither. The first pass
pays for reading the kernels' sources and parsing their rules, once in a process. The second has the same layers at
another batch, so each is a new shape. Times are the process's CPU time.
"""

import dataclasses
import statistics
import time
from collections.abc import Iterator

from benchmarks.kernels.suites import SUITES, suite
from tuner.core import Device, first_default
from tuner.core.problem import Problem
from tuner.errors import InputError

H100 = Device(
    platform="NVIDIA CUDA",
    name="H100",
    driver="580",
    kind="gpu",
    slot="0",
    compute_units=132,
    vector_width=1,
    max_work_group_size=1024,
    max_work_item_sizes=(1024, 1024, 64),
    local_memory_bytes=48 << 10,
    global_memory_bytes=80 << 30,
    max_buffer_bytes=20 << 30,
    features=("half", "mma", "wgmma", "tensor_maps", "dp4a"),
)
CPU = dataclasses.replace(
    H100, name="CPU", kind="cpu", compute_units=2, vector_width=16, has_own_local_memory=False, features=("cpu", "avx2")
)
FORMS = ({}, {"dtype": "float16"}, {"math": "tf32"})


def layers(device: Device, more_images: int) -> Iterator[Problem]:
    for name in SUITES:
        for problem in suite(name, device, trials=None).problems:
            for form in FORMS:
                values = problem.as_dict() | form
                if "batch" in values:
                    values["batch"] += more_images
                try:
                    yield Problem.parse(problem.operation, values)
                except InputError:  # This operation or dtype has no such math.
                    continue


def choosing_ms(problem: Problem, device: Device) -> float:
    start = time.process_time()
    first_default(problem.kernels(device).values())
    return 1e3 * (time.process_time() - start)


def main() -> None:
    for device in (H100, CPU):
        for more_images, name in enumerate(("first pass", "new shapes")):
            times = {problem.label: choosing_ms(problem, device) for problem in layers(device, more_images)}
            worst = max(times, key=times.__getitem__)
            print(
                f"{device.name}, {name}: {len(times)} layers, median {statistics.median(times.values()):.1f} ms, "
                f"{sum(each > 20 for each in times.values())} over 20 ms, worst {times[worst]:.1f} ms ({worst})"
            )


if __name__ == "__main__":
    main()
