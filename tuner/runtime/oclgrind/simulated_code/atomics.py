"""The two uses of atomics that are races to Oclgrind, and right on devices.

A *guess* is a plain read whose value an atomic then puts to the test, so that a stale value only costs time:

    do { seen = *sum; } while (atomic_cmpxchg(sum, seen, seen + term) != seen);
    if (value > *top) atomic_max(top, value);

A *signal* is an atomic beside a fence, by which a work-group tells others that its results are ready.
"""

import re

from tuner.runtime.oclgrind.simulated_code.data_flow import DataFlow
from tuner.runtime.oclgrind.simulated_code.llvm_text import (
    GLOBAL,
    POINTER,
    PRIVATE,
    Instruction,
    Module,
    address_space,
    plain_name,
)

# Made with a stale guess, these change nothing that they should not.
FORGIVING_ATOMIC = re.compile(r"atom(ic)?_(cmpxchg|min|max|or|and)")
# The arguments of an atomic function: its pointer, and its first value, which in a cmpxchg is the expected one.
_ATOMIC_POINTER, _ATOMIC_VALUE = 0, 1
# For each type that can be read atomically: the integer of its width, and that integer's letter in a mangled name.
_WORDS = {"i32": ("i32", "j"), "float": ("i32", "j"), "i64": ("i64", "m"), "double": ("i64", "m")}


def make_guesses_atomic(module: Module) -> None:
    """Turn each guess into an atomic read.

    Passing over its reports would not do. Oclgrind keeps only a work-item's first plain read of an address, so a guess
    would hide a later read of the result that lacks its barrier.
    """
    atomics = [each for each in module.instructions if FORGIVING_ATOMIC.fullmatch(plain_name(each.callee))]
    if not atomics:
        return

    flow = DataFlow(module)
    for load in module.instructions:
        if load.opcode == "load" and _space_of(load) != PRIVATE and _loaded_type(load) in _WORDS:
            places = flow.targets(load, POINTER)
            rivals = [each for each in atomics if flow.targets(each, _ATOMIC_POINTER) & places]
            if rivals and _is_guess(load, rivals, module, flow):
                _make_atomic(load, module)


def has_signals(module: Module) -> bool:
    """Say whether a kernel has a fence and an atomic on global memory, and listens to that or to a volatile value."""
    has_fence = any(plain_name(each.callee).endswith("mem_fence") for each in module.instructions)
    atomics = [each for each in module.instructions if _is_atomic(each) and _space_of(each) == GLOBAL]
    loads = [each for each in module.instructions if each.opcode == "load" and _space_of(each) == GLOBAL]

    uses_an_answer = any(each.result in module.used for each in atomics)
    polls = any("volatile" in each.parts[0] for each in loads)
    return has_fence and bool(atomics) and (uses_an_answer or polls)


def _space_of(access: Instruction) -> int:
    """Return the address space that a load, a store or an atomic touches."""
    return address_space(access.parts[_ATOMIC_POINTER if access.opcode == "call" else POINTER])


def _is_guess(load: Instruction, atomics: list[Instruction], module: Module, flow: DataFlow) -> bool:
    """Say whether a load gives a compare-and-swap its old value, or only decides whether one of the atomics is made."""
    read = flow.dependents([load])
    swaps = [each for each in atomics if "cmpxchg" in each.callee and each.result in module.used]
    if any(read.feeds(each, _ATOMIC_VALUE) for each in swaps):
        return True

    guarded = [each for each in atomics if each.block in read.blocks and not _is_beside(load, each, module)]
    if not guarded or any(read.feeds(each, _ATOMIC_VALUE) for each in guarded):
        return False

    # Whatever else follows from the read must also wait for the atomic's answer, as in a search that claims a node.
    answered = flow.dependents(guarded)
    writes = [each for each in module.instructions if _writes_shared_memory(each) and each not in guarded]
    return all(answered.affects(each) for each in writes if read.affects(each))


def _is_beside(load: Instruction, atomic: Instruction, module: Module) -> bool:
    """Say whether the two are at different fixed places of one array, as a maximum and its index may be."""
    places = _fixed_index(load, POINTER, module), _fixed_index(atomic, _ATOMIC_POINTER, module)
    return load.function == atomic.function and None not in places and places[0] != places[1]


def _fixed_index(access: Instruction, part: int, module: Module) -> int | None:
    """Return the last index of a pointer where that is a literal. A variable or an argument itself is at 0."""
    if literal := re.search(r"getelementptr .* i\d+ (\d+)\)", access.parts[part]):
        return int(literal[1])

    maker = next((each for each in module.instructions if each.result in access.names(part)), None)
    if maker is None:
        return 0
    if maker.opcode == "bitcast":
        return _fixed_index(maker, 0, module)
    index = maker.parts[-1].split()[-1]
    return int(index) if maker.opcode == "getelementptr" and index.isdigit() else None


def _is_atomic(instruction: Instruction) -> bool:
    return instruction.callee.startswith("_Z") and bool(re.match(r"atom(ic)?_", plain_name(instruction.callee)))


def _writes_shared_memory(instruction: Instruction) -> bool:
    if instruction.opcode == "store":
        return _space_of(instruction) != PRIVATE
    return _is_atomic(instruction) or plain_name(instruction.callee).startswith(("vstore", "write_image", "llvm.mem"))


def _loaded_type(load: Instruction) -> str:
    return load.parts[0].removeprefix("volatile ")


def _make_atomic(load: Instruction, module: Module) -> None:
    """Replace a load with an `atomic_or` of 0."""
    word, mangled = _WORDS[_loaded_type(load)]
    space = _space_of(load)
    pointer = f"{word} addrspace({space})*"
    symbol = f"_Z9atomic_orPU3AS{space}V{mangled}{mangled}"  # atomic_or(volatile SPACE word *, word)
    module.declare(word, symbol, f"{pointer}, {word}")

    # The load's place in the source is kept, for Oclgrind's reports.
    name = f"%guess.{load.line}"
    place = "".join(re.findall(r", !dbg !\d+", load.metadata))
    module.lines[load.line] = (
        f"  {name}.at = bitcast {load.parts[POINTER]} to {pointer}\n"
        f"  {name} = call spir_func {word} @{symbol}({pointer} {name}.at, {word} 0){place}\n"
        f"  {load.written_result} = bitcast {word} {name} to {_loaded_type(load)}"
    )
