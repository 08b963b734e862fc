"""An argument that a function makes from the config."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tuner.core import Config
from tuner.core.space import config_key
from tuner.errors import InputError
from tuner.user.amounts import generate
from tuner.user.arguments import Derived
from tuner.user.slots import Slot, read_argument

_CACHED_RESULTS = 16


class DerivedSlot:
    """A `Derived` argument, with a cache of its latest results.

    A search plans far more configs than it runs, and the arrays may be large. So a result is kept under only those
    parameters that the function read, and serves every config that agrees in them.
    """

    def __init__(self, derived: Derived, name: str, known: Iterable[str]) -> None:
        if not callable(derived.function):
            raise InputError(f"{name}: Derived takes a function of the config")
        self._function = derived.function
        self._name = name
        self._known = known
        self._cache: dict[frozenset[tuple[str, Any]], Slot] = {}  # The most recently used is last.

    def resolve(self, sizes: Mapping[str, Any], config: Config) -> Slot:
        """Return the argument for a config."""
        whole_key = config_key(config)
        key = next((read for read in self._cache if read <= whole_key), None)
        if key is None:
            names = _ReadRecorder({**sizes, **config})
            made = generate(self._name, self._function, names, config)
            key = config_key({name: value for name, value in config.items() if name in names.read})
            slot = read_argument(made, self._name, self._known)
        else:
            slot = self._cache.pop(key)

        self._cache[key] = slot
        if len(self._cache) > _CACHED_RESULTS:
            del self._cache[next(iter(self._cache))]
        return slot


class _ReadRecorder(Mapping[str, Any]):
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
