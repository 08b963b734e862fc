"""Getting programs the cheapest way: from memory, from a binary on disk, or from source."""

import contextlib
from collections.abc import Sequence
from typing import Any

from tuner.core import Device, Launch
from tuner.runtime.backends.interface import Backend, DriverError
from tuner.runtime.backends.programs import ProgramCache, ProgramKey, program_key, program_keys
from tuner.runtime.in_process.binary_cache import keep_binary, read_binary, trim_binaries
from tuner.runtime.in_process.parallel_builds import share_builds
from tuner.runtime.machine.drivers import compiles_at_launch
from tuner.runtime.trials.builders import IN_DRIVER_CACHE

# The programs that no prepared layer holds may take this much of the host's memory, on each device.
_KEPT_BYTES = 256 << 20
# No driver says what a program takes. Under Intel's CPU runtime a layer's is 1.8 MiB, nearly all of it a fixed cost.
PROGRAM_BYTES = 2 << 20


class ProgramSupply:
    """The programs of one device in one context, for one thread at a time."""

    def __init__(self, backend: Backend, device: Device) -> None:
        self._backend = backend
        self._device = device
        self._in_memory = ProgramCache(backend, device, kept=_KEPT_BYTES // PROGRAM_BYTES)

    def programs(self, launches: Sequence[Launch]) -> list[Any]:
        """Return each launch's program. Raises BuildError where a source does not compile."""
        keys = program_keys(launches)
        distinct = dict(zip(keys, launches, strict=True))

        # Those in memory are taken first, since loading the others may push them out.
        found = {key: self._in_memory.get(launch) for key, launch in distinct.items() if launch in self._in_memory}
        missing = []
        for key, launch in distinct.items():
            if key in found:
                continue
            if program := self._load(launch, read_binary(self._device, launch)):
                found[key] = program
            else:
                missing.append(launch)

        if missing:
            found |= self._build_all(missing)
        return [found[key] for key in keys]

    def _build_all(self, launches: Sequence[Launch]) -> dict[ProgramKey, Any]:
        built = {}
        try:
            with contextlib.closing(share_builds(self._device, launches)) as turns:
                for launch, binary in turns:
                    built[program_key(launch)] = self._load_or_build(launch, binary)
        finally:
            trim_binaries()
        return built

    def _load_or_build(self, launch: Launch, binary: bytes | None) -> Any:
        """Return a program from a builder's binary, or else from its source, and keep its binary on disk."""
        program = self._load(launch, binary)
        if program is None:
            program = self._in_memory.get(launch)
            binary = self._binary_of(program)

        if binary is not None:
            keep_binary(self._device, launch, binary)
        return program

    def _load(self, launch: Launch, binary: bytes | None) -> Any:
        """Return a binary's program, or None where there is no binary or the driver refuses it."""
        if binary is None:
            return None
        if binary == IN_DRIVER_CACHE:
            return self._in_memory.get(launch)
        return self._in_memory.load(launch, binary)

    def _binary_of(self, program: Any) -> bytes | None:
        if compiles_at_launch(self._device):
            # To give a binary, PoCL compiles code that no launch uses, which can take as long as the build.
            return IN_DRIVER_CACHE
        with contextlib.suppress(DriverError):
            return self._backend.binary(program) or None
        return None
