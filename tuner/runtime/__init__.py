"""Devices, worker processes, checking and timing: the only home of OpenCL calls."""
