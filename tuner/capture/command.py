"""The two halves of `tuner capture`: recording a program, and writing scripts from a recording."""

import contextlib
import dataclasses
import json
import shutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.capture.call import captured_call
from tuner.capture.case_folder import CaseFolder
from tuner.capture.reasons import matches, why_not_recorded
from tuner.capture.recording import CannotReplay, Kernel, Recording, start_recording
from tuner.capture.replay import replayed
from tuner.capture.script import script_of
from tuner.capture.sources import sources_of
from tuner.core import Device
from tuner.core.plan import Misfit
from tuner.errors import DeviceError, InputError
from tuner.runtime.agent.compiler import named_compiler
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.devices.selection import list_devices
from tuner.runtime.layer.building import built_layer
from tuner.runtime.layer.launching import LayerSettings, driver_variables, layer_variables, run_program
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner
from tuner.support.files import write_atomically

# A replayed launch may take so many times as long as it did in the program, where that is past the usual deadline.
_DEADLINE_FACTOR = 10


@dataclass(frozen=True)
class Listed:
    """A kernel in the listing.

    Attributes:
        share: Its part of all the device time, from 0 to 1.
        script: Its tune.py, if one was written.
        refusal: Why it has none, though it was chosen.
        warning: How its launch failed when it was tried.
    """

    kernel: Kernel
    share: float
    script: Path | None = None
    refusal: str = ""
    warning: str = ""


def prepare(program: str, settings: LayerSettings, compiler: str, asks_for_cpu_extra: bool) -> dict[str, str]:
    """Return the environment variables that record a program. Mistakes show here, before any folder is touched."""
    if shutil.which(program) is None:
        advice = f"; write ./{program}" if shutil.which(f"./{program}") else ""
        raise InputError(f"{program}: there is no such program, or it may not be run{advice}")
    return driver_variables(asks_for_cpu_extra) | layer_variables(built_layer(named_compiler(compiler)), settings)


def record(command: Sequence[str], settings: LayerSettings, variables: Mapping[str, str]) -> int:
    """Run a program under the layer, and return its status as `run_program` does."""
    start_recording(settings.folder, settings.limit_bytes, settings.patterns, settings.skipped_launches)
    return run_program(command, variables)


class ScriptWriter:
    """The writer of one recording's scripts. It keeps a worker open on each device that they need.

    Args:
        recording: The recording.
        folder: Where the scripts go.
        wanted_device: The device to tune on. Without one, each kernel has the program's.
        notify: Takes messages for the user.
    """

    def __init__(
        self, recording: Recording, folder: CaseFolder, wanted_device: Device | None, notify: Callable[[str], None]
    ) -> None:
        self._recording = recording
        self._folder = folder
        self._wanted_device = wanted_device
        self._notify = notify

        self._devices: list[Device] | None = None
        self._runners: dict[Device, Runner] = {}
        self._open = contextlib.ExitStack()

    def write(self, patterns: Sequence[str], top: int | None) -> list[Listed]:
        """Write the scripts of the `top` costliest kernels among those that match, and return the whole listing."""
        kernels = self._recording.kernels
        total_ns = sum(kernel.total_ns for kernel in kernels)
        listing = [Listed(kernel, kernel.total_ns / total_ns if total_ns else 0.0) for kernel in kernels]

        chosen = [place for place, kernel in enumerate(kernels) if not patterns or matches(kernel.name, patterns)]
        with self._open:
            for place in chosen[:top]:
                listing[place] = self._with_script(listing[place])

        write_atomically(self._folder.listing, _as_json(listing, self._folder.path), private=True)
        return listing

    def _with_script(self, listed: Listed) -> Listed:
        kernel = listed.kernel
        try:
            sources = sources_of(self._recording, kernel.program)
            if kernel.launch_folder is None:
                raise CannotReplay(why_not_recorded(kernel, self._recording))

            runner = self._runner_for(kernel)
            with exclusive(runner.device, None, self._notify), warnings.catch_warnings(action="ignore"):
                call, failure = replayed(captured_call(kernel, kernel.launch_folder, sources, runner), runner)
        except (CannotReplay, InputError, DeviceError, Misfit) as error:
            return dataclasses.replace(listed, refusal=str(error))

        if kernel.refusal and not kernel.has_costliest_launch:
            self._notify(
                f"{kernel.name}'s script has a launch of a size that took less of its time. For another size, "
                f"{why_not_recorded(kernel, self._recording)}"
            )
        script = self._folder.write_script(kernel.name, script_of(call, failure), sources.files, call.arguments.files)
        return dataclasses.replace(listed, script=script, warning=failure)

    def _runner_for(self, kernel: Kernel) -> Runner:
        device = self._device_for(kernel)
        if device not in self._runners:
            usual = Deadlines()
            longest_s = max(each.launch_ns for each in self._recording.kernels) / 1e9
            deadlines = dataclasses.replace(usual, run_s=max(usual.run_s, _DEADLINE_FACTOR * longest_s))
            runner = Runner(device, deadlines, builders=0, notify=self._notify)
            self._runners[device] = self._open.enter_context(contextlib.closing(runner))
        return self._runners[device]

    def _device_for(self, kernel: Kernel) -> Device:
        if self._wanted_device is not None:
            return self._wanted_device
        if self._devices is None:
            self._devices = list_devices()

        for device in self._devices:
            names = {_squeezed(device.name), _squeezed(device.reported_name)}
            if _squeezed(kernel.device) in names and _squeezed(kernel.platform) == _squeezed(device.platform):
                return device
        raise CannotReplay(
            f"it ran on {_squeezed(kernel.device)} ({kernel.platform}), which `tuner devices` does not list; "
            "choose another with --device"
        )


def _squeezed(name: str) -> str:
    """Return a driver's name for something without its stray spaces."""
    return " ".join(name.split())


def _as_json(listing: Sequence[Listed], folder: Path) -> str:
    rows = [
        {
            "name": each.kernel.name,
            "program": each.kernel.program,
            "device": each.kernel.device,
            "platform": each.kernel.platform,
            "launches": each.kernel.launches,
            "total_ns": round(each.kernel.total_ns),
            "share": each.share,
            "script": each.script and str(each.script.relative_to(folder)),
            "refusal": each.refusal or None,
            "warning": each.warning or None,
        }
        for each in listing
    ]
    return json.dumps(rows, indent=2) + "\n"
