"""The second database: facts that save time, and may be lost at any moment."""

import sqlite3
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from cloche.store.database import is_corrupt, open_database, remove_database

_SCHEMA = """
CREATE TABLE IF NOT EXISTS facts (
    space TEXT, key BLOB, written_s INTEGER, value BLOB, PRIMARY KEY (space, key)
);
"""


def _bytes(key: str) -> bytes:
    # Keys hold file names, which need not be valid Unicode.
    return key.encode(errors="surrogatepass")


class Cache:
    """Thread-safe. When it cannot keep a promise, it forgets everything instead."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        self._database = open_database(path, _SCHEMA)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def get(self, space: str, key: str) -> bytes | None:
        query = "SELECT value FROM facts WHERE space = ? AND key = ?"
        with self._lock:
            try:
                row = self._database.execute(query, (space, _bytes(key))).fetchone()
            except sqlite3.ProgrammingError:
                raise
            except sqlite3.DatabaseError:
                self._forget()
                return None
        return row[0] if row else None

    def put(self, space: str, items: Mapping[str, bytes], *, durable: bool = False) -> None:
        now_s = int(time.time())
        rows = [(space, _bytes(key), now_s, value) for key, value in items.items()]
        self._write("INSERT OR REPLACE INTO facts VALUES (?, ?, ?, ?)", rows, durable)

    def delete(self, space: str, keys: Iterable[str]) -> None:
        """Durable on return."""
        rows = [(space, _bytes(key)) for key in keys]
        self._write("DELETE FROM facts WHERE space = ? AND key = ?", rows, durable=True)

    def expire(self, age_s: int, space: str | None = None) -> None:
        """Drops what was last written longer ago, in one space or in all."""
        statement = "DELETE FROM facts WHERE written_s < ? AND space = coalesce(?, space)"
        self._write(statement, [(time.time() - age_s - 1, space)], durable=False)

    def _write(self, statement: str, rows: Iterable[tuple[object, ...]], durable: bool) -> None:
        with self._lock:
            try:
                self._database.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                with self._database:
                    self._database.executemany(statement, rows)
            except sqlite3.ProgrammingError:
                raise
            except sqlite3.DatabaseError as error:
                if durable or is_corrupt(error):
                    self._forget()

    def _forget(self) -> None:
        self._database.close()
        remove_database(self._path)
        try:
            self._database = open_database(self._path, _SCHEMA)
        except sqlite3.OperationalError:  # The disk is full.
            self._database = open_database(Path(":memory:"), _SCHEMA)
