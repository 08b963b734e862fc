"""Half-precision arithmetic for Oclgrind, which has none: halves are kept as integers, and computed as floats."""

import re
from typing import Literal

from tuner.runtime.oclgrind.simulated_code.llvm_text import Instruction, Module, plain_name

_HALF = re.compile(r"(?<![-\w.$%@\"])half\b(?![-.:\"])")
_TYPED_VALUE = re.compile(r"(.*?)(<\d+ x \w+>|\b(?:half|float|double|i\d+)\b) (?:noundef |signext |zeroext )*(.*)")
_ARITHMETIC = ("fadd", "fsub", "fmul", "fdiv", "frem", "fneg", "fcmp")
_CONVERSIONS = ("fpext", "fptrunc", "sitofp", "uitofp", "fptosi", "fptoui")
_FAST_MATH = re.compile(r"\b(select|phi|call)( (?:fast|nnan|ninf|nsz|arcp|contract|afn|reassoc))+")


def compute_halves_as_floats(module: Module) -> None:
    """Rewrite a module that has half values. One that only has pointers to halves stays as it is."""
    every = [each for function in module.defined.values() for each in function.instructions]
    if not any(re.search(r"(?<![%@.])\bhalf[ >](?!addrspace)", module.lines[each.line]) for each in every):
        return
    for each in every:
        if _HALF.search(module.lines[each.line]) and _computes(each, module):
            _Widening(module, each).rewrite()

    for number, line in enumerate(module.lines):
        if line.startswith("declare") and "@llvm." in line and _HALF.search(line):
            module.lines[number] = ""
        elif not line.startswith("!"):
            line = re.sub(r"\b0xH([0-9A-F]{4})\b", lambda bits: str(int(bits[1], 16)), _HALF.sub("i16", line))
            module.lines[number] = _FAST_MATH.sub(r"\1", line)


def _computes(each: Instruction, module: Module) -> bool:
    if each.opcode != "call":
        return each.opcode in _ARITHMETIC or each.opcode in _CONVERSIONS
    is_built_in = each.callee not in module.defined
    takes_values = all(_TYPED_VALUE.match(part) and not re.search(r"\*|\bptr\b", part) for part in each.parts)
    return bool(each.result) and is_built_in and takes_values


class _Widening:
    """Replaces one instruction with its operands' conversions to float, its float form, and the conversion back."""

    def __init__(self, module: Module, instruction: Instruction) -> None:
        self._module, self._instruction, self._lines = module, instruction, list[str]()

    def rewrite(self) -> None:
        each = self._instruction
        forms = {"call": self._call, **dict.fromkeys(_CONVERSIONS, self._conversion)}
        result_type, computation = forms.get(each.opcode, self._arithmetic)()
        if "half" in result_type:
            wide = f"{result_type.replace('half', 'float')} {self._emit(computation)}"
            computation = f"call spir_func {result_type} @{_converter(self._module, result_type, 'narrow')}({wide})"
        result = each.result.removeprefix(each.function)
        self._module.lines[each.line] = "\n".join([*self._lines, f"  {result} = {computation}{each.metadata}"])

    def _arithmetic(self) -> tuple[str, str]:
        each = self._instruction
        flags, half_type, first = _split(each.parts[0])
        operands = ", ".join(self._widened(half_type, value) for value in [first, *each.parts[1:]])
        computation = f"{each.opcode} {flags}{half_type.replace('half', 'float')} {operands}"
        return "i1" if each.opcode == "fcmp" else half_type, computation

    def _conversion(self) -> tuple[str, str]:
        each = self._instruction
        source, result_type = each.parts[0].rsplit(" to ", 1)
        _, source_type, value = _split(source)
        wide_source, wide_result = (text.replace("half", "float") for text in (source_type, result_type))
        opcode = "bitcast" if wide_source == wide_result else each.opcode
        return result_type, f"{opcode} {wide_source} {self._widened(source_type, value)} to {wide_result}"

    def _call(self) -> tuple[str, str]:
        each = self._instruction
        result_type = _split(self._module.lines[each.line].partition("call ")[2])[1]
        typed = [_split(part)[1:] for part in each.parts]
        types = [value_type.replace("half", "float") for value_type, _ in typed]
        arguments = ", ".join(f"{wide} {self._widened(*pair)}" for wide, pair in zip(types, typed, strict=True))

        name, wide_result = plain_name(each.callee), result_type.replace("half", "float")
        if name.startswith("llvm."):
            symbol = name.replace("f16", "f32")
        else:
            overload, name = each.callee.partition(name)[2].replace("Dh", "f"), name.replace("_half", "_float")
            symbol = f"_Z{len(name)}{name}{overload}"
        self._module.declare(wide_result, symbol, ", ".join(types))
        return result_type, f"call spir_func {wide_result} @{symbol}({arguments})"

    def _widened(self, value_type: str, value: str) -> str:
        if "half" not in value_type:
            return value
        wide_type, symbol = value_type.replace("half", "float"), _converter(self._module, value_type, "widen")
        return self._emit(f"call spir_func {wide_type} @{symbol}({value_type} {value})")

    def _emit(self, computation: str) -> str:
        name = f"%wide.{self._instruction.line}.{len(self._lines)}"
        self._lines.append(f"  {name} = {computation}")
        return name


def _converter(module: Module, half_type: str, direction: Literal["widen", "narrow"]) -> str:
    """Return the name of a function that converts through a variable, with `vload_half` or `vstore_half`."""
    width, wide_type = "".join(re.findall(r"\d+", half_type)), half_type.replace("half", "float")
    symbol, access = f"tuner.{direction}{width}", ("vload_half" if direction == "widen" else "vstore_half") + width
    if any(line.startswith("define") and f"@{symbol}(" in line for line in module.lines):
        return symbol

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
