"""An OpenCL auto-tuner: every trial is checked, and every winner confirmed.

Where to start:

    tuner.tune_kernel    tune a kernel of your own, in one call
    tuner.run_kernel     run one config of it
    tuner.tune           tune a campaign, an ONNX model or a list of problems
    tuner.Operation      define an operation, for sweeps, competing kernels and pipelines
    tuner.lookup         read the tables of winners
    tuner.ops            run the built-in operations with their tuned configs

Names load on first use, so that `import tuner.lookup` stays light.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tuner.version import __version__ as __version__

# For type checkers and editors. At run time, `__getattr__` finds the same names through `_NAMES_BY_MODULE`.
if TYPE_CHECKING:
    from tuner.api import run_kernel as run_kernel, tune as tune, tune_kernel as tune_kernel
    from tuner.core.device import Device as Device
    from tuner.core.expression import ceil_div as ceil_div, round_up as round_up
    from tuner.core.image import ImageSampler as ImageSampler
    from tuner.core.kernel import Kernel as Kernel, Stage as Stage
    from tuner.core.lending import Lending as Lending
    from tuner.core.operation import Baseline as Baseline, Operation as Operation, Tolerance as Tolerance
    from tuner.core.plan import Buffer as Buffer, Launch as Launch, LocalMemory as LocalMemory, Plan as Plan
    from tuner.core.ranges import Range as Range
    from tuner.core.space import Space as Space
    from tuner.errors import (
        DeviceError as DeviceError,
        InputError as InputError,
        NoWorkingConfig as NoWorkingConfig,
        StorageError as StorageError,
        TunerError as TunerError,
        WrongModel as WrongModel,
    )
    from tuner.inference.model import Model as Model
    from tuner.report.notebook import Report as Report
    from tuner.support.source import load_source as load_source
    from tuner.tuning.result import Result as Result
    from tuner.user.arguments import (
        DataSet as DataSet,
        Derived as Derived,
        Image as Image,
        InOut as InOut,
        Local as Local,
        Out as Out,
        Scalar as Scalar,
        Scratch as Scratch,
        Step as Step,
        View as View,
    )

_CORE_TYPES = "Baseline", "Buffer", "Device", "Kernel", "Launch", "LocalMemory", "Operation", "Plan", "Space", "Stage"
_NAMES_BY_MODULE = {
    "api": ("run_kernel", "tune", "tune_kernel"),
    "core.image": ("ImageSampler",),
    "core.lending": ("Lending",),
    "core.ranges": ("Range",),
    "core": (*_CORE_TYPES, "Tolerance", "ceil_div", "round_up"),
    "errors": ("DeviceError", "InputError", "NoWorkingConfig", "StorageError", "TunerError", "WrongModel"),
    "inference.model": ("Model",),
    "report.notebook": ("Report",),
    "support.source": ("load_source",),
    "tuning.result": ("Result",),
    "user.arguments": ("DataSet", "Derived", "Image", "InOut", "Local", "Out", "Scalar", "Scratch", "Step", "View"),
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_MODULES = ("lookup", "observers", "ops", "search")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"tuner.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"tuner.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'tuner' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
