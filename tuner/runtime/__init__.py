"""Devices, worker processes, checking and timing: the only home of OpenCL calls.

Imports run one way, from the top of this list down:

    in_process/   running a plan in the caller's own process, as `tuner.ops` does
    layer/        recording the launches of another program, under a loader layer in C
    trials/       running a trial, from the parent's side. Start at `trials/runner.py`
    oclgrind/     simulating a winner's launches, to find faults that a device hides
    devices/      listing, choosing and locking devices
    agent/        devices on other machines, behind a small C program
    processes/    the parent's handle on a worker process
    worker/       a trial's steps, on either backend
    backends/     the OpenCL calls themselves
    machine/      drivers, sensors and cached measurements, with no OpenCL call
    protocol/     the values that the parent and a worker exchange
"""
