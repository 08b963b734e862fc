"""Kernel Tuner's restrictions, as rules of a space."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

from tuner.compat.kernel_tuner.expressions import compiled, evaluate_with_variables
from tuner.core import Rule
from tuner.errors import InputError, unknown


def rules_of(restrictions: Any, names: Sequence[str]) -> list[Rule]:
    """Return the rules for None, one restriction or a list of them. `names` are the parameters, in their order."""
    if restrictions is None:
        return []
    listed = restrictions if isinstance(restrictions, list | tuple) else [restrictions]
    return [_Restriction(each, names) for each in listed]


class _Restriction:
    """A rule that says in `_reads` which parameters it reads, so that it is tried on no more configs than it must be.

    It is made from a string, a function of one dict, or a function of the parameters' values.
    """

    def __init__(self, given: Any, names: Sequence[str]) -> None:
        self._given = given
        self.__name__ = given if isinstance(given, str) else getattr(given, "__name__", "")
        if isinstance(given, str):
            compiled(given)  # Refuses bad syntax at once.
            words = re.findall(r"\w+", given)
            self._reads = [name for name in names if name in words]
            return

        if not callable(given) or type(given).__module__.startswith("constraint"):
            raise InputError(f"restrictions: a {type(given).__name__} is not supported; give a string or a function")

        # Its arguments are filled by name where all are parameters' names, and else in the parameters' order.
        required = [name for name, each in inspect.signature(given).parameters.items() if each.default is each.empty]
        strangers = [name for name in required if name not in names]
        self._reads = list(names) if strangers else required
        self._takes_dict = len(required) == 1 and bool(strangers)
        if not self._takes_dict and len(required) != len(self._reads):
            raise InputError(f"restrictions: {unknown('parameter', strangers[0], names)}")

    def __call__(self, config: dict[str, Any]) -> object:
        try:
            if isinstance(self._given, str):
                return evaluate_with_variables(self._given, config)
            if self._takes_dict:
                return self._given(dict(config))
            return self._given(*map(config.get, self._reads))
        except NameError as error:
            raise InputError(f"restrictions: {self.__name__!r}: {error}") from error
