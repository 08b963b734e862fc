"""Starting one of our modules in another Python process."""

import sys
from pathlib import Path


def python_command(module: str, *arguments: str) -> list[str]:
    """Return the command that calls the `main` of one of our modules, in a fresh interpreter."""
    # -P keeps the current folder's files from shadowing libraries; ours may not be installed, so it is named.
    home = str(Path(__file__).parents[2])
    start = f"import sys; sys.path.append({home!r}); from {module} import main; main(*sys.argv[1:])"
    return [sys.executable, "-P", "-c", start, *arguments]
