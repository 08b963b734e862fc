"""How a run was started, from which a report writes the commands that go on from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

# The environment variables with which a script's calls search longer: the trials, and the problem that they are for.
TRIALS_VARIABLE = "TUNER_TRIALS"
ONLY_VARIABLE = "TUNER_ONLY"


class Argument(NamedTuple):
    """An argument of `tuner run`. The campaign itself has no `flag`, and a switch has no value.

    Its value is `text` followed by `path`, which is relative to the folder that holds results/.
    """

    flag: str
    text: str = ""
    path: str = ""


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """The `tuner run` command that repeats a run, or else the Python script that made it. A notebook has neither.

    Attributes:
        arguments: Those of `tuner run`, without `--dir`, `--device` and any machine's address.
        chose_device: Whether the user named a device.
        address_flag: "--at" or "--scheduler", where the devices were elsewhere. The address is never stored.
        labels: For a campaign file, all its problems, whether or not `--only` chose them.
        script: What follows `python`, for a run that `tuner run` cannot repeat.
        script_folder: Where that ran, relative to the folder that holds results/.
    """

    arguments: Sequence[Argument] = ()
    chose_device: bool = False
    address_flag: str = ""
    labels: Sequence[str] = ()
    script: Sequence[str] = ()
    script_folder: str = "."

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Invocation":
        """Return the invocation whose `dataclasses.asdict` these values are."""
        return cls(**{**values, "arguments": [Argument(*each) for each in values["arguments"]]})

    def value_of(self, flag: str) -> str:
        """Return a flag's value, or "" where it was not given."""
        return next((each.text + each.path for each in self.arguments if each.flag == flag), "")
