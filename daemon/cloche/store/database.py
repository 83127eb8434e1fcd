"""Opening an SQLite file whose content can be made again."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

from cloche.core.limits import MIB
from cloche.store.stamps import disk_bytes

_SUFFIXES = "", "-wal", "-shm"
# With these the files shrink again when rows go.
_SETTINGS = (
    f"PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {4 * MIB};"
    " PRAGMA fullfsync = ON;"
)
_NOT_DAMAGE = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_NOMEM


def is_damage(error: sqlite3.Error) -> bool:
    """Every statement is fixed, so even a plain error means that the file is not as it was left."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF not in _NOT_DAMAGE


def database_bytes(path: Path) -> int:
    size_bytes = 0
    for suffix in _SUFFIXES:
        with contextlib.suppress(OSError):
            size_bytes += disk_bytes(os.stat(f"{path}{suffix}"))
    return size_bytes


def inode_of(path: Path) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def remove_database(path: Path) -> None:
    for suffix in _SUFFIXES:
        shutil.rmtree(f"{path}{suffix}", ignore_errors=True)
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def open_database(path: Path, schema: str) -> sqlite3.Connection:
    """A connection for any thread. A damaged file is replaced by an empty one."""
    try:
        return _connect(path, _SETTINGS + schema)
    except sqlite3.DatabaseError as error:
        if is_damage(error):
            remove_database(path)
            return _connect(path, _SETTINGS + schema)
        # On a full disk there is no room for the shared memory, which a lone user does without.
        return _connect(path, f"PRAGMA locking_mode = EXCLUSIVE; {schema}")


def shrink_database(connection: sqlite3.Connection) -> None:
    """Gives the log's room back, if the disk has room to apply it."""
    with contextlib.suppress(sqlite3.DatabaseError):
        if not connection.execute("PRAGMA auto_vacuum").fetchone()[0]:
            # An earlier release made the file. This converts it, once.
            connection.executescript("PRAGMA auto_vacuum = FULL; VACUUM;")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _connect(path: Path, script: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False)
    try:
        connection.executescript(script)
    except sqlite3.Error:
        connection.close()
        raise
    return connection
