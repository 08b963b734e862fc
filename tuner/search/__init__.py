"""Choosing configs through Optuna, and confirming the winner. It is handed a function that measures."""

from typing import TYPE_CHECKING, Any

from tuner.search.minimization import Minimum, minimize

if TYPE_CHECKING:
    from tuner.search.optuna_adapter import Sampler

__all__ = ["Minimum", "Sampler", "minimize"]


def __getattr__(name: str) -> Any:
    """Load the sampler, and with it Optuna, on first use."""
    if name != "Sampler":
        raise AttributeError(f"module 'tuner.search' has no attribute {name!r}")
    from tuner.search.optuna_adapter import Sampler

    return Sampler
