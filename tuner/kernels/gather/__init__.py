"""Slices of a tensor, chosen by indices that are on the device."""

import dataclasses

import numpy as np

from tuner.core import Config, Device, Kernel, Launch, Operation, Plan, Space, Tolerance, ceil_div
from tuner.core.plan import ELEMENT_TYPES
from tuner.kernels.common import vector_runs
from tuner.kernels.common.launches import powers_of_two, shrink, source
from tuner.kernels.gather.definition import Gather, buffers, inputs, reference

_LONGEST_RUN = 256


def space(p: Gather) -> Space:
    return Space(
        {
            "VEC": vector_runs.vector_widths(p.dtype, p.inner),
            "RUN": powers_of_two(_LONGEST_RUN, p.outer * p.count * p.inner),
            "LOCAL": vector_runs.LOCAL_SIZES,
        }
    )


def default(p: Gather, device: Device) -> Config:
    width = vector_runs.default_width(p.dtype, p.inner, device)
    vectors = p.outer * p.count * ceil_div(p.inner, width)
    longest = 1 if device.kind == "gpu" else _LONGEST_RUN  # A GPU's neighbouring work-items take neighbouring vectors.
    run = vector_runs.default_run(longest, vectors, device)
    return {"VEC": width, "RUN": run, "LOCAL": vector_runs.default_local_size(device)}


def plan(p: Gather, config: Config) -> Plan:
    vectors = p.outer * p.count * ceil_div(p.inner, config["VEC"])
    copying_groups = ceil_div(vectors, config["RUN"] * config["LOCAL"])
    sizes = map(np.int32, (p.length, p.count, p.inner, vectors, config["RUN"]))
    launch = Launch(
        source("gather/gather.cl"),
        "gather",
        ["x", "indices", "y", "strays", *sizes],
        [(1 + copying_groups) * config["LOCAL"]],
        [config["LOCAL"]],
        defines={
            "BITS": vector_runs.bits_type(p.dtype),
            "INDEX": ELEMENT_TYPES[p.index_dtype],
            "VEC": config["VEC"],
            "ALIGNED": p.inner % config["VEC"] == 0,
            "ONE_VECTOR": p.inner <= config["VEC"],
        },
        local_bytes=4,
    )
    return Plan(buffers(p), [launch])


def small(p: Gather, config: Config) -> Gather:
    inner = shrink(p.inner, 16, least=config["VEC"] + 1)
    return dataclasses.replace(
        p, outer=min(p.outer, 2), length=min(p.length, 7), count=shrink(p.count, 16), inner=inner
    )


OPERATION = Operation(
    name="gather",
    fields=Gather,
    buffers=buffers,
    inputs=inputs,
    reference=reference,
    tolerance=lambda p: Tolerance(max_error=0),
    kernels=[Kernel(name="slices", space=space, default=default, small=small, plan=plan)],
    examples=[{"length": 30522, "count": 128, "inner": 384}],
)
