"""The errors that users see. Each class carries the command line's exit status."""

from collections.abc import Iterable

from tuner.lookup import did_you_mean


class TunerError(Exception):
    """A failure whose message says all that the user needs."""

    exit_status = 2


class InputError(TunerError, ValueError):
    """A file, flag or argument that cannot be used."""


class StorageError(TunerError, OSError):
    """Results could not be written."""


class DeviceError(TunerError, RuntimeError):
    """There is no working device, or it was lost."""

    exit_status = 3


class NoWorkingConfig(TunerError, RuntimeError):
    """Every config tried for a problem failed."""

    exit_status = 1


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones."""
    return InputError(f"unknown {kind} {name!r}; {did_you_mean(str(name), known)}")
