"""Keeping a problem's trials in the store, so that a later run can resume or repeat them."""
