"""Finding OpenCL drivers that the loader would miss, and advice where there is none. No OpenCL calls."""

import contextlib
import importlib.metadata
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

from tuner.core import Device
from tuner.support.host import cache_folder

_LIBRARY_LIST = "OCL_ICD_FILENAMES"
# The wheel with Intel's CPU runtime, and with it those whose libraries it loads.
_RUNTIME_WHEEL = "intel-opencl-rt"
_WHEELS = (_RUNTIME_WHEEL, "intel-cmplr-lib-rt", "tbb", "tcmlib")
_LIBRARY_NAMES = ("libintelocl.so", "intelocl64.dll")


def register_embedded_driver() -> None:
    """Show the loader the runtime of the `cpu` extra. It must run before a process's first OpenCL call.

    The wheel's own .icd file names a path that does not exist, and OCL_ICD_VENDORS would hide the system's drivers.
    """
    listed = [name for name in os.environ.get(_LIBRARY_LIST, "").split(os.pathsep) if name]
    library = _embedded_library()
    if library and library not in listed:
        os.environ[_LIBRARY_LIST] = os.pathsep.join([*listed, library])


def embedded_driver_variables() -> dict[str, str]:
    """Return the environment in which another program finds the `cpu` extra's runtime; nothing where that is absent.

    Khronos's loader reads the first variable. ocl-icd, which most Linux systems have, reads the second.
    """
    library = _embedded_library()
    return {_LIBRARY_LIST: library, "OCL_ICD_VENDORS": library} if library else {}


def is_embedded(device: Device) -> bool:
    """Say whether a device is the `cpu` extra's, which only `register_embedded_driver` shows to the loader."""
    return device.kind == "cpu" and "Intel" in device.platform and _embedded_library() is not None


def _embedded_library() -> str | None:
    """Return a working path of the `cpu` extra's runtime, or None where that is not installed."""
    library = next(iter(_installed_files(_RUNTIME_WHEEL, _LIBRARY_NAMES)), None)
    if library and " " in str(library) and sys.platform == "linux":
        with contextlib.suppress(OSError, RuntimeError):
            return str(_mirror(library))
    return str(library) if library else None


def _mirror(library: Path) -> Path:
    """Give the runtime a path without a space, in the user's cache, and return that.

    It finds its other files through /proc/self/maps, which it misreads where its path has a space. Symbolic links are
    resolved there, so its files are hard-linked, or else copied.
    """
    cache = cache_folder()
    folder = cache / f"intel-opencl-rt-{importlib.metadata.version(_RUNTIME_WHEEL)}"
    if folder.exists():
        return folder / library.name

    siblings = {path for wheel in _WHEELS for path in _installed_files(wheel) if path.parent == library.parent}
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        for path in siblings:
            try:
                (draft / path.name).hardlink_to(path)
            except OSError:
                shutil.copy(path, draft)
        if not folder.exists():  # Another process may have been first.
            draft.rename(folder)
    return folder / library.name


def _installed_files(distribution: str, names: tuple[str, ...] = ()) -> list[Path]:
    """Return a wheel's files: all of them, or those with one of some `names`."""
    try:
        files = importlib.metadata.files(distribution) or []
    except importlib.metadata.PackageNotFoundError:
        return []
    paths = [Path(file.locate()).resolve() for file in files if not names or file.name in names]
    return [path for path in paths if path.is_file()]


def compiles_at_launch(device: Device) -> bool:
    """Say whether the driver makes machine code at the first launch of each local size, as PoCL does on a CPU."""
    return device.platform == "Portable Computing Language" and device.kind == "cpu"


def shares_builds(device: Device) -> bool:
    """Say whether what one process builds can serve another."""
    return not compiles_at_launch(device) or os.environ.get("POCL_KERNEL_CACHE", "1") != "0"


def simulator_library() -> str | None:
    """Return the path of Oclgrind's driver, or None where it is not installed."""
    program = shutil.which("oclgrind")
    if not program:
        return None
    prefix = Path(program).resolve().parent.parent
    libraries = [*prefix.glob("lib*/liboclgrind-rt-icd.*"), *prefix.glob("lib*/oclgrind/*rt-icd.*")]
    return str(libraries[0]) if libraries else None


def simulator_environment() -> dict[str, str] | None:
    """Return the variables that add Oclgrind to a process's platforms, or None where it is not installed."""
    if (library := simulator_library()) is None:
        return None
    return {_LIBRARY_LIST: library, "OCLGRIND_DATA_RACES": "1", "OCLGRIND_MAX_ERRORS": "3"}


def simulator_advice() -> str:
    command = "brew install oclgrind" if sys.platform == "darwin" else "sudo apt-get install oclgrind"
    return f"sanitizing needs Oclgrind, which is not installed (no `oclgrind` on PATH); install it with: {command}"


def install_advice() -> str:
    """Return how to get an OpenCL driver on this kind of machine."""
    if sys.platform == "darwin":
        cpu = "conda install -c conda-forge pocl pyopencl"
    elif platform.machine().lower() in ("x86_64", "amd64"):
        cpu = 'pip install "opencl-tuner[cpu]"'
    elif shutil.which("dnf"):
        cpu = "sudo dnf install pocl"
    else:
        cpu = "sudo apt-get install pocl-opencl-icd"
    return f"For a GPU, install its vendor's OpenCL driver. To tune on the CPU, run: {cpu}"
