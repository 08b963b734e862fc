"""A range of sizes, which stands in the place of one size."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.core.expression import round_up
from tuner.errors import InputError, unknown
from tuner.lookup import spell_integer

Sizes = Mapping[str, int]
"""A value for each ranged field of a problem, by name."""

MAX_RANGES = 3
DEFAULT_MAX_CONFIGS = 4
# Sizes are passed to kernels, and worked with in C, as signed 64-bit integers at most.
_MAX_END = 2**62
# Rules that ask for round sizes mostly ask for multiples of one of these.
USUAL_DIVISORS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, *(2**power for power in range(4, 21)))
_PARTS = ("low", "high", "multiple_of", "seen")


@dataclass(frozen=True)
class Range:
    """Every size from `low` to `high`, to be tuned for at once. It is a constant of `tune_kernel`.

    Args:
        low: The least size, which is 1 or more.
        high: The greatest size. Both ends are included.
        multiple_of: Only its multiples are in the range, and the ends move inwards to the nearest of them.
        seen: Sizes that really occur, each as often as it matters. The choice of configs then follows these, in
            place of weighting every doubling of the size alike. The other sizes are still served.

    Raises:
        InputError: The range is empty or reversed, or a size in `seen` is outside it.

    Example:
        >>> tuner.tune_kernel(..., constants={"N": tuner.Range(1, 1 << 22)}, max_configs=3)
    """

    low: int
    high: int
    multiple_of: int = 1
    seen: Sequence[int] = ()

    def __post_init__(self) -> None:
        low, high = _size("low", self.low), _size("high", self.high)
        step = _size("multiple_of", self.multiple_of)
        if low > high:
            raise InputError(f"the range from {low} to {high} is reversed; give the least size first")
        if round_up(low, step) > high:
            raise InputError(f"the range from {low} to {high} is empty, since it has no multiple of {step}")
        object.__setattr__(self, "low", round_up(low, step))
        object.__setattr__(self, "high", high // step * step)
        object.__setattr__(self, "multiple_of", step)

        if isinstance(self.seen, str) or not isinstance(self.seen, Iterable):
            raise InputError(f"seen: give a list of sizes, not {self.seen!r:.60}")
        object.__setattr__(self, "seen", tuple(_size("seen", size) for size in self.seen))
        for size in self.seen:
            if size not in self:
                raise InputError(f"seen: {size} is outside the range {self}")

    @classmethod
    def parse(cls, given: Any) -> "Range":
        """Read a range as a campaign or a table has it.

        Args:
            given: A Range, a list of its two ends, or a dict of its arguments.

        Example:
            >>> tuner.Range.parse({"low": 8, "high": 512, "multiple_of": 8})
        """
        if isinstance(given, Range):
            return given
        if isinstance(given, list | tuple) and len(given) == 2:
            return cls(*given)
        if not isinstance(given, Mapping) or not {"low", "high"} <= given.keys():
            raise InputError(
                f"cannot read {given!r:.60}; give the two ends, as in [1, 512], or {{low = 8, high = 512, ...}} "
                "with multiple_of or seen"
            )
        if strangers := given.keys() - set(_PARTS):
            raise unknown("key", min(strangers), _PARTS)
        return cls(**given)

    def as_dict(self) -> dict[str, int]:
        """Return the range as a table's problem has it, which is without `seen`."""
        return {"low": self.low, "high": self.high, "multiple_of": self.multiple_of}

    def __contains__(self, size: int) -> bool:
        return self.low <= size <= self.high and size % self.multiple_of == 0

    def __str__(self) -> str:
        return f"{self.low}..{self.high}" + (f" by {self.multiple_of}" if self.multiple_of > 1 else "")


def largest_first(ranges: Mapping[str, Range]) -> Iterator[Sizes]:
    """Yield the largest sizes, then ever rounder ones below them, and then ever smaller ones.

    Where rules leave the largest sizes no config, they are likely to allow one of these.
    """
    for halvings in range(max(each.high for each in ranges.values()).bit_length()):
        yielded = []
        for divisor in USUAL_DIVISORS:
            sizes = {name: _at_most(each, each.high >> halvings, divisor) for name, each in ranges.items()}
            if sizes not in yielded:
                yielded.append(sizes)
                yield sizes


def _at_most(whole: Range, most: int, divisor: int) -> int:
    multiple = math.lcm(divisor, whole.multiple_of)
    return max(whole.low, most // multiple * multiple)


def describe_sizes(sizes: Sizes) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())


def used_as_a_macro(name: str) -> InputError:
    """Return the error for a ranged size that a program would need at its build."""
    return InputError(
        f"{name} is a range, and so cannot be a macro, since one build serves all its sizes. Give it in constants=, "
        f'and pass it to the kernel as an argument: tuner.Scalar("{name}", np.int32)'
    )


def _size(name: str, value: Any) -> int:
    try:
        size = spell_integer(value)
    except ValueError as error:
        raise InputError(f"a range's {name}: {error}") from None
    if not 1 <= size <= _MAX_END:
        raise InputError(f"a range's {name}: {size} is no size; give a whole number from 1 to 2**62")
    return size
