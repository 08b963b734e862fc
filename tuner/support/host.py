"""What the host has to spare."""

import contextlib
import os
from pathlib import Path


def available_host_bytes() -> int:
    """Return the memory that is free for this process.

    The system's figure is the whole machine's, so a container's control group may allow less.
    """
    import psutil

    limits = [psutil.virtual_memory().available]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return int(min(limits))


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_host_busy() -> bool:
    """Say whether more processes than half of the machine's cores have been running over the last minute."""
    import psutil

    last_minute, _, _ = psutil.getloadavg()
    return bool(last_minute > (os.cpu_count() or 1) / 2)


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opencl-tuner"
    return Path(os.environ.get("TUNER_CACHE_DIR") or usual)


def boot_id() -> str:
    """Return what names this machine until it restarts, or nothing. Its containers share it."""
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""
