"""A recorded launch as one call of `tune_kernel`."""

import functools
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.capture.arguments import Arguments, arguments_of
from tuner.capture.memory import Block, blocks_of
from tuner.capture.parameter_types import Parameter, parameters_of
from tuner.capture.recording import CannotReplay, Kernel, Launch, read_launch
from tuner.capture.sources import Sources
from tuner.capture.space import StartingSpace, starting_space
from tuner.core import Device, plan
from tuner.runtime.trials.runner import Runner
from tuner.support.plurals import counted
from tuner.support.source import load_source
from tuner.user.call import KernelCall


@dataclass(frozen=True)
class CapturedCall:
    """All that a script says.

    Attributes:
        text: The source with its includes inlined.
        outs: The blocks that the kernel writes wholly and does not read.
    """

    kernel: Kernel
    device: Device
    launch: Launch
    sources: Sources
    text: str
    space: StartingSpace
    parameters: Sequence[Parameter]
    blocks: Sequence[Block]
    outs: Sequence[Block] = ()

    @functools.cached_property
    def arguments(self) -> Arguments:
        return arguments_of(self.launch.arguments, self.parameters, self.blocks, self.outs)

    @property
    def global_offset(self) -> list[int] | None:
        offset = self.launch.global_offset
        return offset if offset and any(offset) else None

    def as_launched(self) -> KernelCall:
        """Return the script's call, with the program's own launch as its only config."""
        return KernelCall(
            source=self.text,
            entry=self.kernel.name,
            args=[each.value for each in self.arguments.args],
            expected=[each.value for each in self.arguments.expected],
            space={name: [value] for name, value in self.space.macros.items()},
            defines=self.space.defines,
            options=self.sources.options.flags,
            global_size=self.launch.global_size,
            local_size=self.launch.local_size,
            global_offset=self.global_offset,
            recorded=True,
        )


def captured_call(kernel: Kernel, launch_folder: Path, sources: Sources, runner: Runner) -> CapturedCall:
    """Return the call of a recorded launch, whose types the runner's compiler gives."""
    launch = read_launch(launch_folder)
    text = _inlined(sources)
    space = starting_space(launch, sources.options.macros, text, runner.device)

    macros: Mapping[str, Any] = {**space.macros, **space.defines}
    build = plan.Launch(text, kernel.name, [], launch.global_size, None, defines=macros, options=sources.options.flags)
    parameters = parameters_of(build, runner.compiler)
    if len(parameters) != len(launch.arguments):
        raise CannotReplay(
            f"it has {counted(len(parameters), 'parameter')} here, and had {len(launch.arguments)} in the program"
        )

    blocks = blocks_of(launch, launch_folder, parameters)
    return CapturedCall(kernel, runner.device, launch, sources, text, space, parameters, blocks)


def _inlined(sources: Sources) -> str:
    """Return the text that `tune_kernel` will make of the files."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sources.files.items():
            Path(folder, name).write_bytes(text.encode(errors="surrogateescape"))
        return load_source([Path(folder, unit) for unit in sources.units])
