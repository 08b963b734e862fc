"""An argument that a function makes from the config."""

from collections.abc import Iterable, Mapping
from typing import Any

from tuner.core import Config, describe_config
from tuner.core.space import config_key
from tuner.errors import InputError
from tuner.user.amounts import ReadRecorder, as_amounts, generate, require_names, whole_number
from tuner.user.arguments import Derived
from tuner.user.slots import Slot, array_under, read_argument

_CACHED_RESULTS = 16


class DerivedSlot:
    """A `Derived` argument, with a cache of its latest results.

    A search plans far more configs than it runs, and the arrays may be large. So a result is kept under only those
    parameters that the function read, and serves every config that agrees in them.
    """

    def __init__(self, derived: Derived, name: str, known: Iterable[str]) -> None:
        if not callable(derived.function):
            raise InputError(f"{name}: Derived takes a function of the config")
        self.function = derived.function
        self.shape = None if derived.shape is None else as_amounts(derived.shape)
        require_names(self.shape or [], known, name)
        self._name = name
        self._known = known
        self._cache: dict[frozenset[tuple[str, Any]], Slot] = {}  # The most recently used is last.

    def resolve(self, sizes: Mapping[str, Any], config: Config) -> Slot:
        """Return the argument for a config."""
        whole_key = config_key(config)
        key = next((read for read in self._cache if read <= whole_key), None)
        if key is None:
            names = ReadRecorder({**sizes, **config})
            made = generate(self._name, self.function, names, config)
            slot = read_argument(made, self._name, self._known)
            self._require_declared_shape(slot, names)
            key = config_key({name: value for name, value in config.items() if name in names.read})
        else:
            slot = self._cache.pop(key)

        self._cache[key] = slot
        if len(self._cache) > _CACHED_RESULTS:
            del self._cache[next(iter(self._cache))]
        return slot

    def _require_declared_shape(self, slot: Slot, names: ReadRecorder) -> None:
        if self.shape is None:
            return
        if (array := array_under(slot)) is None:
            raise InputError(f"{self._name}: Derived has a shape, so its function must return an array or an image")

        declared = [whole_number(size, names) for size in self.shape]
        made = [whole_number(size, names) for size in array.shape]
        if made != declared:
            read = describe_config({name: names[name] for name in sorted(names.read)})
            raise InputError(
                f"{self._name}: its function gives the shape {made}, and shape={self.shape} gives {declared}"
                + (f", at {read}" if read else "")
            )
