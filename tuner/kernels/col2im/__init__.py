"""The reshape that follows a grouped GEMM: a permutation, with no overlap-add."""

import dataclasses

from tuner.core import Config, Device, Kernel, Launch, Operation, Plan, Space, Tolerance, ceil_div
from tuner.kernels.col2im.definition import Col2im, buffers, reference
from tuner.kernels.common.launches import cover, powers_of_two, shrink, source

# The kernel only moves elements, so it takes each as the unsigned type of its width.
_UNSIGNED_TYPES = {"float32": "uint", "float16": "ushort", "uint8": "uchar"}
_ELEMENT_BYTES = {"float32": 4, "float16": 2, "uint8": 1}


def _matrix_sizes(p: Col2im) -> dict[str, int]:
    """Return the sizes of one of the matrices that are transposed."""
    return {"PIXELS": p.height * p.width, "CHANNELS": p.channels // p.groups}


def space(p: Col2im) -> Space:
    sizes = _matrix_sizes(p)
    return Space(
        {
            "STAGED": [0, 1],
            "VEC_C": powers_of_two(16, sizes["CHANNELS"]),
            "VEC_P": powers_of_two(16, sizes["PIXELS"]),
            "LOCAL_C": powers_of_two(64, sizes["CHANNELS"]),
            "LOCAL_P": powers_of_two(256, sizes["PIXELS"]),
        },
        rules=[
            "LOCAL_C == 1 or LOCAL_C * VEC_C < 2 * CHANNELS",  # else half of each group is idle
            "LOCAL_P == 1 or LOCAL_P * VEC_P < 2 * PIXELS",
            "LOCAL_C * LOCAL_P <= (512 if STAGED or VEC_C * VEC_P <= 32 else 256)",  # else registers run out
            "VEC_C * VEC_P <= 128",  # the block must fit in registers
        ],
        sizes=sizes,
    )


def default(p: Col2im, device: Device) -> Config:
    if device.kind == "gpu":  # Each write is 16 bytes wide.
        return {"STAGED": 0, "VEC_C": 4, "VEC_P": 16 // _ELEMENT_BYTES[p.dtype], "LOCAL_C": 4, "LOCAL_P": 32}
    return {"STAGED": 0, "VEC_C": 8, "VEC_P": 8, "LOCAL_C": 2, "LOCAL_P": 32}


def launch(p: Col2im, config: Config) -> Launch:
    sizes = _matrix_sizes(p)
    work_items = ceil_div(sizes["CHANNELS"], config["VEC_C"]), ceil_div(sizes["PIXELS"], config["VEC_P"])

    if config["STAGED"]:
        macros = config
        pitch = (config["LOCAL_P"] * config["VEC_P"]) | 1  # Odd, as in the kernel.
        local_bytes = config["LOCAL_C"] * config["VEC_C"] * pitch * _ELEMENT_BYTES[p.dtype]
    else:
        # Without the local size among the macros, configs that differ only in it share a build.
        macros = {name: value for name, value in config.items() if not name.startswith("LOCAL")}
        local_bytes = 0

    return Launch(
        source("col2im/col2im.cl"),
        "col2im",
        ["columns", "y"],
        *cover((*work_items, p.batch * p.groups), (config["LOCAL_C"], config["LOCAL_P"], 1)),
        defines={"BITS": _UNSIGNED_TYPES[p.dtype], **sizes, **macros},
        local_bytes=local_bytes,
    )


def small(p: Col2im, config: Config) -> Col2im:
    groups = min(p.groups, 2)
    height, width = shrink(p.height, 8), shrink(p.width, 8)
    channels = groups * shrink(p.channels // p.groups, 16)
    return dataclasses.replace(p, batch=1, height=height, width=width, channels=channels, groups=groups)


TRANSPOSE = Kernel(
    name="transpose", space=space, default=default, small=small, plan=lambda p, c: Plan(buffers(p), [launch(p, c)])
)


OPERATION = Operation(
    name="col2im",
    fields=Col2im,
    buffers=buffers,
    layouts=lambda p: {"y": "nchw"},
    reference=reference,
    tolerance=lambda p: Tolerance(max_error=0),
    kernels=[TRANSPOSE],
    examples=[{"height": 56, "width": 56, "channels": 256, "groups": 4}],
)
