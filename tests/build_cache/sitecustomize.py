"""On PYTHONPATH, this gives Intel's runtime a cache of built programs, as PoCL and the GPUs' drivers have.

Tests start hundreds of workers, and each would compile the harness and the same few kernels again. TESTS_BUILD_CACHE
names the cache's folder, which lasts for one run of the tests.
"""

import os
import sys

if "tuner.runtime.worker" in " ".join(sys.orig_argv):
    import contextlib
    import hashlib
    import re
    from pathlib import Path

    from tuner.runtime.backends.opencl import PyOpenCL

    build = PyOpenCL.build

    def can_be_kept(device, content, options):
        if device.platform.name != "Intel(R) OpenCL" or not isinstance(content, str):
            return False
        # An included file may change, and only a build from source has to describe its arguments.
        return not re.search(r"#\s*include", content) and "-cl-kernel-arg-info" not in options

    def build_once(backend, content, options):
        if not can_be_kept(backend.queue.device, content, options):
            return build(backend, content, options)

        path = Path(os.environ["TESTS_BUILD_CACHE"], hashlib.sha256(repr((content, options)).encode()).hexdigest())
        if path.exists():
            return build(backend, path.read_bytes(), options)

        program = build(backend, content, options)
        draft = path.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(OSError):  # Some tests limit the size of files.
            draft.write_bytes(backend.binary(program))
            draft.replace(path)
        return program

    PyOpenCL.build = build_once
