"""The two problems that tune CLBlast's GEMM: one for its indirect kernel, and one for its direct kernel."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tuner.core import Arrays, Candidate, Config, Kernel, Operation, Plan, Tolerance, with_origin
from tuner.core.gemm_call import DTYPE_OF_PRECISION, GemmCall, Size, exact_elements
from tuner.core.problem import Problem
from tuner.user.clblast.plans import buffer_names, buffers_of, direct_plan, indirect_plan
from tuner.user.clblast.program import DIRECT, INDIRECT, Program
from tuner.user.clblast.spaces import Design, designs_of

OPERATION_NAMES = {INDIRECT: "clblast_xgemm", DIRECT: "clblast_xgemm_direct"}
# Oclgrind gets a problem with edges in every dimension, and more than one step of K.
_SIMULATED_SIZE = "33x35x67"

_Planner = Callable[[Program, Sequence[GemmCall], Config], Plan]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Products:
    """A problem's fields. Its time is that of one product at each of its `sizes`, such as "64x64x64 512x512x64"."""

    sizes: str
    precision: int = 32
    layout: str = "row"
    transpose: str = "nn"

    @property
    def calls(self) -> list[GemmCall]:
        sizes = [Size(*map(int, word.split("x"))) for word in self.sizes.split()]
        return [GemmCall(size, self.layout, self.transpose) for size in sizes]


def stored_problem(path: Path, values: Mapping[str, Any]) -> Problem:
    """Return a stored problem, from the file to which its program was saved."""
    kernel = DIRECT if values["op"] == OPERATION_NAMES[DIRECT] else INDIRECT
    fields = Products(**{name: value for name, value in values.items() if name != "op"})
    return problem_of(kernel, Program.load(path), path, fields)


def problem_of(kernel: str, program: Program, path: Path, fields: Products) -> Problem:
    """Return the problem of INDIRECT or DIRECT. `path` is where the program is saved."""
    shipped = program.shipped[kernel]
    designs = designs_of(program.family)[kernel]
    shipped_design = list(designs)[shipped.get("GEMMK", 0)]
    if shipped_design == "tiled":
        # SYRK and its like share these parameters, and under GEMMK=1 they skip the wrong triangle's tiles.
        designs = {"tiled": designs["tiled"]}
    planner = indirect_plan if kernel == INDIRECT else direct_plan

    # The first kernel's default is the problem's.
    kernels = [_kernel(shipped_design, designs[shipped_design], shipped, program, planner)]
    starts = []
    for name, design in designs.items():
        if name != shipped_design:
            kernels.append(_kernel(name, design, design.starts[0], program, planner))
        starts += [Candidate(name, config) for config in design.starts]

    operation = Operation(
        name=OPERATION_NAMES[kernel],
        fields=Products,
        buffers=lambda p: buffers_of(p.calls, p.precision),
        kernels=kernels,
        inputs=_inputs,
        reference=_reference,
        tolerance=lambda p: Tolerance(max_error=0),
        flops=lambda p: sum(2 * call.size.volume for call in p.calls),
    )
    return Problem(with_origin(operation, "clblast", path=str(path.resolve())), fields, starts=starts)


def _kernel(name: str, design: Design, default: Config, program: Program, planner: _Planner) -> Kernel:
    space = functools.cache(lambda: design.space(default))
    return Kernel(
        name=name,
        space=lambda p: space(),
        default=lambda p, device: {parameter: default[parameter] for parameter in design.values},
        plan=lambda p, config: planner(program, p.calls, config),
        small=lambda p, config: dataclasses.replace(p, sizes=_SIMULATED_SIZE),
    )


def _inputs(p: Products, rng: np.random.Generator) -> Arrays:
    inputs = {}
    for call in p.calls:
        for name, storage in zip(buffer_names(call.size)[:2], call.storages[:2], strict=True):
            inputs[name] = exact_elements(storage, DTYPE_OF_PRECISION[p.precision], rng)
    return inputs


def _reference(p: Products, inputs: Arrays) -> Arrays:
    outputs = {}
    for call in p.calls:
        a, b, c = buffer_names(call.size)
        outputs[c] = call.product(inputs[a], inputs[b])
    return outputs
