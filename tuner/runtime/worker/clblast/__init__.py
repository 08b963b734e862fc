"""Calls of the user's CLBlast, which only a worker loads.

library.py    finding the library, and its C functions
stand_in.py   having it hand over the source that it would build
routine.py    checking and timing its GEMM routine; the parent calls these methods
"""
