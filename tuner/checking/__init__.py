"""Inputs, expected values and the comparison of outputs with them."""
