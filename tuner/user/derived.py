"""An argument that a function makes from the config."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tuner.core import Config
from tuner.core.space import config_key
from tuner.errors import InputError
from tuner.user.arguments import Derived, Slot, generate, read_argument

_KEPT = 16


class DerivedSlot:
    """It owns a Derived's latest results. A search plans far more configs than it runs, and the arrays may be large, so
    each result is kept under the values that the function read.
    """

    def __init__(self, derived: Derived, name: str, known: Iterable[str]) -> None:
        if not callable(derived.function):
            raise InputError(f"{name}: Derived takes a function of the config")
        self._function, self._name, self._known = derived.function, name, known
        self._made: dict[frozenset[tuple[str, Any]], Slot] = {}

    def resolve(self, sizes: Mapping[str, Any], config: Config) -> Slot:
        own = config_key(config)
        key = next((read for read in self._made if read <= own), None)
        if key is None:
            watched = _Watched({**sizes, **config})
            made = generate(self._name, self._function, watched, config)
            key = config_key({name: value for name, value in config.items() if name in watched.read})
            self._made[key] = read_argument(made, self._name, self._known)
        slot = self._made[key] = self._made.pop(key)
        self._made = dict(list(self._made.items())[-_KEPT:])
        return slot


class _Watched(Mapping[str, Any]):
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values, self.read = values, set[str]()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))
