"""The errors that users see. Each class carries the command line's exit status."""

import contextlib
from collections.abc import Iterable, Iterator

from tuner.lookup import did_you_mean


class TunerError(Exception):
    """A failure whose message says all that the user needs, and the base of the tuner's other errors.

    Attributes:
        exit_status: The status with which the command line ends on this error.

    Example:
        try:
            (result,) = tuner.tune("campaign.toml")
        except tuner.TunerError as error:
            sys.exit(f"error: {error}")
    """

    exit_status = 2


class InputError(TunerError, ValueError):
    """A file, flag or argument that cannot be used. The message names it, and says what to give instead."""


class StorageError(TunerError, OSError):
    """A failure to write results, as on a full disk. The trials that were stored stay, and a rerun resumes."""


class DeviceError(TunerError, RuntimeError):
    """The lack of a working device, or the loss of a device or a scheduler during a run."""

    exit_status = 3


class NoWorkingConfig(TunerError, RuntimeError):
    """The failure of every config that was tried for a problem. The message has the causes.

    `Result.best` raises it, and so does `run_kernel` where its one config fails.
    """

    exit_status = 1


class WrongModel(TunerError, RuntimeError):
    """The failure of a whole model's check at the end of `tune(..., whole=True)`. Its table is left as it was.

    The message names the first step at fault.
    """

    exit_status = 1


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Return the error for a name that is not among the known ones, with a suggestion. `kind` says what it names."""
    return InputError(f"unknown {kind} {name!r}; {did_you_mean(str(name), known)}")


@contextlib.contextmanager
def located(place: object) -> Iterator[None]:
    """Put a place, such as a file's name, in front of the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__
