"""Listing devices, choosing among them, and holding one against other runs."""
