"""Reading the text of an LLVM module, as far as Oclgrind's compiler writes it.

Each line of a function is taken apart like this:

    %sum = load float, float addrspace(1)* %at, align 4, !dbg !31
    ----   ---- -----  -----------------------  -------  --------
    result opcode  parts[0]      parts[1]       parts[2] metadata

So a load's pointer is its part 1. A store's value is its part 0, and its pointer its part 1.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_NAME = r"[%@][-\w.$]+"
_SYMBOL = re.compile(r"@([-\w.$]+)\(")
_LABEL = re.compile(r"([-\w.$]+):")
_INSTRUCTION = re.compile(
    rf"\s*(?:(?P<result>{_NAME}) = )?(?:\w*tail )?(?P<opcode>\w+) ?(?P<rest>.*?)(?P<metadata>(?:, ![a-z].*)?)"
)

# LLVM's numbers for OpenCL's address spaces.
PRIVATE, GLOBAL, CONSTANT, LOCAL = range(4)
# The part of a load or a store that is its pointer.
POINTER = 1


@dataclass(eq=False)
class Instruction:
    """One line of a function. Values are named `function%value` or `@global`, and blocks `function%label`.

    `parts` is the text after the opcode, split at its commas; for a call, its arguments. `metadata` ends the line.
    """

    line: int
    function: str
    block: str
    result: str
    opcode: str
    callee: str
    parts: list[str]
    metadata: str

    @property
    def written_result(self) -> str:
        """The result's name as the text has it, without its function's."""
        return self.result.removeprefix(self.function)

    def names(self, part: int | None = None) -> list[str]:
        """Return the values, blocks and types that the instruction, or one part of it, refers to."""
        text = ", ".join(self.parts) if part is None else self.parts[part]
        return [name if name[0] == "@" else self.function + name for name in re.findall(_NAME, text)]


@dataclass
class Function:
    """A defined function. `parameters` gives each one's declaration, by its name."""

    parameters: dict[str, str]
    instructions: list[Instruction] = field(default_factory=list)


class Module:
    """A module's text, seen from one of its kernels.

    Attributes:
        lines: The text, which may be changed in place. An entry may become several lines, but keeps its index.
        defined: Every function that has a body.
        functions: Those that the kernel reaches, itself included.
        instructions: All the instructions of those.
    """

    def __init__(self, text: str, kernel: str) -> None:
        self.lines = text.splitlines()
        self.kernel = kernel
        self.defined = dict(_functions(self.lines))

        self.functions: dict[str, Function] = {}
        waiting = [kernel]
        while waiting:
            if (name := waiting.pop()) in self.defined and name not in self.functions:
                self.functions[name] = self.defined[name]
                waiting += [each.callee for each in self.defined[name].instructions if each.callee]
        self.instructions = [each for function in self.functions.values() for each in function.instructions]

    @functools.cached_property
    def used(self) -> set[str]:
        """The names that some instruction refers to."""
        return {name for each in self.instructions for name in each.names()}

    def declare(self, result_type: str, symbol: str, parameter_types: str) -> None:
        """Declare a built-in function, unless the module has it."""
        if not any(line.startswith("declare") and f"@{symbol}(" in line for line in self.lines):
            self.lines.append(f"declare spir_func {result_type} @{symbol}({parameter_types})")

    def text(self) -> str:
        return "\n".join(self.lines)


def plain_name(symbol: str) -> str:
    """Return a function's name in OpenCL C: `_Z7barrierj` is `barrier`."""
    mangled = re.match(r"_Z(\d+)(.*)", symbol)
    return mangled[2][: int(mangled[1])] if mangled else symbol


def address_space(typed_pointer: str) -> int:
    """Return the address space that an operand such as `float addrspace(1)* %at` points into."""
    pointer_type = re.split(r" [%@]| getelementptr| bitcast", typed_pointer)[0]
    space = re.search(r"addrspace\((\d)\)\*?[^*]*$", pointer_type)
    return int(space[1]) if space else PRIVATE


def split_list(text: str) -> list[str]:
    """Split at the commas that are outside all brackets, up to a closing bracket that was not opened."""
    parts = [""]
    depth = 0
    for character in text:
        if character in "([{<":
            depth += 1
        elif character in ")]}>":
            depth -= 1

        if depth < 0:
            break
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def _functions(lines: list[str]) -> Iterator[tuple[str, Function]]:
    function = None
    name = block = ""
    for number, line in enumerate(lines):
        if line.startswith("define") and (symbol := _SYMBOL.search(line)):
            name = symbol[1]
            block = f"{name}%entry"
            declarations = split_list(line[symbol.end() :])
            function = Function({name + each.split()[-1]: each for each in declarations})
            yield name, function
        elif line == "}":
            function = None
        elif function and (label := _LABEL.match(line)):
            block = f"{name}%{label[1]}"
        elif function and line.startswith(("    ", "  ]")):  # A switch has a line for each case.
            function.instructions[-1].parts.append(line.strip())
        elif function and line.strip():
            function.instructions.append(_instruction(number, name, block, line))


def _instruction(number: int, function: str, block: str, line: str) -> Instruction:
    match = _INSTRUCTION.fullmatch(line)
    if not match:
        raise ValueError(f"no instruction in {line!r}")
    result, opcode, rest, metadata = match.groups()

    callee = ""
    if opcode == "call" and (symbol := _SYMBOL.search(rest)):
        callee = symbol[1]
        rest = rest[symbol.end() :]
    result = function + result if result else ""
    return Instruction(number, function, block, result, opcode, callee, split_list(rest), metadata)
