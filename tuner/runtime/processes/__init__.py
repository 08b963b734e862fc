"""Worker processes, seen from their parent, and what the two say to each other."""
