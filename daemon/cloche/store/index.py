"""The store's SQLite file. What it does not list is not in the store, whatever is on the disk."""

import errno
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args

from cloche.store.database import is_corrupt, open_database, remove_database

# blobs: name -> nothing. nodes: digest -> encoded directory. directories: identity -> its record.
# packed: digest -> the blob that has this content inside it, and where.
# proofs: inode -> the stamp that it had while it was known to hold a digest, and that digest.
# uses: the name of a tree, blob or directory -> when it was last wanted.
Table = Literal["blobs", "packed", "nodes", "directories", "proofs", "uses"]
Rows = dict[Table, dict[str, bytes]]

_SCHEMA = "PRAGMA synchronous = FULL;" + "".join(
    f"CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, value BLOB)"
    + (";" if table == "nodes" else " WITHOUT ROWID;")
    for table in get_args(Table)
)


class Index:
    """Tables of keys and values. A row shows at once, and lasts once it is committed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._database = open_database(path, _SCHEMA)
        self._pending: Rows = {table: {} for table in get_args(Table)}
        # Rises when something is found damaged or gone: what was seen earlier may not be there.
        self.evictions = 0

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def get(self, table: Table, key: str) -> bytes | None:
        with self._lock:
            value = self._pending[table].get(key)
            if value is None:
                rows = self._select(f"SELECT value FROM {table} WHERE key = ?", key)
                return rows[0][0] if rows else None
            return value

    def values(self, table: Table) -> list[bytes]:
        """The committed ones."""
        with self._lock:
            return [row[0] for row in self._select(f"SELECT value FROM {table}")]

    def rows(self, table: Table) -> Iterator[tuple[str, bytes]]:
        """The committed ones, a page at a time, so that others get the lock in between."""
        query, last = f"SELECT key, value FROM {table} WHERE key > ? ORDER BY key LIMIT 2000", ""
        while True:
            with self._lock:
                page = self._select(query, last)
            if not page:
                return
            yield from page
            last = page[-1][0]

    def sizes(self, table: Table) -> dict[str, int]:
        return {key: len(value) for key, value in self.rows(table)}

    def put(self, table: Table, key: str, value: bytes) -> None:
        with self._lock:
            self._pending[table][key] = value

    def put_all(self, table: Table, rows: dict[str, bytes]) -> None:
        with self._lock:
            self._pending[table].update(rows)

    def evict(self, table: Table, key: str) -> None:
        with self._lock:
            self.evictions += 1
            self.remove(table, [key])

    def remove(self, table: Table, keys: Iterable[str]) -> None:
        """Durable on return. Unlike `evict`, it casts no doubt on what was seen earlier."""
        rows = [(key,) for key in keys]
        with self._lock:
            for (key,) in rows:
                self._pending[table].pop(key, None)
            try:
                with self._database:
                    self._database.executemany(f"DELETE FROM {table} WHERE key = ?", rows)
            except sqlite3.DatabaseError as error:
                raise self._failure(error) from error

    def pending(self) -> Rows:
        with self._lock:
            return {table: dict(rows) for table, rows in self._pending.items() if rows}

    def commit(self, batch: Rows) -> None:
        """Make durable those rows of an earlier `pending()` that have not changed since."""
        with self._lock:
            batch = {
                table: {key: row for key, row in rows.items() if now.get(key) is row}
                for table, rows in batch.items()
                if (now := self._pending[table])
            }
            try:
                with self._database:
                    for table, rows in batch.items():
                        statement = f"INSERT OR REPLACE INTO {table} VALUES (?, ?)"
                        self._database.executemany(statement, sorted(rows.items()))
            except sqlite3.DatabaseError as error:
                raise self._failure(error) from error
            for table, rows in batch.items():
                now = self._pending[table]
                self._pending[table] = {key: row for key, row in now.items() if key not in rows}

    def _select(self, query: str, *arguments: str) -> list[Any]:
        try:
            return self._database.execute(query, arguments).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._failure(error) from error

    def _failure(self, error: sqlite3.DatabaseError) -> Exception:
        if isinstance(error, sqlite3.ProgrammingError):
            return error
        if is_corrupt(error):
            self._database.close()
            remove_database(self._path)
            self._database = open_database(self._path, _SCHEMA)
            self.evictions += 1
            return OSError(errno.EIO, "the store's index was damaged and is now empty; try again")
        full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
        return OSError(errno.ENOSPC if full else errno.EIO, str(error), str(self._path))
