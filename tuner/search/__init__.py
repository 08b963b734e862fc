"""Choosing configs through Optuna, and confirming the winner. It is handed a function that measures."""
