"""Finding OpenCL drivers that the loader would miss, and advice where there is none. No OpenCL calls."""

import importlib.metadata
import os
import platform
import shutil
import sys
from pathlib import Path

_LIBRARY_LIST = "OCL_ICD_FILENAMES"


def register_embedded_driver() -> None:
    """Show the loader the runtime of the `cpu` extra. It must run before a process's first OpenCL call.

    The wheel's own .icd file names a path that does not exist, and OCL_ICD_VENDORS would hide the system's drivers.
    """
    listed = [name for name in os.environ.get(_LIBRARY_LIST, "").split(os.pathsep) if name]
    library = _embedded_library()
    if library and library not in listed:
        os.environ[_LIBRARY_LIST] = os.pathsep.join([*listed, library])


def _embedded_library() -> str | None:
    try:
        files = importlib.metadata.files("intel-opencl-rt") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    found = (Path(file.locate()).resolve() for file in files if file.name in ("libintelocl.so", "intelocl64.dll"))
    return next((str(path) for path in found if path.exists()), None)


def simulator_environment() -> dict[str, str] | None:
    """The variables that add Oclgrind to a process's platforms, or None where it is not installed."""
    program = shutil.which("oclgrind")
    prefix = Path(program).resolve().parent.parent if program else None
    libraries = [*prefix.glob("lib*/liboclgrind-rt-icd.*"), *prefix.glob("lib*/oclgrind/*rt-icd.*")] if prefix else []
    if not libraries:
        return None
    return {_LIBRARY_LIST: str(libraries[0]), "OCLGRIND_DATA_RACES": "1", "OCLGRIND_MAX_ERRORS": "3"}


def install_advice() -> str:
    if sys.platform == "darwin":
        cpu = "conda install -c conda-forge pocl pyopencl"
    elif platform.machine().lower() in ("x86_64", "amd64"):
        cpu = 'pip install "opencl-tuner[cpu]"'
    elif shutil.which("dnf"):
        cpu = "sudo dnf install pocl"
    else:
        cpu = "sudo apt-get install pocl-opencl-icd"
    return f"For a GPU, install its vendor's OpenCL driver. To tune on the CPU, run: {cpu}"
