"""The portable design."""

from tuner.core import Config, Kernel, Launch, Plan, Space
from tuner.kernels.attention import tensors
from tuner.kernels.attention.definition import Attention, flops
from tuner.kernels.common.launches import cover, source


def plan(p: Attention, config: Config) -> Plan:
    launch = Launch(
        source("attention/lanes.cl"),
        "attend",
        [*tensors.input_arguments(p), "y"],
        *cover([p.queries, p.heads, p.batch], [config["LOCAL"], 1, 1]),
        defines=tensors.macros(p),
    )
    return Plan(p.buffers, [launch])


KERNEL = Kernel(
    name="lanes",
    space=lambda p: Space({"LOCAL": [1, 8, 32]}),
    default=lambda p, device: {"LOCAL": 32},
    plan=plan,
    small=lambda p, config: tensors.small_problem(p, config["LOCAL"], 8),
    cost=lambda p, device: flops(p),
)
