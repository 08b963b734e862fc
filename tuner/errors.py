"""The errors that users see. Each class carries the command line's exit status."""

import contextlib
from collections.abc import Iterable, Iterator

from tuner.lookup import did_you_mean


class TunerError(Exception):
    """This is a failure whose message says all that the user needs."""

    exit_status = 2


class InputError(TunerError, ValueError):
    """This is a file, flag or argument that cannot be used."""


class StorageError(TunerError, OSError):
    """Results could not be written."""


class DeviceError(TunerError, RuntimeError):
    """There is no working device, or it was lost."""

    exit_status = 3


class NoWorkingConfig(TunerError, RuntimeError):
    """Every config tried for a problem failed."""

    exit_status = 1


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Return the error for a name that is not among the known ones."""
    return InputError(f"unknown {kind} {name!r}; {did_you_mean(str(name), known)}")


@contextlib.contextmanager
def located(place: object) -> Iterator[None]:
    """Put a place, such as a file's name, in front of the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__
