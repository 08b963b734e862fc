"""Sharing many builds between this process and a pool of builders, which lives only as long as they take.

Builders take programs from the front of the list once they have opened the device, and this process takes them from
the back at once. So it never waits for a builder to start, and builds all of them where none does.
"""

import contextlib
import sys
from collections.abc import Generator, Sequence
from concurrent.futures import Future

from tuner.core import Device, Launch
from tuner.runtime.machine.drivers import shares_builds
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.builders import MAX_BUILDERS, Builders
from tuner.support.host import available_cores, available_host_bytes

# Starting a builder costs about as much as three builds. A single layer's few programs are not worth one.
_PROGRAMS_PER_BUILDER = 3
_FEWEST_PROGRAMS = 8
# The host memory that is allowed for a builder: an interpreter, a driver and its compiler.
_BUILDER_BYTES = 512 << 20

_Build = Future[bytes | None]


def share_builds(device: Device, launches: Sequence[Launch]) -> Generator[tuple[Launch, bytes | None], None, None]:
    """Yield each launch once, with a builder's binary, or with None where the caller should build it meanwhile.

    Closing the generator ends the builders.
    """
    count = _builder_count(device, len(launches))
    if not count:
        for launch in launches:
            yield launch, None
        return

    builders = Builders(device, Deadlines(), count)
    try:
        yield from _take_turns(builders, launches)
    finally:
        # An interpreter that is shutting down starts no threads. The builders then end with the pool's own.
        with contextlib.suppress(RuntimeError):
            builders.close()


def _builder_count(device: Device, programs: int) -> int:
    """Return how many builders are worth starting beside this process."""
    has_interpreter = sys.executable and not getattr(sys, "frozen", False)
    if programs < _FEWEST_PROGRAMS or not has_interpreter or device.kind == "simulator" or not shares_builds(device):
        return 0

    spare_cores = available_cores() - 1
    return min(MAX_BUILDERS, spare_cores, programs // _PROGRAMS_PER_BUILDER, available_host_bytes() // _BUILDER_BYTES)


def _take_turns(builders: Builders, launches: Sequence[Launch]) -> Generator[tuple[Launch, bytes | None], None, None]:
    try:
        openings = builders.open_all()
        builds = [builders.submit(launch) for launch in launches]
    except RuntimeError:  # No thread can start, so the caller builds everything.
        openings = []
        builds = [Future() for _ in launches]

    taken = []
    for launch, build in zip(reversed(launches), reversed(builds), strict=True):
        if all(opening.done() and _result(opening) is None for opening in openings):
            for hopeless in builds:  # Each would start another process that cannot open the device.
                hopeless.cancel()
        if build.cancel():
            yield launch, None
        else:
            taken.append((launch, build))

    for launch, build in reversed(taken):
        yield launch, _result(build)


def _result(build: _Build) -> bytes | None:
    """Wait for a builder's task. Return None for any failure, which the caller's own build explains if it recurs."""
    return None if build.exception() else build.result()
