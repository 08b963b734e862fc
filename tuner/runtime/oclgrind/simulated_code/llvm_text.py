"""Reading the text of an LLVM module, as far as Oclgrind's compiler writes it."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_NAME = r"[%@][-\w.$]+"
_SYMBOL = re.compile(r"@([-\w.$]+)\(")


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
    """A module's lines, which may be changed in place, and the functions that one of its kernels reaches."""

    def __init__(self, text: str, kernel: str) -> None:
        self.lines, self.kernel = text.splitlines(), kernel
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
    """Return 0 for private memory, 1 for global, 2 for constant and 3 for local."""
    pointer_type = re.split(r" [%@]| getelementptr| bitcast", typed_pointer)[0]
    space = re.search(r"addrspace\((\d)\)\*?[^*]*$", pointer_type)
    return int(space[1]) if space else 0


def split_list(text: str) -> list[str]:
    """Split at the commas that are outside all brackets, up to a closing bracket that was not opened."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([{<") - (character in ")]}>")
        if depth < 0:
            break
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def _functions(lines: list[str]) -> Iterator[tuple[str, Function]]:
    function, name, block = None, "", ""
    for number, line in enumerate(lines):
        if line.startswith("define") and (symbol := _SYMBOL.search(line)):
            name, block = symbol[1], f"{symbol[1]}%entry"
            function = Function({name + each.split()[-1]: each for each in split_list(line[symbol.end() :])})
            yield name, function
        elif line == "}":
            function = None
        elif function and (label := re.match(r"([-\w.$]+):", line)):
            block = f"{name}%{label[1]}"
        elif function and line.startswith(("    ", "  ]")):  # A switch has a line for each case.
            function.instructions[-1].parts.append(line.strip())
        elif function and line.strip():
            function.instructions.append(_instruction(number, name, block, line))


def _instruction(number: int, function: str, block: str, line: str) -> Instruction:
    match = re.fullmatch(rf"\s*(?:({_NAME}) = )?(?:\w*tail )?(\w+) ?(.*?)((?:, ![a-z].*)?)", line)
    if not match:
        raise ValueError(f"no instruction in {line!r}")
    result, opcode, rest, metadata = match.groups()
    symbol = _SYMBOL.search(rest) if opcode == "call" else None
    callee, parts = (symbol[1], split_list(rest[symbol.end() :])) if symbol else ("", split_list(rest))
    return Instruction(number, function, block, function + result if result else "", opcode, callee, parts, metadata)
