"""The search loop of one problem, and what guides it."""
