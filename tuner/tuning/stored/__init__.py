"""Working with what a folder already holds: resuming, retrying, verifying and exporting."""
