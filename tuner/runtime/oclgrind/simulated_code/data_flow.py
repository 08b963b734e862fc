"""Following values through a kernel: where pointers lead, and what depends on an instruction's result.

The order of instructions is ignored, and a variable or an array counts as one value.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tuner.runtime.oclgrind.simulated_code.llvm_text import POINTER, PRIVATE, Instruction, Module, address_space

_COPIES_A_POINTER = ("getelementptr", "bitcast", "addrspacecast", "phi", "select")


class Dependents(NamedTuple):
    """The values that follow from some results, and the blocks that run or not according to those."""

    values: set[str]
    blocks: set[str]

    def feeds(self, instruction: Instruction, part: int | None = None) -> bool:
        """Say whether an instruction, or one part of it, takes one of the values."""
        return not self.values.isdisjoint(instruction.names(part))

    def affects(self, instruction: Instruction) -> bool:
        """Say whether the results decide an instruction's operands, or whether it runs at all."""
        return instruction.block in self.blocks or self.feeds(instruction)


class DataFlow:
    """The pointers and branches of one kernel."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._successors: dict[str, set[str]] = {each.block: set() for each in module.instructions}
        for each in module.instructions:
            if each.opcode in ("br", "switch"):
                self._successors[each.block] = set(each.names()) & self._successors.keys()

    def targets(self, instruction: Instruction, part: int) -> set[str]:
        """Return the variables and kernel arguments that an operand may point into."""
        return _union(self._targets, instruction.names(part))

    def dependents(self, sources: Iterable[Instruction]) -> Dependents:
        """Return all that follows from some instructions' results."""
        found = Dependents({each.result for each in sources}, set())
        for _ in _until_stable(lambda: len(found.values) + len(found.blocks)):
            for each in self._module.instructions:
                self._spread(each, found)
        return found

    def _spread(self, each: Instruction, found: Dependents) -> None:
        """Add what one instruction passes on. A function's name stands for the value that it returns."""
        is_private_store = each.opcode == "store" and address_space(each.parts[POINTER]) == PRIVATE
        if each.opcode in ("br", "switch") and found.feeds(each):
            found.blocks.update(self._decided_by(each.block))
        elif is_private_store and found.affects(each):
            found.values.update(self.targets(each, POINTER))
        elif each.opcode == "ret" and found.feeds(each):
            found.values.add(each.function)
        elif callee := self._module.functions.get(each.callee):
            found.values.update(name for at, name in enumerate(callee.parameters) if found.feeds(each, at))
            if each.block in found.blocks:
                found.blocks.update(inner.block for inner in callee.instructions)
            if each.result and each.callee in found.values:
                found.values.add(each.result)
        elif each.result and self._result_follows(each, found):
            found.values.add(each.result)

    def _result_follows(self, each: Instruction, found: Dependents) -> bool:
        if found.feeds(each):
            return True
        if each.opcode == "load":
            return not found.values.isdisjoint(self.targets(each, POINTER))
        # A phi's value is chosen by the block that control came from.
        return each.opcode == "phi" and not found.blocks.isdisjoint(each.names())

    def _decided_by(self, branching: str) -> set[str]:
        """Return the blocks between a branch and the place where all its ways have met again."""
        met = self._on_every_way_out[branching] - {branching}
        between: set[str] = set()
        waiting = list(self._successors[branching])
        while waiting:
            if (block := waiting.pop()) not in between and block not in met:
                between.add(block)
                waiting += self._successors[block]
        return between

    @functools.cached_property
    def _on_every_way_out(self) -> dict[str, set[str]]:
        """Each block's post-dominators: the blocks that every path from it to a return passes."""
        found = {block: set(self._successors) if later else {block} for block, later in self._successors.items()}
        for _ in _until_stable(lambda: sum(map(len, found.values()))):
            for block, later in reversed(self._successors.items()):
                if later:
                    found[block] = {block} | set.intersection(*(found[each] for each in later))
        return found

    @functools.cached_property
    def _targets(self) -> dict[str, set[str]]:
        """Where each pointer may lead. The pointers that are kept in a variable `v` are under `*v`."""
        module = self._module
        variables = [each.result for each in module.instructions if each.opcode == "alloca"]
        variables += [line.split()[0] for line in module.lines if line.startswith("@")]
        variables += [name for name, text in module.functions[module.kernel].parameters.items() if "addrspace" in text]
        found = defaultdict(set, {name: {name} for name in variables})

        for _ in _until_stable(lambda: sum(map(len, found.values()))):
            for each in module.instructions:
                self._follow_pointers(each, found)
        return found

    def _follow_pointers(self, each: Instruction, targets: defaultdict[str, set[str]]) -> None:
        """Add the targets that one instruction hands from pointer to pointer."""
        if each.opcode in _COPIES_A_POINTER:
            targets[each.result] |= _union(targets, each.names())
        elif each.opcode == "load":
            variables = _union(targets, each.names(POINTER))
            targets[each.result] |= _union(targets, [f"*{name}" for name in variables])
        elif each.opcode == "store":
            for name in _union(targets, each.names(POINTER)):
                targets[f"*{name}"] |= _union(targets, each.names(0))
        elif each.opcode == "ret":
            targets[each.function] |= _union(targets, each.names())
        elif callee := self._module.functions.get(each.callee):
            if each.result:
                targets[each.result] |= targets[each.callee]
            for at, name in enumerate(callee.parameters):
                targets[name] |= _union(targets, each.names(at))


def _until_stable(size: Callable[[], int]) -> Iterator[None]:
    """Yield for one round after another, until a round has left some sets' total size as it was."""
    while True:
        before = size()
        yield
        if size() == before:
            return


def _union(sets: dict[str, set[str]], names: Iterable[str]) -> set[str]:
    return {member for name in names for member in sets.get(name, ())}
