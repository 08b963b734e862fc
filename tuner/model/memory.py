"""Sharing memory between tensors whose lives do not overlap. Pure logic."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Life(NamedTuple):
    """A tensor's size, and the first and last steps that use it."""

    nbytes: int
    first: int
    last: int


def assign_slots(lives: Mapping[Key, Life]) -> tuple[dict[Key, int], list[int]]:
    """Return each tensor's slot, and each slot's bytes.

    A slot is a whole buffer, so no alignment or sub-buffer is needed. No step works in place: what it reads and what it
    writes are alive together, and so never share a slot.

        step      0   1   2   3
        slot 0    [ a ]   [ c ]
        slot 1        [ b ]
    """
    slots: dict[Key, int] = {}
    tenants: list[list[Life]] = []

    # The largest go first, so a slot's first tenant decides its size.
    for key, life in sorted(lives.items(), key=lambda pair: -pair[1].nbytes):
        # The smallest free slot is the last. Taking it leaves the larger ones for tensors that live longer.
        smallest_first = reversed(range(len(tenants)))
        free = (slot for slot in smallest_first if not any(_overlap(life, other) for other in tenants[slot]))
        slot = next(free, len(tenants))
        if slot == len(tenants):
            tenants.append([])
        tenants[slot].append(life)
        slots[key] = slot
    return slots, [others[0].nbytes for others in tenants]


def _overlap(one: Life, other: Life) -> bool:
    return one.first <= other.last and other.first <= one.last
