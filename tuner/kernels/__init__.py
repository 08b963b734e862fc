"""The built-in operations, and the code that they share.

An operation is a folder whose `__init__.py` defines `OPERATION`. The other folders serve the operations:

    convolutions/   kernels that several convolution operations share
    product/        the engine that multiplies matrices, in several designs
    common/         fields, epilogues, launch geometry and storage; it imports nothing else from here
"""

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from tuner.core import Operation, with_origin


@functools.cache
def built_in_operations() -> Mapping[str, Operation]:
    """Return the operation of each folder that defines one, by its name."""
    folders = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]
    packages = [importlib.import_module(f"{__name__}.{folder}") for folder in folders]
    operations = [package.OPERATION for package in packages if hasattr(package, "OPERATION")]
    return {operation.name: with_origin(operation, "built-in") for operation in operations}
