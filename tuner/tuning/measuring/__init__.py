"""Measuring one candidate: its data, its check and its readings."""
