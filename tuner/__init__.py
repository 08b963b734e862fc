"""An OpenCL auto-tuner. Names load on first use, so that `import tuner.lookup` stays light."""

import importlib
from typing import TYPE_CHECKING, Any

from tuner.version import __version__ as __version__

if TYPE_CHECKING:
    from tuner.accuracy import Tolerance as Tolerance
    from tuner.api import tune as tune
    from tuner.api import tune_kernel as tune_kernel
    from tuner.device import Device as Device
    from tuner.errors import DeviceError as DeviceError
    from tuner.errors import InputError as InputError
    from tuner.errors import NoWorkingConfig as NoWorkingConfig
    from tuner.errors import StorageError as StorageError
    from tuner.errors import TunerError as TunerError
    from tuner.expression import ceil_div as ceil_div
    from tuner.expression import round_up as round_up
    from tuner.kernel import Kernel as Kernel
    from tuner.kernel import Stage as Stage
    from tuner.operation import Baseline as Baseline
    from tuner.operation import Operation as Operation
    from tuner.plan import Buffer as Buffer
    from tuner.plan import Launch as Launch
    from tuner.plan import LocalMemory as LocalMemory
    from tuner.plan import Plan as Plan
    from tuner.report.notebook import Report as Report
    from tuner.source import load_source as load_source
    from tuner.space import Space as Space
    from tuner.tuning.result import Result as Result
    from tuner.user.arguments import InOut as InOut
    from tuner.user.arguments import Local as Local
    from tuner.user.arguments import Out as Out
    from tuner.user.arguments import Scalar as Scalar
    from tuner.user.arguments import Scratch as Scratch

_NAMES_BY_MODULE = {
    "accuracy": ("Tolerance",),
    "api": ("tune", "tune_kernel"),
    "device": ("Device",),
    "errors": ("DeviceError", "InputError", "NoWorkingConfig", "StorageError", "TunerError"),
    "expression": ("ceil_div", "round_up"),
    "kernel": ("Kernel", "Stage"),
    "operation": ("Baseline", "Operation"),
    "plan": ("Buffer", "Launch", "LocalMemory", "Plan"),
    "report.notebook": ("Report",),
    "source": ("load_source",),
    "space": ("Space",),
    "tuning.result": ("Result",),
    "user.arguments": ("InOut", "Local", "Out", "Scalar", "Scratch"),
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
