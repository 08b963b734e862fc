"""T1 tuning files, in KTT's dialect and Kernel Tuner's."""

from tuner.formats.t1.reader import read_t1

__all__ = ["read_t1"]
