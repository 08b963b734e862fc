"""The tuner's search by itself, for any function of a config. It makes no OpenCL call.

`minimize` runs a whole search and returns a `Minimum`. `Sampler` is the same search inside your own Optuna study.

Example:
    space = tuner.Space({"A": [1, 2, 4], "B": [8, 16]}, rules=["A * B <= 32"])
    found = tuner.search.minimize(space, lambda config: config["B"] / config["A"])
    found.config  # {"A": 4, "B": 8}
"""

from typing import TYPE_CHECKING, Any

from tuner.search.minimization import Minimum, minimize

if TYPE_CHECKING:
    from tuner.search.optuna_adapter import Sampler

__all__ = ["Minimum", "Sampler", "minimize"]


def __getattr__(name: str) -> Any:
    """Load `Sampler`, and with it Optuna, on first use."""
    if name != "Sampler":
        raise AttributeError(f"module 'tuner.search' has no attribute {name!r}")
    from tuner.search.optuna_adapter import Sampler

    return Sampler


def __dir__() -> list[str]:
    """List `Sampler` before it is loaded too, so that `help()` shows it."""
    return sorted({*globals(), *__all__})
