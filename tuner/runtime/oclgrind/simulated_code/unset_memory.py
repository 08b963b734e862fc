"""Giving a kernel's private and local memory chosen contents, to see whether its results depend on them."""

import re

from tuner.core import Launch, LocalMemory
from tuner.runtime.oclgrind.simulated_code.llvm_text import Module, split_list

# As floats these are zero, NaN, a very high value and a very low one. As integers they are 0, -1, high and low.
FILL_BYTES = (0x00, 0xFF, 0x7F, 0xFE)


def fill_unset_memory(module: Module, launch: Launch, byte: int) -> None:
    """Make each variable start full of a byte. The module must be unoptimised, so that it has all its variables."""
    for each in module.instructions:
        if each.opcode == "alloca":
            variable = each.result.removeprefix(each.function)
            module.lines[each.line] += _fill_variable(module, variable, each.parts[0], 0, byte)

    kernel, fills = module.functions[module.kernel], []
    for line in list(module.lines):
        if (local := re.match(r"(@\S+) = .*?addrspace\(3\) global (.*)", line)) and local[1] in module.used:
            fills.append(_fill_variable(module, local[1], split_list(local[2])[0].rsplit(" ", 1)[0], 3, byte))
    for declaration, argument in zip(kernel.parameters.values(), launch.args, strict=True):
        if isinstance(argument, LocalMemory):
            pointer_type = re.sub(r"(addrspace\(3\)\*?).*", r"\1", declaration)
            fills.append(_fill(module, pointer_type, declaration.split()[-1], str(argument.nbytes), 3, byte))

    # Every work-item fills all the local memory, and then waits for the others.
    module.declare("void", "_Z7barrierj", "i32")
    first = kernel.instructions[0].line
    module.lines[first] = "".join([*fills, "\n  call spir_func void @_Z7barrierj(i32 1)\n", module.lines[first]])


def _fill_variable(module: Module, variable: str, value_type: str, space: int, byte: int) -> str:
    """A type's size is the address of the second element of an array at 0."""
    name = f"%fill.{variable[1:]}"
    size = (
        f"\n  {name}.end = getelementptr {value_type}, {value_type}* null, i32 1"
        f"\n  {name}.size = ptrtoint {value_type}* {name}.end to i64"
    )
    return size + _fill(module, f"{value_type} addrspace({space})*", variable, f"{name}.size", space, byte)


def _fill(module: Module, pointer_type: str, pointer: str, size: str, space: int, byte: int) -> str:
    name, symbol, bytes_type = f"%fill.{pointer[1:]}.at", f"llvm.memset.p{space}i8.i64", f"i8 addrspace({space})*"
    module.declare("void", symbol, f"{bytes_type}, i8, i64, i1")
    return (
        f"\n  {name} = bitcast {pointer_type} {pointer} to {bytes_type}"
        f"\n  call void @{symbol}({bytes_type} {name}, i8 {byte}, i64 {size}, i1 false)"
    )
