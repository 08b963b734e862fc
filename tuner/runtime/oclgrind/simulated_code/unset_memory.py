"""Giving a kernel's private and local memory chosen contents, to see whether its results depend on them."""

import re

from tuner.core import Launch, LocalMemory
from tuner.runtime.oclgrind.simulated_code.llvm_text import LOCAL, PRIVATE, Module, split_list

# As floats these are zero, NaN, a very high value and a very low one. As integers they are 0, -1, high and low.
FILL_BYTES = (0x00, 0xFF, 0x7F, 0xFE)


def fill_unset_memory(module: Module, launch: Launch, byte: int) -> None:
    """Make each variable start full of a byte. The module must be unoptimised, so that it has all its variables."""
    for each in module.instructions:
        if each.opcode == "alloca":
            module.lines[each.line] += _fill_variable(module, each.written_result, each.parts[0], PRIVATE, byte)

    # The kernel's local variables are globals of the module: @name = ... addrspace(3) global TYPE undef, ...
    fills = []
    for line in list(module.lines):
        local = re.match(r"(?P<name>@\S+) = .*?addrspace\(3\) global (?P<rest>.*)", line)
        if local and local["name"] in module.used:
            value_type, _initializer = split_list(local["rest"])[0].rsplit(" ", 1)
            fills.append(_fill_variable(module, local["name"], value_type, LOCAL, byte))

    kernel = module.functions[module.kernel]
    for declaration, argument in zip(kernel.parameters.values(), launch.args, strict=True):
        if isinstance(argument, LocalMemory):
            pointer_type = re.sub(r"(addrspace\(3\)\*?).*", r"\1", declaration)
            pointer = declaration.split()[-1]
            fills.append(_fill(module, pointer_type, pointer, str(argument.nbytes), LOCAL, byte))

    # Every work-item fills all the local memory, and then waits for the others.
    module.declare("void", "_Z7barrierj", "i32")
    first = kernel.instructions[0].line
    module.lines[first] = "".join([*fills, "\n  call spir_func void @_Z7barrierj(i32 1)\n", module.lines[first]])


def _fill_variable(module: Module, variable: str, value_type: str, space: int, byte: int) -> str:
    """Return the instructions that fill a variable."""
    name = f"%fill.{variable[1:]}"
    # A type's size is the address of the second element of an array at 0.
    size = (
        f"\n  {name}.end = getelementptr {value_type}, {value_type}* null, i32 1"
        f"\n  {name}.size = ptrtoint {value_type}* {name}.end to i64"
    )
    return size + _fill(module, f"{value_type} addrspace({space})*", variable, f"{name}.size", space, byte)


def _fill(module: Module, pointer_type: str, pointer: str, size: str, space: int, byte: int) -> str:
    """Return the instructions that fill `size` bytes at a pointer."""
    name = f"%fill.{pointer[1:]}.at"
    symbol = f"llvm.memset.p{space}i8.i64"
    bytes_type = f"i8 addrspace({space})*"
    module.declare("void", symbol, f"{bytes_type}, i8, i64, i1")
    return (
        f"\n  {name} = bitcast {pointer_type} {pointer} to {bytes_type}"
        f"\n  call void @{symbol}({bytes_type} {name}, i8 {byte}, i64 {size}, i1 false)"
    )
