"""A launch's source and options in the OpenCL C that Oclgrind builds."""

import dataclasses
import re
from pathlib import Path

from tuner.core import Launch
from tuner.core.plan import program_text

_NEWER_ATOMIC = re.compile(r"\batomic_(u?int|work_item_fence)\b")


def for_oclgrind(launch: Launch, is_optimised: bool) -> Launch:
    """Return a launch as Oclgrind can build it.

    It cannot build OpenCL C 3.0. All of that version's optional features are in 2.0, which then gives the later number.
    """
    options = [re.sub(r"-cl-std=CL3\.0", "-cl-std=CL2.0", option, flags=re.IGNORECASE) for option in launch.options]
    prelude = ""
    if options != list(launch.options):
        prelude += "#undef __OPENCL_C_VERSION__\n#define __OPENCL_C_VERSION__ 300\n"
    if "-cl-std=cl2.0" in " ".join(options).lower() and _NEWER_ATOMIC.search(program_text(launch)):
        prelude += Path(__file__).with_name("newer_atomics.cl").read_text()

    # It refuses NVIDIA's own options, none of which changes what a kernel computes.
    options = [re.sub(r"-cl-nv-\S+", "", option) for option in options]
    unoptimised = [] if is_optimised else ["-cl-opt-disable"]
    return dataclasses.replace(launch, source=prelude + launch.source, options=[*options, *unoptimised])
