"""Amounts: the sizes and values that a user gives as numbers, expressions or functions of the config."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tuner.core import describe_config, parse
from tuner.core.plan import Misfit
from tuner.errors import InputError, located

Amount = int | str | Callable[[dict[str, Any]], Any]
"""A number, an expression, or a function of a dict that holds the config and the sizes."""


def evaluate(amount: Any, names: Mapping[str, Any]) -> Any:
    """Return an amount's value, where `names` holds the config and the sizes."""
    if isinstance(amount, str):
        return parse(amount)(names)
    if not callable(amount):
        return amount

    try:
        return amount(dict(names))
    except (TypeError, AttributeError, KeyError, NameError) as error:
        code = getattr(amount, "__code__", None)
        which = f"{code.co_name} at {code.co_filename}, line {code.co_firstlineno}," if code else f"{amount!r:.60}"
        advice = 'It gets one dict of the config and the sizes, as in lambda c: c["A"]'
        raise InputError(f"the function {which} failed: {error!r}. {advice}") from error


def whole_number(amount: Any, names: Mapping[str, Any]) -> int:
    """Return an amount's value as an integer. Raise Misfit, which makes the config illegal, where it is none."""
    value = evaluate(amount, names)
    is_whole_float = isinstance(value, float | np.floating) and float(value).is_integer()
    if isinstance(value, int | np.integer) or is_whole_float:
        return int(value)
    raise Misfit(f"{amount!r} is {value!r}, which is not a whole number (see // and ceil_div)")


def launch_size(given: Any, names: Mapping[str, Any]) -> list[int]:
    """Return a launch's sizes or offsets from an amount, a list of amounts, or a function that gives either."""
    amounts = evaluate(given, names) if callable(given) else given
    return [whole_number(amount, names) for amount in as_amounts(amounts)]


def local_size(given: Any, names: Mapping[str, Any]) -> list[int] | None:
    """Return a launch's local size, or None where that, or its function, leaves it to the driver."""
    amounts = evaluate(given, names) if callable(given) else given
    return None if amounts is None else launch_size(amounts, names)


def global_offset(given: Any, names: Mapping[str, Any]) -> list[int] | None:
    """Return a launch's global offset, or None where it has none. Raise Misfit where it is negative."""
    if given is None:
        return None
    offsets = launch_size(given, names)
    if min(offsets, default=0) < 0:
        raise Misfit(f"global_offset is {offsets}, and cannot be negative")
    return offsets


def as_amounts(given: Any) -> list[Any]:
    """Return one amount, or a sequence of them, as a list."""
    return list(given) if isinstance(given, list | tuple | np.ndarray) else [given]


def require_names(amounts: Iterable[Any], known: Iterable[str], what: str) -> None:
    """Raise InputError, located at `what`, where an expression uses a name that is not known."""
    for amount in amounts:
        with located(what):
            if isinstance(amount, str):
                parse(amount).require(known)


def generate(what: str, function: Callable[[Any], Any], names: Mapping[str, Any], config: Mapping[str, Any]) -> Any:
    """Call a function that makes a source, options or an argument. Whatever it raises, the error names it."""
    try:
        return function(names)
    except Exception as error:
        which = getattr(function, "__name__", type(function).__name__)
        raise InputError(f"{what}: the function {which} failed on {describe_config(config)}: {error!r}") from error


class ReadRecorder(Mapping[str, Any]):
    """A mapping that notes which of its names were read."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))
