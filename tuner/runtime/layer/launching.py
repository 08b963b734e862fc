"""Running a program under the layer, with its streams, its signals and its exit status left as its own."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tuner.errors import InputError
from tuner.runtime.machine.drivers import embedded_driver_variables

# A program that loads a cached binary shows no source.
_WITHOUT_BINARY_CACHES = {"PYOPENCL_NO_CACHE": "1", "OPENCV_OPENCL_CACHE_ENABLE": "0"}
_DRIVER_VARIABLES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH")
_SYSTEM_DRIVERS = Path("/etc/OpenCL/vendors")


@dataclass(frozen=True)
class LayerSettings:
    """What the layer records, and where. `open_folder` in folder.h reads them.

    Attributes:
        folder: The recording's folder.
        limit_bytes: The most that the recording may take.
        patterns: Globs for the names of the kernels to record. Without any, all are.
        skipped_launches: How many of each kernel's launches pass before one is recorded.
    """

    folder: Path
    limit_bytes: int
    patterns: Sequence[str] = ()
    skipped_launches: int = 0


def layer_variables(library: Path, settings: LayerSettings) -> dict[str, str]:
    """Return the environment variables under which a program is recorded. The user's own layers stay."""
    others = [name for name in os.environ.get("OPENCL_LAYERS", "").split(os.pathsep) if name not in ("", str(library))]
    return {
        **_WITHOUT_BINARY_CACHES,
        "OPENCL_LAYERS": os.pathsep.join([*others, str(library)]),
        "TUNER_CAPTURE_FOLDER": str(settings.folder.absolute()),
        "TUNER_CAPTURE_BYTES": str(settings.limit_bytes),
        "TUNER_CAPTURE_KERNELS": "\n".join(settings.patterns),
        "TUNER_CAPTURE_SKIP": str(settings.skipped_launches),
    }


def driver_variables(asks_for_cpu_extra: bool) -> dict[str, str]:
    """Return the variables that show a program the `cpu` extra's runtime: on request, or where it has no other.

    Beside another driver, it could change the device that the program chooses.
    """
    variables = embedded_driver_variables()
    if asks_for_cpu_extra and not variables:
        raise InputError('--cpu-extra: that runtime is not installed; get it with: pip install "opencl-tuner[cpu]"')

    has_drivers = any(map(os.environ.get, _DRIVER_VARIABLES)) or any(_SYSTEM_DRIVERS.glob("*.icd"))
    return variables if asks_for_cpu_extra or not has_drivers else {}


def run_program(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """Run a program to its end. Return its exit status, or minus the number of the signal that ended it."""
    try:
        program = subprocess.Popen(command, env={**_callers_environment(), **variables}, close_fds=False)
    except OSError as error:
        raise InputError(f"{command[0]} cannot be started ({error.strerror})") from None
    with _signals_passed_to(program):
        return program.wait()


def end_like(status: int) -> NoReturn:
    """End this process as a program ended, with its exit status or by its signal."""
    if status >= 0:
        sys.exit(status)

    import resource  # Windows lacks it.

    sys.stdout.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our own core would overwrite the program's.
    with contextlib.suppress(OSError):  # SIGKILL can have no handler.
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    sys.exit(128 - status)


def _callers_environment() -> dict[str, str]:
    """Return the environment without the LC_CTYPE that Python adds to it in the C locale."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError):
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            environment.pop("LC_CTYPE", None)
    return environment


@contextlib.contextmanager
def _signals_passed_to(program: subprocess.Popen[bytes]) -> Iterator[None]:
    """Let the program decide what a signal does, so that what it recorded is still written up."""
    from_keyboard = (signal.SIGINT, signal.SIGQUIT)
    passed = (*from_keyboard, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

    def pass_on(number: int, _frame: object) -> None:
        has_it_already = number in from_keyboard and _is_in_the_foreground()
        if not has_it_already:
            program.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in passed}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_the_foreground() -> bool:
    """Say whether a terminal sends its keys' signals to this process's group, which has the program too."""
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
