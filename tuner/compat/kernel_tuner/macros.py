"""Macros as Kernel Tuner writes them, which is as Python prints their values. So True is `True`, and not 1."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.compat.kernel_tuner.expressions import pasted
from tuner.compat.kernel_tuner.grid import LaunchGrid
from tuner.core import Config

TuneParams = Mapping[str, Sequence[Any]]


def usual_macros(grid: LaunchGrid, space: TuneParams, config: Config) -> dict[str, str]:
    """Return the macros of the parameters and of the grid."""
    return macro_texts({**grid.macros(config), **_as_given(config, space)}, space, config)


def macro_texts(defines: Mapping[str, Any], space: TuneParams, config: Config) -> dict[str, str]:
    """Return the text of each macro, from a value, a function of the config, or a string that names parameters."""
    values = _as_given(config, space)

    def text(value: Any) -> str:
        if isinstance(value, str):
            return pasted(value, values)
        return str(value(dict(values)) if callable(value) else value)

    return {name: " ".join(text(value).splitlines()) for name, value in defines.items()}


def _as_given(config: Config, space: TuneParams) -> dict[str, Any]:
    """Return a config with the script's own floats, since float32's 0.1 prints as 0.10000000149 once it is Python's."""
    values = dict(config)
    for name, value in config.items():
        if isinstance(value, float):
            narrow = (each for each in space[name] if isinstance(each, np.float16 | np.float32))
            values[name] = next((each for each in narrow if float(each) == value), value)
    return values
