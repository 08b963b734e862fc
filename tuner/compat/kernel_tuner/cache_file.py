"""Reading Kernel Tuner's cache files."""

import contextlib
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.core import Candidate, Outcome
from tuner.errors import InputError

_MAX_CACHE_BYTES = 256 << 20


def read_cache(cache: Any, kernel: str, names: Sequence[str]) -> list[dict[Candidate, Outcome]]:
    """Return a cache file's times as a campaign's `guides`. `names` are the parameters that a config must have."""
    if not cache:
        return []

    path = Path(cache if str(cache).endswith(".json") else f"{cache}.json")
    if not path.exists():
        warnings.warn(f"{path} is not written; a checked kernel's trials are kept in results/trials.db", stacklevel=3)
        return []
    if path.stat().st_size > _MAX_CACHE_BYTES:
        raise InputError(f"cache: {path} is larger than the limit of {_MAX_CACHE_BYTES >> 20} MiB")

    as_written = path.read_bytes()
    closed = as_written.rstrip(b", \r\n") + b"}}"  # An interrupted run leaves the file's braces open.
    for text in (as_written, closed):
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            rows = [row for row in json.loads(text)["cache"].values() if row.keys() >= set(names)]
            if not rows:
                warnings.warn(f"{path} has no config with these parameters, so it guides nothing", stacklevel=3)
            return [{_candidate(row, kernel, names): _outcome(row) for row in rows}]
    raise InputError(f"cache: {path} is not a cache file of Kernel Tuner's")


def _candidate(row: Mapping[str, Any], kernel: str, names: Sequence[str]) -> Candidate:
    return Candidate(kernel, {name: row[name] for name in names})


def _outcome(row: Mapping[str, Any]) -> Outcome:
    """Return a row's outcome. Its time is in milliseconds, or is a word where the config failed."""
    numbers = {name: value for name, value in row.items() if isinstance(value, int | float)}
    if numbers.get("time", 0) > 0:
        return Outcome("ok", (1e6 * numbers["time"],), measurements=numbers)
    return Outcome("build_failed")
