"""What the report works out from trials, kept in files, so that only a problem that has changed is read again."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tuner.core.identity import digest
from tuner.store.records import Tuning
from tuner.support.files import write_atomically
from tuner.version import __version__

_SOURCES = [*Path(__file__).parent.glob("*.py"), *Path(__file__).parent.glob("templates/*.html")]
# Part of each stamp, so that a change to the report's code makes everything anew.
_CODE_DIGEST = digest([__version__, *(path.read_text(encoding="utf-8") for path in sorted(_SOURCES))])
_OUR_FILE = re.compile(r"[0-9a-f]{16,}\.json")


def stamp_of(tunings: Iterable[Tuning]) -> str:
    """Return a hash that changes with anything that a report shows of some tunings, without reading their trials.

    Trials are only ever added, so their count stands for them.
    """
    states = [[t.id, repr(t.run), t.problem, t.finished, t.entry, t.details, len(t.trials)] for t in tunings]
    return digest([_CODE_DIGEST, states])


class TextCache:
    """A folder of JSON values, each named by a hash of what it was made from. It is safe to delete."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._wanted: set[str] = set()

    def value(self, key: object, make: Callable[[], Any]) -> Any:
        """Return what `make` returns, as JSON has it. It is called only where nothing readable is kept for the key."""
        path = self._folder / f"{digest(key)}.json"
        self._wanted.add(path.name)
        with contextlib.suppress(OSError, ValueError):
            return json.loads(path.read_bytes())

        text = json.dumps(make())
        write_atomically(path, text, durable=False)
        return json.loads(text)

    def tidy(self) -> None:
        """Remove the values that this report did not ask for, and keep the rest out of version control."""
        for path in self._folder.glob("*.json"):
            if path.name not in self._wanted and _OUR_FILE.fullmatch(path.name):
                with contextlib.suppress(OSError):
                    path.unlink()
        if self._wanted and not (self._folder / ".gitignore").exists():
            write_atomically(self._folder / ".gitignore", "*\n", durable=False)
