"""The commands that work from what a folder already holds: `retry`, `verify` and `export c`."""
