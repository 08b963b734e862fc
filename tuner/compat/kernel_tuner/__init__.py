"""Kernel Tuner's `tune_kernel` and `run_kernel`, for OpenCL. docs/kernel-tuner.md says what differs.

A script moves over by changing one import:

    from tuner.compat.kernel_tuner import tune_kernel  # was: from kernel_tuner import tune_kernel
"""

from tuner.compat.kernel_tuner.interface import run_kernel, tune_kernel
from tuner.compat.kernel_tuner.observers import NVMLObserver

__all__ = ["NVMLObserver", "run_kernel", "tune_kernel"]
