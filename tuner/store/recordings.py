"""The arrays of kernels tuned in one call, kept so that `retry` and `verify` can run them without the script."""

import contextlib
import io
import os
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from tuner.core import Array, Arrays
from tuner.errors import InputError
from tuner.support.files import PRIVATE_FILE, PRIVATE_FOLDER, cannot_write, write_atomically
from tuner.support.fingerprint import fingerprint

MAX_BYTES = 512 << 20
_GITIGNORE = "# These are copies of your own arrays, which `tuner retry` and `tuner verify` use.\n*\n"


class Recordings:
    """The folder of arrays, which only its owner can read, and which git ignores.

    Files are named by their content. One tuning may keep MAX_BYTES of them. Without `keeps`, arrays are only named, so
    that a later call that does keep them serves the earlier trials too.
    """

    def __init__(self, folder: Path, keeps: bool = True, data_sets: int = 1) -> None:
        self.keeps = keeps
        self._folder = folder
        # Each data set's inputs and expected values take turns, so only so many names are worth their arrays' memory.
        self._most_names = 2 * data_sets
        self._spare_bytes = MAX_BYTES
        # Names by the ids of the arrays, which saves hashing them. The arrays are held, so their ids stay theirs.
        self._names: dict[tuple[int, ...], tuple[Arrays, str | None]] = {}

    def save(self, arrays: Arrays) -> str | None:
        """Keep arrays, and return their file's name; or None where there is no room, or the folder is another's."""
        ids = tuple(map(id, arrays.values()))
        held, name = self._names.pop(ids) if ids in self._names else (arrays, self._keep(arrays))
        self._names = dict([*self._names.items(), (ids, (held, name))][-self._most_names :])
        return name

    def load(self, name: str | None) -> dict[str, Array]:
        """Return the arrays that `save` gave this name. Raise InputError, with the reason, where they are gone."""
        if name is None:
            raise InputError(
                f"its arrays were past the {MAX_BYTES >> 20} MiB that are kept, or {self._folder} was another user's; "
                "run its script again"
            )
        path = self._path(name)
        try:
            with np.load(path, allow_pickle=False) as file:
                return {key: file[key] for key in file.files}
        except FileNotFoundError:
            if not self.keeps:
                raise InputError(
                    "it was tuned with keep_data=False, so its arrays were not kept; run its script again to check it"
                ) from None
            raise InputError(
                f"{path} is gone, as after a later call with other data or with keep_data=False, or in a git clone; "
                "run its script again"
            ) from None
        except PermissionError:
            raise InputError(f"{path} is private to another user; run its script in your own folder") from None
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is damaged ({error}); delete it, and run its script again") from None

    def copy_from(self, folder: Path) -> None:
        """Add the files of another folder of arrays, except those that are private to another user."""
        for path in folder.glob("*.npz"):
            if os.access(path, os.R_OK) and self._is_ours() and not self._path(path.stem).exists():
                self._write(path.stem, path.read_bytes())

    def protect(self) -> None:
        """Close the folder, if there is one, to other users and to git. It may have been copied, or left open."""
        if not (self._folder.is_dir() and self._is_ours()):
            return
        modes = {self._folder: PRIVATE_FOLDER, **dict.fromkeys(self._folder.glob("*.npz"), PRIVATE_FILE)}
        for path, mode in modes.items():
            with contextlib.suppress(OSError):  # Some file systems have no modes.
                path.chmod(mode)
        if not (self._folder / ".gitignore").exists():
            write_atomically(self._folder / ".gitignore", _GITIGNORE)

    def stored_names(self) -> set[str]:
        return {path.stem for path in self._folder.glob("*.npz")}

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                self._path(name).unlink()

    def prune(self, in_use: Collection[str], older_than: float) -> None:
        """Delete the unused files from before a time of `time.time`.

        A newer file may belong to another run, whose first trial is not stored yet.
        """
        for path in self._folder.glob("*.npz"):
            with contextlib.suppress(OSError):
                if path.stem not in in_use and path.stat().st_mtime < older_than:
                    path.unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{Path(name).name}.npz"

    def _is_ours(self) -> bool:
        """Say whether this user may write in the folder, or else there is none yet."""
        return not self._folder.exists() or os.access(self._folder, os.R_OK | os.W_OK | os.X_OK)

    def _keep(self, arrays: Arrays) -> str | None:
        name = fingerprint(dict(arrays))
        if not self.keeps:
            return name
        if not self._is_ours():
            return None

        if not self._path(name).exists():
            if (nbytes := sum(array.nbytes for array in arrays.values())) > self._spare_bytes:
                return None
            self._spare_bytes -= nbytes
            content = io.BytesIO()
            np.savez(content, **arrays)  # type: ignore[arg-type]
            self._write(name, content.getvalue())
        return name

    def _write(self, name: str, content: bytes) -> None:
        if not (self._folder / ".gitignore").exists():
            try:
                self._folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            except OSError as error:
                raise cannot_write(self._folder, error.strerror) from None
            self.protect()
        write_atomically(self._path(name), content, private=True)
