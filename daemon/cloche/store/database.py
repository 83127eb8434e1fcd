"""Opening an SQLite file whose content can be made again."""

import sqlite3
from pathlib import Path


def is_corrupt(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def remove_database(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def open_database(path: Path, schema: str) -> sqlite3.Connection:
    """A connection for any thread. A corrupt file is replaced by an empty one."""
    try:
        return _connect(path, schema)
    except sqlite3.DatabaseError as error:
        if not is_corrupt(error):
            raise
        remove_database(path)
        return _connect(path, schema)


def _connect(path: Path, schema: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False)
    try:
        connection.executescript(f"PRAGMA journal_mode = WAL; PRAGMA fullfsync = ON; {schema}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection
