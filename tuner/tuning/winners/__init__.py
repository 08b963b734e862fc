"""From a search's finalists to a published entry: timing them side by side, then the slower checks."""
