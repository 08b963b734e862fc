"""Where kernels run: which devices, on which machines."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from tuner.runtime.agent.targets import Remote


@dataclass(frozen=True)
class Placement:
    """A user's choice of where to run. Each field is a keyword of `tune`, and a flag of the commands.

    Attributes:
        device: An index, a part of a name, "gpu", "cpu", "all" or a list such as "0,1". None is the first that works.
        at: The URLs of other machines, whose devices are used in place of this one's.
        agent: A built agent to push to those.
        scheduler: The address of a Dask scheduler, whose workers' devices are used.
        wait: How long to wait for a Dask worker, or for a lost target.
        remote: `at`, `agent` and `wait`, checked and parsed.
    """

    device: str | int | None = None
    at: str | Sequence[str] | None = None
    agent: str | os.PathLike[str] | None = None
    scheduler: str | None = None
    wait: float | str | None = None
    remote: Remote = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "remote", Remote.parse(self.at, self.agent, self.wait))
