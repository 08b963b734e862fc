"""Choosing configs through Optuna, and confirming the winner. It is handed a function that measures."""

from tuner.search.minimization import Minimum, minimize
from tuner.search.sampler import Sampler

__all__ = ["Minimum", "Sampler", "minimize"]
