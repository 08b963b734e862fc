"""Checking and timing a whole model on one open device. Start at `bench.py`."""
