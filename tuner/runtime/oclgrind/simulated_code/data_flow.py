"""Following values through a kernel: where pointers lead, and what depends on an instruction's result.

The order of instructions is ignored, and a variable or an array counts as one value.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tuner.runtime.oclgrind.simulated_code.llvm_text import Instruction, Module, address_space

_COPIES_A_POINTER = ("getelementptr", "bitcast", "addrspacecast", "phi", "select")


class Dependents(NamedTuple):
    """The values that follow from some results, and the blocks that run or not according to those."""

    values: set[str]
    blocks: set[str]

    def feeds(self, instruction: Instruction, part: int | None = None) -> bool:
        return not self.values.isdisjoint(instruction.names(part))

    def affects(self, instruction: Instruction) -> bool:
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
        found, size = Dependents({each.result for each in sources}, set()), -1
        while size != (size := len(found.values) + len(found.blocks)):
            for each in self._module.instructions:
                self._spread(each, found)
        return found

    def _spread(self, each: Instruction, found: Dependents) -> None:
        if each.opcode in ("br", "switch") and found.feeds(each):
            found.blocks.update(self._decided_by(each.block))
        elif each.opcode == "store" and not address_space(each.parts[1]) and found.affects(each):
            found.values.update(self.targets(each, 1))
        elif each.opcode == "ret" and found.feeds(each):
            found.values.add(each.function)
        elif callee := self._module.functions.get(each.callee):
            found.values.update(name for at, name in enumerate(callee.parameters) if found.feeds(each, at))
            if each.block in found.blocks:
                found.blocks.update(inner.block for inner in callee.instructions)
            if each.result and each.callee in found.values:
                found.values.add(each.result)
        elif each.result and (
            found.feeds(each)
            or (each.opcode == "load" and self.targets(each, 1) & found.values)
            or (each.opcode == "phi" and found.blocks.intersection(each.names()))
        ):
            found.values.add(each.result)

    def _decided_by(self, branching: str) -> set[str]:
        """Return the blocks between a branch and the place where all its ways have met again."""
        met = self._on_every_way_out[branching] - {branching}
        between, waiting = set[str](), list(self._successors[branching])
        while waiting:
            if (block := waiting.pop()) not in between and block not in met:
                between.add(block)
                waiting += self._successors[block]
        return between

    @functools.cached_property
    def _on_every_way_out(self) -> dict[str, set[str]]:
        """Each block's post-dominators."""
        found = {block: set(self._successors) if later else {block} for block, later in self._successors.items()}
        size = -1
        while size != (size := sum(map(len, found.values()))):
            for block, later in reversed(self._successors.items()):
                if later:
                    found[block] = {block} | set.intersection(*(found[each] for each in later))
        return found

    @functools.cached_property
    def _targets(self) -> dict[str, set[str]]:
        """Where each pointer may lead. The pointers that are kept in a variable `v` are under `*v`."""
        module, found = self._module, defaultdict[str, set[str]](set)
        variables = [each.result for each in module.instructions if each.opcode == "alloca"]
        variables += [line.split()[0] for line in module.lines if line.startswith("@")]
        variables += [name for name, text in module.functions[module.kernel].parameters.items() if "addrspace" in text]
        found.update({name: {name} for name in variables})

        size = -1
        while size != (size := sum(map(len, found.values()))):
            for each in module.instructions:
                if each.opcode in _COPIES_A_POINTER:
                    found[each.result] |= _union(found, each.names())
                elif each.opcode == "load":
                    found[each.result] |= _union(found, [f"*{name}" for name in _union(found, each.names(1))])
                elif each.opcode == "store":
                    for name in _union(found, each.names(1)):
                        found[f"*{name}"] |= _union(found, each.names(0))
                elif each.opcode == "ret":
                    found[each.function] |= _union(found, each.names())
                elif callee := module.functions.get(each.callee):
                    found[each.result or "nothing"] |= found[each.callee]
                    for at, name in enumerate(callee.parameters):
                        found[name] |= _union(found, each.names(at))
        return found


def _union(sets: dict[str, set[str]], names: Iterable[str]) -> set[str]:
    return {member for name in names for member in sets.get(name, ())}
