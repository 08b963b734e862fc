"""The folder that `tuner capture` writes: a recording, and a folder for each kernel's script.

.recording/          what the layer wrote
kernels.json         the listing
<kernel>/tune.py
<kernel>/source/     the source and its includes
<kernel>/data/       the arrays
<kernel>/.written    the hashes of those files, by which an edit is noticed
"""

import contextlib
import hashlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock

from tuner.capture.names import numbered, plain_name
from tuner.core import Array
from tuner.errors import InputError
from tuner.support.files import NO_LOCKS, PRIVATE_FILE, PRIVATE_FOLDER, cannot_write, write_atomically

_WRITTEN = ".written"


class CaseFolder:
    """An output folder, which one command at a time may have open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.recording = path / ".recording"
        self.listing = path / "kernels.json"
        self._taken: set[str] = set()
        # The folders that were passed over, since the user has changed them.
        self.edited: list[Path] = []

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Make the folder, and hold it against other commands."""
        with contextlib.ExitStack() as held:
            try:
                self.path.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
                held.enter_context(filelock.FileLock(self.path / ".lock", mode=PRIVATE_FILE).acquire(blocking=False))
            except filelock.Timeout:
                raise InputError(f"another tuner capture is writing {self.path}; give another folder with -o") from None
            except OSError as error:
                if error.errno not in NO_LOCKS:
                    raise cannot_write(self.path, error.strerror) from None
            yield

    def write_script(
        self, kernel_name: str, script: str, sources: Mapping[str, str], data: Mapping[str, Array]
    ) -> Path:
        """Write a kernel's folder, and return its script. Its results and reports, if any, stay."""
        folder = self._folder_for(kernel_name)
        try:
            folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
            # Until the end, the folder is marked as ours and unfinished.
            write_atomically(folder / _WRITTEN, "", private=True)
            for part in (folder / "source", folder / "data"):
                if part.exists():
                    shutil.rmtree(part)
                part.mkdir(PRIVATE_FOLDER)
        except OSError as error:
            raise cannot_write(folder, error.strerror or error) from None

        write_atomically(folder / "data" / ".gitignore", "*\n", durable=False, private=True)
        for name, values in data.items():
            write_atomically(folder / "data" / name, values.view("u1").tobytes(), durable=False, private=True)
        for name, text in sources.items():
            write_atomically(folder / "source" / name, text.encode(errors="surrogateescape"), private=True)
        write_atomically(folder / "tune.py", script, private=True)
        write_atomically(folder / _WRITTEN, _hashes(folder), private=True)
        return folder / "tune.py"

    def _folder_for(self, kernel_name: str) -> Path:
        """Return the first folder of a kernel's name that holds nothing of the user's, nor of another kernel's."""
        for name in numbered(plain_name(kernel_name), "-"):
            folder = self.path / name
            if name.lower() in self._taken:
                continue
            self._taken.add(name.lower())
            if not (folder.exists() or folder.is_symlink()) or _is_as_written(folder):
                break
            self.edited.append(folder)
        return folder


def _is_as_written(folder: Path) -> bool:
    try:
        return not folder.is_symlink() and (folder / _WRITTEN).read_text() in ("", _hashes(folder))
    except (OSError, UnicodeError):
        return False


def _hashes(folder: Path) -> str:
    """Return a line for the script, each source and each array."""
    lines = []
    for path in sorted([folder / "tune.py", *folder.glob("source/*"), *folder.glob("data/*")]):
        with path.open("rb") as file:
            lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.relative_to(folder)}\n")
    return "".join(lines)
