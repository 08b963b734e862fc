"""The built-in operations. Each folder here but `common` is one, and defines `OPERATION`."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from tuner.core import Operation, with_origin


@functools.cache
def built_in_operations() -> Mapping[str, Operation]:
    folders = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg and module.name != "common"]
    operations = [importlib.import_module(f"{__name__}.{folder}").OPERATION for folder in folders]
    return {operation.name: with_origin(operation, "built-in") for operation in operations}
