"""An OpenCL auto-tuner. Names load on first use, so that `import tuner.lookup` stays light."""

import importlib
from typing import TYPE_CHECKING, Any

from tuner.version import __version__ as __version__

if TYPE_CHECKING:
    from tuner.api import tune as tune
    from tuner.errors import DeviceError as DeviceError
    from tuner.errors import InputError as InputError
    from tuner.errors import NoWorkingConfig as NoWorkingConfig
    from tuner.errors import StorageError as StorageError
    from tuner.errors import TunerError as TunerError
    from tuner.space import Space as Space
    from tuner.tuning.result import Result as Result

_NAMES_BY_MODULE = {
    "api": ("tune",),
    "errors": ("DeviceError", "InputError", "NoWorkingConfig", "StorageError", "TunerError"),
    "space": ("Space",),
    "tuning.result": ("Result",),
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_MODULES = ("lookup", "ops", "search")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"tuner.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"tuner.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'tuner' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
