"""Half-precision arithmetic for Oclgrind, which has none: halves are kept as integers, and computed as floats.

%c = fadd half %a, %b      becomes      %wide.0 = call float @tuner.widen(i16 %a)
                                        %wide.1 = call float @tuner.widen(i16 %b)
                                        %wide.2 = fadd float %wide.0, %wide.1
                                        %c      = call i16 @tuner.narrow(float %wide.2)
"""

import re
from typing import Literal

from tuner.runtime.oclgrind.simulated_code.llvm_text import Instruction, Module, plain_name

# The type `half`, but not a name or a label that has the word in it.
_HALF = re.compile(r"(?<![-\w.$%@\"])half\b(?![-.:\"])")
_HALF_VALUE = re.compile(r"(?<![%@.])\bhalf[ >](?!addrspace)")
_HALF_LITERAL = re.compile(r"\b0xH([0-9A-F]{4})\b")
_TYPED_VALUE = re.compile(r"(.*?)(<\d+ x \w+>|\b(?:half|float|double|i\d+)\b) (?:noundef |signext |zeroext )*(.*)")
_ARITHMETIC = ("fadd", "fsub", "fmul", "fdiv", "frem", "fneg", "fcmp")
_CONVERSIONS = ("fpext", "fptrunc", "sitofp", "uitofp", "fptosi", "fptoui")
# Flags that LLVM refuses on an instruction once its values are integers.
_FAST_MATH = re.compile(r"\b(select|phi|call)( (?:fast|nnan|ninf|nsz|arcp|contract|afn|reassoc))+")


def compute_halves_as_floats(module: Module) -> None:
    """Rewrite a module that has half values. One that only has pointers to halves stays as it is."""
    every = [each for function in module.defined.values() for each in function.instructions]
    if not any(_HALF_VALUE.search(module.lines[each.line]) for each in every):
        return

    for each in every:
        if _HALF.search(module.lines[each.line]) and _computes(each, module):
            _Widening(module, each).rewrite()

    # What is left only moves halves, so they can become integers. Lines that begin with ! are metadata.
    for number, line in enumerate(module.lines):
        if line.startswith("declare") and "@llvm." in line and _HALF.search(line):
            module.lines[number] = ""
        elif not line.startswith("!"):
            line = _HALF.sub("i16", line)
            line = _HALF_LITERAL.sub(lambda bits: str(int(bits[1], 16)), line)
            module.lines[number] = _FAST_MATH.sub(r"\1", line)


def _computes(each: Instruction, module: Module) -> bool:
    """Say whether an instruction is arithmetic, a conversion, or a call of a built-in function on plain values."""
    if each.opcode != "call":
        return each.opcode in _ARITHMETIC or each.opcode in _CONVERSIONS
    is_built_in = each.callee not in module.defined
    takes_values = all(_TYPED_VALUE.match(part) and not re.search(r"\*|\bptr\b", part) for part in each.parts)
    return bool(each.result) and is_built_in and takes_values


class _Widening:
    """The replacement of one instruction: its operands' conversions to float, its float form, and the conversion back.

    `_arithmetic`, `_conversion` and `_call` each return the instruction's own result type, and its float form.
    """

    def __init__(self, module: Module, instruction: Instruction) -> None:
        self._module = module
        self._instruction = instruction
        self._lines: list[str] = []

    def rewrite(self) -> None:
        each = self._instruction
        if each.opcode == "call":
            result_type, computation = self._call()
        elif each.opcode in _CONVERSIONS:
            result_type, computation = self._conversion()
        else:
            result_type, computation = self._arithmetic()

        if "half" in result_type:
            wide = f"{_as_float(result_type)} {self._emit(computation)}"
            computation = f"call spir_func {result_type} @{_converter(self._module, result_type, 'narrow')}({wide})"
        last = f"  {each.written_result} = {computation}{each.metadata}"
        self._module.lines[each.line] = "\n".join([*self._lines, last])

    def _arithmetic(self) -> tuple[str, str]:
        each = self._instruction
        flags, half_type, first = _split(each.parts[0])
        operands = ", ".join(self._widened(half_type, value) for value in [first, *each.parts[1:]])
        computation = f"{each.opcode} {flags}{_as_float(half_type)} {operands}"
        return "i1" if each.opcode == "fcmp" else half_type, computation

    def _conversion(self) -> tuple[str, str]:
        each = self._instruction
        source, result_type = each.parts[0].rsplit(" to ", 1)
        _, source_type, value = _split(source)
        wide_source, wide_result = _as_float(source_type), _as_float(result_type)
        opcode = "bitcast" if wide_source == wide_result else each.opcode
        return result_type, f"{opcode} {wide_source} {self._widened(source_type, value)} to {wide_result}"

    def _call(self) -> tuple[str, str]:
        each = self._instruction
        _, result_type, _ = _split(self._module.lines[each.line].partition("call ")[2])
        wide_types, arguments = [], []
        for part in each.parts:
            _, value_type, value = _split(part)
            wide_types.append(_as_float(value_type))
            arguments.append(f"{_as_float(value_type)} {self._widened(value_type, value)}")

        symbol = _float_overload(each.callee)
        self._module.declare(_as_float(result_type), symbol, ", ".join(wide_types))
        return result_type, f"call spir_func {_as_float(result_type)} @{symbol}({', '.join(arguments)})"

    def _widened(self, value_type: str, value: str) -> str:
        if "half" not in value_type:
            return value
        symbol = _converter(self._module, value_type, "widen")
        return self._emit(f"call spir_func {_as_float(value_type)} @{symbol}({value_type} {value})")

    def _emit(self, computation: str) -> str:
        """Add an instruction before the one that is replaced, and return the name of its result."""
        name = f"%wide.{self._instruction.line}.{len(self._lines)}"
        self._lines.append(f"  {name} = {computation}")
        return name


def _as_float(value_type: str) -> str:
    return value_type.replace("half", "float")


def _float_overload(symbol: str) -> str:
    """Return the symbol of a built-in function's float form. In a mangled name, `Dh` is half and `f` is float."""
    name = plain_name(symbol)
    if name.startswith("llvm."):
        return name.replace("f16", "f32")

    parameter_types = symbol.partition(name)[2].replace("Dh", "f")
    name = name.replace("_half", "_float")
    return f"_Z{len(name)}{name}{parameter_types}"


def _converter(module: Module, half_type: str, direction: Literal["widen", "narrow"]) -> str:
    """Return the name of a function that converts through a variable, with `vload_half` or `vstore_half`."""
    width = "".join(re.findall(r"\d+", half_type))  # Empty for a scalar.
    wide_type = _as_float(half_type)
    symbol = f"tuner.{direction}{width}"
    if any(line.startswith("define") and f"@{symbol}(" in line for line in module.lines):
        return symbol

    access = f"vload_half{width}" if direction == "widen" else f"vstore_half{width}"
    built_in = f"_Z{len(access)}{access}tuner"  # Oclgrind goes by the name, and ignores the mangled types after it.
    variable = f"%bits = alloca {half_type}\n  %at = bitcast {half_type}* %bits to half*"
    if direction == "widen":
        module.declare(wide_type, built_in, "i64, half*")
        module.lines.append(
            f"define spir_func {wide_type} @{symbol}({half_type} %value) {{\n  {variable}\n"
            f"  store {half_type} %value, {half_type}* %bits\n"
            f"  %result = call spir_func {wide_type} @{built_in}(i64 0, half* %at)\n  ret {wide_type} %result\n}}"
        )
    else:
        module.declare("void", built_in, f"{wide_type}, i64, half*")
        module.lines.append(
            f"define spir_func {half_type} @{symbol}({wide_type} %value) {{\n  {variable}\n"
            f"  call spir_func void @{built_in}({wide_type} %value, i64 0, half* %at)\n"
            f"  %result = load {half_type}, {half_type}* %bits\n  ret {half_type} %result\n}}"
        )
    return symbol


def _split(typed_value: str) -> tuple[str, str, str]:
    """Return what comes before a type, the type, and the value after it."""
    match = _TYPED_VALUE.match(typed_value)
    if not match:
        raise ValueError(f"no type in {typed_value!r}")
    return match[1], match[2], match[3]
