"""Helpers that know nothing of tuning: files, units, sources and hashes."""
