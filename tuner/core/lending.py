"""How the tuned problems of an operation lend their configs to problems that a table lacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False, kw_only=True)
class Lending:
    """An operation's idea of which problems are near each other.

    The nearest entry that may lend gives its config, which is then made legal for the borrower. Where every entry is
    too far away, the default config runs. Each function takes instances of the operation's `fields`.

    Args:
        place: `place(fields)` gives a problem's coordinates, on which a distance of 1 is about a doubling of its work.
        may_lend: `may_lend(lender, kernel, borrower)` says whether a winner of the named kernel may serve the borrower
            at all. A borrowed config is not checked again, so refuse whatever could be less accurate.
        penalty: `penalty(lender, borrower)` is added to the distance when lenders are ranked, for the differences
            that are no sizes.

    Example:
        >>> tuner.Lending(place=lambda p: [math.log2(p.rows)], may_lend=lambda a, kernel, b: a.dtype == b.dtype)
    """

    place: Callable[[Any], Sequence[float]]
    may_lend: Callable[[Any, str, Any], bool] = lambda lender, kernel, borrower: True
    penalty: Callable[[Any, Any], float] = lambda lender, borrower: 0.0
