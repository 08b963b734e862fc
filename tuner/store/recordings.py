"""The arrays of kernels tuned in one call, kept so that `retry` and `verify` can run them without the script."""

import contextlib
import io
import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from tuner.core import Array, Arrays
from tuner.errors import InputError
from tuner.support.files import write_atomically
from tuner.support.fingerprint import fingerprint

MAX_BYTES = 512 << 20


class Recordings:
    """It owns the folder of arrays. Files are named by their content. One tuning may keep MAX_BYTES of them."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._spare_bytes = folder, MAX_BYTES
        self._names: dict[tuple[int, ...], tuple[Arrays, str | None]] = {}

    def save(self, arrays: Arrays) -> str | None:
        """Return the file's name, or None where there is no room."""
        identity = tuple(map(id, arrays.values()))
        if identity not in self._names:
            # The arrays are held, so that their ids stay theirs; the inputs and the last expected ones are enough.
            self._names = dict(list(self._names.items())[:1])
            self._names[identity] = arrays, self._write(arrays)
        return self._names[identity][1]

    def load(self, name: str | None) -> dict[str, Array]:
        if name is None:
            raise InputError(f"its arrays were past the {MAX_BYTES >> 20} MiB that are kept; run its script again")
        path = self._folder / f"{Path(name).name}.npz"
        try:
            with np.load(path, allow_pickle=False) as file:
                return {key: file[key] for key in file.files}
        except FileNotFoundError:
            raise InputError(f"{path} is gone, as after a later call with other data; run its script again") from None
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is damaged ({error}); delete it, and run its script again") from None

    def prune(self, in_use: Collection[str], older_than: float) -> None:
        """A newer file may belong to another run, whose first trial is not stored yet."""
        for path in self._folder.glob("*.npz"):
            with contextlib.suppress(OSError):
                if path.stem not in in_use and path.stat().st_mtime < older_than:
                    path.unlink()

    def _write(self, arrays: Arrays) -> str | None:
        name = fingerprint(dict(arrays))
        path = self._folder / f"{name}.npz"
        if not path.exists():
            if (nbytes := sum(array.nbytes for array in arrays.values())) > self._spare_bytes:
                return None
            self._spare_bytes -= nbytes
            content = io.BytesIO()
            np.savez(content, **arrays)  # type: ignore[arg-type]
            write_atomically(path, content.getvalue())
        return name
