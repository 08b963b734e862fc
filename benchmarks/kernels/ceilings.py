"""A device's ceilings, as operations that the tuner tunes like any other."""

from dataclasses import dataclass
from pathlib import Path

from tuner.accuracy import Tolerance
from tuner.kernel import Kernel
from tuner.operation import Operation
from tuner.plan import Buffer, Launch, Plan
from tuner.problem import Problem
from tuner.source import load_source
from tuner.space import Config, Space

_COPY_SOURCE = load_source(Path(__file__).with_name("copy.cl"))


@dataclass(frozen=True)
class Copy:
    count: int


def _buffers(p: Copy) -> list[Buffer]:
    return [Buffer("x", "input", [p.count]), Buffer("y", "output", [p.count])]


def _plan(p: Copy, config: Config) -> Plan:
    macros = {"VEC": config["VEC"], "RUN": config["RUN"]}
    work_items = p.count // (config["VEC"] * config["RUN"])
    return Plan(
        _buffers(p), [Launch(_COPY_SOURCE, "copy", ["x", "y"], [work_items], [config["LOCAL"]], defines=macros)]
    )


_SPACE = Space({"VEC": [4, 16], "RUN": [1, 2, 4], "LOCAL": [128, 256, 512]})
_OPERATION = Operation(
    name="copy",
    fields=Copy,
    buffers=_buffers,
    reference=lambda p, inputs: {"y": inputs["x"]},
    tolerance=lambda p: Tolerance(max_error=0),
    kernels=[Kernel(name="copy", space=lambda p: _SPACE, plan=_plan)],
)
# 1 GiB each way: far larger than any cache, and long enough for the launch not to count.
COPY = Problem(_OPERATION, Copy(1 << 28))
