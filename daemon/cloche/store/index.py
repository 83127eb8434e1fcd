"""The store's SQLite file. What it does not list is not in the store, whatever is on the disk."""

import errno
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from cloche.store.database import (
    database_bytes,
    inode_of,
    is_damage,
    open_database,
    remove_database,
    shrink_database,
)
from cloche.store.sweep import Sweep

# blobs: name -> nothing. nodes: digest -> encoded directory. directories: identity -> its record.
# packed: digest -> the blob that has this content inside it, and where.
# proofs: inode -> the stamp that it had while it was known to hold a digest, and that digest.
# uses: the name of a tree, blob or directory -> when it was last wanted.
Table = Literal["blobs", "packed", "nodes", "directories", "proofs", "uses"]
Rows = dict[Table, dict[str, bytes]]

_PAGE_ROWS = 1000
# Older builds of SQLite take no more than 999 in a statement.
_VARIABLES = 998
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
        self._open()
        self._pending: Rows = {table: {} for table in get_args(Table)}
        self.sweep = Sweep()
        # This rises when something is found damaged or gone.
        self.losses = 0
        # This rises when a collection is about to remove something.
        self.sweeps = 0

    @property
    def evictions(self) -> int:
        """When this rises, what was seen earlier may no longer be there."""
        return self.losses + self.sweeps

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def is_in_place(self) -> bool:
        return inode_of(self._path) == self._inode

    def reopen(self) -> None:
        """Starts an empty index if the file in use was deleted or replaced."""
        with self._lock:
            if not self.is_in_place():
                self._reset()

    def size_bytes(self) -> int:
        return database_bytes(self._path)

    def shrink(self) -> None:
        with self._lock:
            shrink_database(self._database)

    def get(self, table: Table, key: str) -> bytes | None:
        with self._lock:
            value = self._pending[table].get(key)
            if value is None:
                rows = self._select(f"SELECT value FROM {table} WHERE key = ?", key)
                return rows[0][0] if rows and isinstance(rows[0][0], bytes) else None
            return value

    def get_all(self, table: Table, keys: Sequence[str]) -> dict[str, bytes]:
        """The rows that there are for these keys, at a fraction of the cost of asking for each."""
        found: dict[str, bytes] = {}
        for start in range(0, len(keys), _VARIABLES):
            some = keys[start : start + _VARIABLES]
            query = f"SELECT key, value FROM {table} WHERE key IN ({','.join('?' * len(some))})"
            with self._lock:
                found.update(row for row in self._select(query, *some) if isinstance(row[1], bytes))
                pending = self._pending[table]
                found.update((key, pending[key]) for key in some if key in pending)
        return found

    def rows(self, table: Table) -> Iterator[tuple[str, bytes]]:
        """A page at a time, so that others get the lock in between. Some may come twice."""
        with self._lock:
            pending = list(self._pending[table].items())
        last = ""
        while page := self._page(table, last):
            yield from page
            last = page[-1][0]
        yield from pending

    def purge(self, table: Table, is_gone: Callable[[str, bytes], bool]) -> None:
        """Removes these rows a page at a time. No row changes between its test and its removal."""
        with self._lock:
            pending = self._pending[table]
            self._pending[table] = {k: row for k, row in pending.items() if not is_gone(k, row)}
        last: str | None = ""
        while last is not None:
            with self._lock:
                page = self._page(table, last)
                self._delete(table, [key for key, value in page if is_gone(key, value)])
            last = page[-1][0] if page else None
            # A lock has no queue, so without a pause this thread would take it again at once.
            time.sleep(0.001)

    def put(self, table: Table, key: str, value: bytes) -> None:
        with self._lock:
            self._pending[table][key] = value

    def put_all(self, table: Table, rows: dict[str, bytes]) -> None:
        with self._lock:
            self._pending[table].update(rows)

    def evict(self, table: Table, key: str) -> None:
        """For what was found damaged or gone. Durable on return."""
        with self._lock:
            self.losses += 1
            self._pending[table].pop(key, None)
            self._delete(table, [key])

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
                        self._insert(table, rows)
            except sqlite3.DatabaseError as error:
                raise self._failure(error) from error
            for table, rows in batch.items():
                now = self._pending[table]
                left = now.keys() - rows.keys() if len(now) > len(rows) else ()
                self._pending[table] = {key: now[key] for key in left}

    def _open(self) -> None:
        self._database = open_database(self._path, _SCHEMA)
        self._inode = inode_of(self._path)

    def _reset(self) -> None:
        self._database.close()
        remove_database(self._path)
        self._open()
        self.losses += 1

    def _page(self, table: Table, after: str) -> list[tuple[str, bytes]]:
        columns = "key, coalesce(CAST(value AS BLOB), x'')"
        query = f"SELECT {columns} FROM {table} WHERE key > ? AND key < x'' ORDER BY key LIMIT ?"
        with self._lock:
            return self._select(query, after, _PAGE_ROWS)

    def _insert(self, table: Table, rows: dict[str, bytes]) -> None:
        """Each statement gives up the interpreter's lock, which costs more than a row does."""
        values = [each for key in sorted(rows) for each in (key, rows[key])]
        for start in range(0, len(values), _VARIABLES):
            some = values[start : start + _VARIABLES]
            places = ",".join(["(?, ?)"] * (len(some) // 2))
            self._database.execute(f"INSERT OR REPLACE INTO {table} VALUES {places}", some)

    def _delete(self, table: Table, keys: Iterable[str]) -> None:
        try:
            with self._database:
                self._database.executemany(f"DELETE FROM {table} WHERE key = ?", zip(keys))
        except sqlite3.DatabaseError as error:
            raise self._failure(error) from error

    def _select(self, query: str, *arguments: object) -> list[Any]:
        try:
            return self._database.execute(query, arguments).fetchall()
        except sqlite3.DatabaseError as error:
            failure = self._failure(error)
            if failure is error or not is_damage(error):
                raise failure from error
            return []

    def _failure(self, error: sqlite3.DatabaseError) -> Exception:
        if isinstance(error, sqlite3.ProgrammingError):
            return error
        if is_damage(error):
            self._reset()
            return OSError(errno.EIO, "the store's index was damaged and is now empty; try again")
        full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
        return OSError(errno.ENOSPC if full else errno.EIO, str(error), str(self._path))
