"""T1 files, the Autotuning Association's JSON format for a tuning problem, in KTT's dialect and Kernel Tuner's.

`document.py` has the schema, `data.py` makes the arguments' arrays, and `reader.py` makes a campaign of both.
"""

from tuner.formats.t1.reader import read_t1

__all__ = ["read_t1"]
