"""Why a kernel has no recorded launch, or a program no kernels, in words that say what to do."""

import fnmatch
from collections.abc import Sequence

from tuner.capture.recording import Kernel, Recording
from tuner.runtime.agent.opencl_codes import ERROR_NAMES
from tuner.support.units import format_bytes

_REFUSALS = {
    "svm": "it uses shared virtual memory, whose pointers would mean nothing in another process",
    "pipe": "it takes a pipe, whose contents cannot be read",
    "unset-argument": "an extension's function set one of its arguments, as for unified shared memory",
    "device-memory": "a copy of its memory would take over a quarter of the device's",
    "host-memory": "the program had run out of memory",
    "not-written": "its memory could not be written; free some disk space",
}


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def why_not_recorded(kernel: Kernel, recording: Recording) -> str:
    header = recording.header
    refusal = kernel.refusal

    if header.kernels and not matches(kernel.name, header.kernels):
        return "--kernel left it out of the recording"
    if refusal and refusal.reason == "too-large":
        return (
            f"its launch needs {format_bytes(refusal.number)}, for which a recording of "
            f"{format_bytes(header.limit_bytes)} had no room; raise --max-size, or record it alone with --kernel"
        )
    if refusal and refusal.reason == "not-copied":
        return f"the driver would not copy its memory ({ERROR_NAMES.get(refusal.number, refusal.number)})"
    if refusal:
        return _REFUSALS.get(refusal.reason, refusal.reason)
    if kernel.launches <= header.skip:
        return f"--skip {header.skip} passed over all of its launches"
    return "the program ended before a launch of it was seen to finish"


def why_no_kernels(recording: Recording) -> str:
    if recording.was_loaded:
        return (
            "the program loaded OpenCL, but launched no kernel. It may have found no device: OpenCV takes a CPU only "
            "with OPENCV_OPENCL_DEVICE=:CPU:, and --cpu-extra shows a program the runtime of the `cpu` extra"
        )
    return (
        "the layer was never loaded: the program made no OpenCL call, or has a loader without layers. Those are "
        "ocl-icd before 2.3, Khronos's before 2021, some that come with CUDA, and a driver that is linked directly. "
        "`ldd PROGRAM` shows its libOpenCL, and LD_LIBRARY_PATH can put a newer one first"
    )
