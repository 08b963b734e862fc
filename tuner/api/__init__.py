"""Tuning from Python.

The public functions list every keyword, for `help()` and for editors. Each sorts them at once into the typed values
of `requests.py`, and only those travel further.
"""

from tuner.api.campaigns import tune
from tuner.api.kernels import run_kernel, tune_kernel
from tuner.api.loading import load_campaign

__all__ = ["load_campaign", "run_kernel", "tune", "tune_kernel"]
