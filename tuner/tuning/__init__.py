"""Tuning problems on one open device, by joining the search, the runtime and the store.

Start at `device_tuner.py`. Its parts import one way, from the top of this list down:

    whole/        checking and timing a whole model, for `bench` and `run --whole`
    stored/       `retry`, `verify` and `export c`, which work from what a folder holds
    ranged/       a problem over a range of sizes
    searching/    the search loop of one problem
    winners/      from the finalists to a published entry
    recording/    a problem's trials in the store
    measuring/    one candidate's data, check, time and readings
    preflight/    the choice of devices, and what is refused before the first trial
"""
