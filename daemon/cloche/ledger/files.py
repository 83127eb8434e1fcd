"""Opening, creating and copying the ledger's file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cloche.ledger.durable import sync, sync_directory
from cloche.ledger.keys import Keys
from cloche.ledger.table import Table


class Moved(Exception):
    """A daemon started and changed the file while it was being read with no lock."""


def connect(path: Path, options: str = "mode=rw") -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    return connection


def is_corrupt(error: sqlite3.Error) -> bool:
    # Every statement is fixed, so a plain error means that the schema is not what it should be.
    codes = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in codes


@contextmanager
def snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    """One commit's state, whether or not a daemon is writing. Changes no file.

    SQLite's WAL race needs a second connection that writes or checkpoints. This one can do neither.
    """
    log, shared = (Path(f"{path}{suffix}") for suffix in ("-wal", "-shm"))
    before = _stamp(path)
    # With no log the file is complete, and an ordinary reader would leave a new log beside it.
    unlocked = not log.exists()
    options = "immutable=1" if unlocked else f"mode=ro&readonly_shm={int(shared.exists())}"
    with closing(connect(path, options)) as connection:
        connection.execute("BEGIN")
        try:
            yield connection
        finally:
            if unlocked and _stamp(path) != before:
                raise Moved(f"A daemon started while {path} was being read. Try again.")


def create_ledger(path: Path, keys: Keys) -> None:
    with _new_file(path) as connection:
        Table(connection, keys).create()


def copy_ledger(source: Path, target: Path) -> None:
    if target.exists():
        raise FileExistsError(f"{target} exists, and a backup replaces nothing.")
    with _new_file(target) as copy, snapshot(source) as ledger:
        ledger.backup(copy)


@contextmanager
def _new_file(path: Path) -> Iterator[sqlite3.Connection]:
    """It appears whole, so that an empty ledger file is damage and never a fresh start."""
    draft = Path(f"{path}.new")
    # SQLite would apply a log that an earlier file of the same name left behind.
    for stale in ("-wal", "-shm", ".new", ".new-wal", ".new-shm"):
        Path(f"{path}{stale}").unlink(missing_ok=True)
    draft.touch(mode=0o600)
    try:
        with closing(connect(draft)) as connection:
            connection.execute("PRAGMA journal_mode = MEMORY")
            yield connection
        with draft.open("r+b") as file:
            sync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_directory(path.parent)


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
