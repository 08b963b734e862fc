"""The launches that come before a product, each of which fills a scratch buffer for it."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.core import Buffer, Launch, Plan


class Write(NamedTuple):
    """A scratch buffer, and the launch that fills it."""

    buffer: Buffer
    launch: Launch


def plan_after(
    writes: Sequence[Write], buffers: Sequence[Buffer], launches: Sequence[Launch], scratch: Sequence[Buffer] = ()
) -> Plan:
    """Return the plan that runs the writes and then the launches. `scratch` is that of the launches alone."""
    written = [write.buffer for write in writes]
    writing = [write.launch for write in writes]
    return Plan([*buffers, *written, *scratch], [*writing, *launches])
