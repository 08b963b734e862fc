"""Child processes, seen from their parent."""
