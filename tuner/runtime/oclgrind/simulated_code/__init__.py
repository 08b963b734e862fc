"""Changing what Oclgrind is given, so that it can run more kernels and its reports can be trusted.

Most changes are made to the text of LLVM's intermediate code, where macros, comments and dead branches are gone.
"""
