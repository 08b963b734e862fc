"""Compiling the layer, once for each version of it and of the compiler."""

import hashlib
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tuner.errors import InputError
from tuner.runtime.agent.compiler import compiler_identity
from tuner.support.files import write_atomically
from tuner.support.host import cache_folder

SOURCE = Path(__file__).with_name("layer.c")
# A loader may unload its layers while the process goes on, and "nodelete" keeps the handlers of fork valid then.
FLAGS = ("-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wl,-z,nodelete")


def built_layer(compiler: Sequence[str]) -> Path:
    """Return the layer's library in the user's cache, after building it if it is not there."""
    if sys.platform != "linux":
        raise InputError("tuner capture needs Linux, and an OpenCL loader that has layers")

    digest = hashlib.sha256(repr([compiler, FLAGS, compiler_identity(compiler)]).encode())
    for file in sorted(SOURCE.parent.glob("*.[ch]")):
        digest.update(file.read_bytes())
    library = cache_folder().absolute() / "layers" / f"capture-{digest.hexdigest()[:16]}.so"
    if os.pathsep in str(library):
        raise InputError(
            f"a loader cannot load {library}, whose path has a colon; set TUNER_CACHE_DIR to another folder"
        )

    if not library.exists():
        write_atomically(library, _compile(compiler))
    return library


def _compile(compiler: Sequence[str]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "layer.so")
        command = [*compiler, *FLAGS, str(SOURCE), "-o", str(library)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode or not library.exists():
            log = done.stderr.decode(errors="replace").strip()[-2000:]
            raise InputError(f"{shlex.join(compiler)} could not build the layer; it needs libc's headers:\n{log}")
        return library.read_bytes()
