"""The OpenCL loader layer that records a program's launches, and running a program under it. Start at `layer.c`."""
