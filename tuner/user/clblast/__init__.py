"""CLBlast's two GEMM kernels as operations, made from the source that the user's library hands over.

program.py      that source, cut into its parts, and the parameters that the library ships for the device
spaces.py       the values, the rules and the first configs to try
plans.py        the launches that the library's routine makes for a config
operations.py   all of that as two problems
"""
