"""Program binaries that are kept on disk between processes. Any fault of the disk only costs a build.

Each program is one file, named by a hash of all that decides its binary:

    | SHA-256 of the file's name and the binary, 32 bytes | the binary |

Files are replaced in one step and never changed, so threads and processes need no lock.
"""

import contextlib
import hashlib
import os
import re
import stat
import sys
from pathlib import Path

from tuner.core import Device, Launch
from tuner.core.identity import digest
from tuner.core.plan import program_text
from tuner.errors import StorageError
from tuner.support.files import PRIVATE_FOLDER, write_atomically
from tuner.support.host import cache_folder

# A convolution's binary is 25 to 70 KiB on the CPU runtimes, so this is thousands of programs.
_KEPT_BYTES = 256 << 20
# A file takes at least one block of most file systems.
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size

# The environment variables that can change what a compiler makes start with one of these.
_BUILD_VARIABLES = ("PYOPENCL_BUILD_", "POCL_", "CL_CONFIG_", "IGC_", "AMD_OCL_", "RUSTICL_", "OCLGRIND_")
_INCLUDE_DIRECTIVE = re.compile(r"#\s*include")
_INCLUDE_OPTION = re.compile(r"-include|-imacros")
# RuntimeError is for a user without a home folder.
_DISK_FAULTS = OSError, StorageError, RuntimeError


def read_binary(device: Device, launch: Launch) -> bytes | None:
    """Return the binary that was kept for a launch's program, or None where there is none that can be trusted."""
    with contextlib.suppress(*_DISK_FAULTS):
        path = _path(device, launch)
        if path is None:
            return None

        with path.open("rb") as file:
            if not _is_own(os.fstat(file.fileno())):
                return None
            checksum = file.read(_CHECKSUM_BYTES)
            binary = file.read(_KEPT_BYTES)
        if checksum != _checksum(path, binary):
            return None

        with contextlib.suppress(OSError):  # A read-only folder still serves.
            os.utime(path)
        return binary
    return None


def keep_binary(device: Device, launch: Launch, binary: bytes) -> None:
    """Store the binary of a launch's program. Call `trim_binaries` after the last of a batch."""
    with contextlib.suppress(*_DISK_FAULTS):
        if path := _path(device, launch):
            path.parent.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            write_atomically(path, [_checksum(path, binary), binary], durable=False, private=True)


def trim_binaries() -> None:
    """Delete the least recently used files until the rest fit. The drafts of killed writers go the same way."""
    files = []
    with contextlib.suppress(*_DISK_FAULTS):
        for path in _folder().iterdir():
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                status = path.stat()
                files.append((status.st_mtime_ns, max(status.st_size, _BLOCK_BYTES), path))

    total_bytes = 0
    for _, size, path in sorted(files, reverse=True):
        total_bytes += size
        if total_bytes > _KEPT_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


def _folder() -> Path:
    return cache_folder() / "binaries"


def _path(device: Device, launch: Launch) -> Path | None:
    """Return a program's file, or None where the compiler reads other files, whose changes no key would show."""
    text = program_text(launch)
    variables = {name: value for name, value in os.environ.items() if name.startswith(_BUILD_VARIABLES)}
    flags = " ".join([*launch.options, *variables.values()])
    if _INCLUDE_DIRECTIVE.search(text) or _INCLUDE_OPTION.search(flags):
        return None

    hardware = device.name, device.reported_name, device.vendor_id, device.compute_units, device.vector_width
    driver = device.platform, device.driver, device.reported_driver, device.versions
    return _folder() / f"{digest([hardware, driver, variables, launch.options, text])}.bin"


def _checksum(path: Path, binary: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + binary).digest()


def _is_own(status: os.stat_result) -> bool:
    """Say whether only this user can have written a file. A CPU's binary is code that runs in this process."""
    if sys.platform == "win32":  # There the profile's access list protects the folder.
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
