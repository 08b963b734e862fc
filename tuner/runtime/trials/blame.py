"""Telling a config's failure from its device's."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from tuner.core import Device
from tuner.errors import DeviceError
from tuner.runtime.protocol.failures import TrialFailure
from tuner.support.files import cannot_write

# A full disk, a stopped process or another config's stray write can cause any of these.
DOUBTFUL_STATUSES = ("build_failed", "launch_failed", "crashed", "timeout")
_DISK_TROUBLE = re.compile("No space left on device|Read-only file system|Disk quota exceeded")
# An error at a numbered line, as in "input.cl:12:5: error" or "kernel.cl(12): error".
_COMPILER_DIAGNOSIS = re.compile(r"[:(]\d+[:,)].*\berror\b")
_MIN_FREE_BYTES = 1 << 20


def may_be_the_devices(failure: TrialFailure) -> bool:
    """Say whether a failure has yet to be repeated. A kernel's work-group limit is a fact that the driver states."""
    is_settled = "work_group_limit" in failure.evidence or "repeated" in failure.evidence
    return failure.status in DOUBTFUL_STATUSES and not is_settled


def leaves_worker_sound(failure: TrialFailure) -> bool:
    """Say whether a worker can go on: after a wrong value, a stated limit, or an error at a line of the source."""
    if failure.status == "build_failed":
        return bool(_COMPILER_DIAGNOSIS.search(failure.evidence["log"]))
    return failure.status == "wrong" or "work_group_limit" in failure.evidence


def names_disk_trouble(failure: TrialFailure) -> bool:
    """Say whether the driver itself blames the disk, which may have room for a small control and for nothing more."""
    return bool(_DISK_TROUBLE.search(failure.evidence.get("log", "")))


def cannot_build(device: Device, failure: TrialFailure) -> DeviceError:
    """Return the error for a device that builds nothing new. Raises StorageError where a full disk explains it."""
    if not device.target:
        require_disk_space()
    return DeviceError(
        f"{device} cannot build and run new kernels ({failure}). No config is blamed. See whether its "
        "driver's disk is full or read-only; all finished trials are stored, and the same command resumes"
    )


def require_disk_space() -> None:
    """Raise StorageError, with its name, where a folder of this machine that drivers build in is full."""
    folders = [
        tempfile.tempdir,
        os.environ.get("POCL_CACHE_DIR"),
        os.environ.get("CUDA_CACHE_PATH"),
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~"),  # noqa: PTH111 - Path's raises with no home
    ]
    for folder in filter(None, folders):
        is_writable = Path(folder).is_dir() and os.access(folder, os.W_OK)
        if is_writable and shutil.disk_usage(folder).free < _MIN_FREE_BYTES:
            raise cannot_write(folder, "the disk is full, and the driver builds there")
