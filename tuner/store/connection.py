"""Opening and migrating the trial database, and turning SQLite's failures into messages for the user."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from tuner.errors import InputError, StorageError
from tuner.support.files import cannot_write

APPLICATION_ID = 0x4F434C54  # "OCLT", in the file's header.
VERSION = 2
# For each version of the schema, the statements that bring it to the next.
_MIGRATIONS = {1: ["ALTER TABLE trials ADD COLUMN measurements TEXT NOT NULL DEFAULT '{}'"]}
# How long to wait for another program's lock.
_BUSY_S = 120
_UNWRITABLE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)


def connect(path: Path, create: bool, check: bool = True) -> sqlite3.Connection:
    """Open a database, at the current version of the schema.

    With `create`, a missing one is made, and one of an earlier version is migrated in place. Without, such a file is
    left as it is, and a migrated copy is read. With `check`, the whole file is read for damage.

    The rollback journal is kept, because a write-ahead log does not work on network file systems.
    """
    try:
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        elif not path.is_file():
            raise InputError(f"{path}: there is no trial database; run a campaign first, or give its folder as --dir")
    except OSError as error:
        raise cannot_write(path, error.strerror) from None

    with explained(path), contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(contextlib.closing(sqlite3.connect(path, _BUSY_S, isolation_level=None)))
        connection.row_factory = sqlite3.Row
        if _is_blank(connection):
            with transaction(connection):
                if _is_blank(connection):  # Another run may have been first.
                    _create(connection)
        _require_readable(connection, path)
        if check:
            _require_sound(connection, path)

        if _pragma(connection, "user_version") != VERSION:
            if not create:
                with contextlib.closing(connection):
                    connection = temporary_copy(connection)
            _migrate(connection)
        on_failure.pop_all()
    return connection


@contextlib.contextmanager
def transaction(connection: sqlite3.Connection, mode: str = "IMMEDIATE") -> Iterator[None]:
    """Commit a block as a whole, or roll it back. "IMMEDIATE" takes the write lock at once; "DEFERRED" reads."""
    connection.execute(f"BEGIN {mode}")
    with connection:
        yield


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn SQLite's errors within a block into ones that say what the user can do."""
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The low byte is the primary code.
        if code in _UNWRITABLE:
            raise cannot_write(path, error) from None
        if code == sqlite3.SQLITE_BUSY:
            raise StorageError(f"{path}: another program has kept it locked; close that, then run again") from None
        raise damaged(path, error) from None


def damaged(path: Path, cause: object) -> InputError:
    return InputError(
        f"{path}: damaged trial database ({cause}); restore it, or move it away to start a new one. "
        "The tables do not depend on it"
    )


def _is_blank(connection: sqlite3.Connection) -> bool:
    (objects,) = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
    return objects == 0 and not _pragma(connection, "user_version")


def temporary_copy(connection: sqlite3.Connection) -> sqlite3.Connection:
    """Return a copy of a database, which is deleted when it is closed."""
    copy = sqlite3.connect("", isolation_level=None)  # SQLite makes a temporary file for an empty name.
    copy.row_factory = sqlite3.Row
    connection.backup(copy)
    return copy


def _create(connection: sqlite3.Connection) -> None:
    # executescript would commit first, and a kill could then leave half a schema.
    for statement in Path(__file__).with_name("schema.sql").read_text().split(";\n"):
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {VERSION}")


def _migrate(connection: sqlite3.Connection) -> None:
    """Bring the schema up to date in one transaction, so that a kill leaves the old version whole."""
    with transaction(connection):
        stored_version = cast(int, _pragma(connection, "user_version"))  # Another run may have been first.
        for version in range(stored_version, VERSION):
            for statement in _MIGRATIONS[version]:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {VERSION}")


def _require_readable(connection: sqlite3.Connection, path: Path) -> None:
    """Raise InputError for a database that is another program's, or of a later release."""
    if _pragma(connection, "application_id") != APPLICATION_ID:
        raise InputError(f"{path}: this is another program's database; move it away, or choose another --dir")
    if (version := _pragma(connection, "user_version")) not in (*_MIGRATIONS, VERSION):
        raise InputError(
            f"{path}: its schema version is {version}, and this release reads up to {VERSION}; upgrade opencl-tuner"
        )


def _require_sound(connection: sqlite3.Connection, path: Path) -> None:
    if (finding := _pragma(connection, "quick_check(1)")) != "ok":
        raise damaged(path, " ".join(str(finding).split()))


def _pragma(connection: sqlite3.Connection, name: str) -> object:
    return connection.execute(f"PRAGMA {name}").fetchone()[0]
