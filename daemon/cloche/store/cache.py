"""The second database: facts that save time, and may be lost at any moment."""

import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cloche.core.limits import LIMITS, MIB
from cloche.store.database import (
    database_bytes,
    inode_of,
    is_damage,
    open_database,
    remove_database,
    shrink_database,
)

# A row that is written again gets a new rowid, so the oldest rows come first.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS facts (
    space TEXT, key BLOB, written_s INTEGER, checksum INTEGER, value BLOB, PRIMARY KEY (space, key)
);
SELECT checksum FROM facts LIMIT 0;
"""
# Upkeep takes this much at a time, so that others get the lock in between.
_PAGE_ROWS, _PAGE_BYTES = 500, 2 * MIB
# Removing a row below this size frees next to nothing.
_SMALL_ROW_BYTES = 100


def _bytes(key: str) -> bytes:
    # Keys hold file names, which need not be valid Unicode.
    return key.encode(errors="surrogatepass")


def _checksum(space: str, key: bytes, value: bytes) -> int:
    """SQLite has none of its own. It covers the key, since a damaged index finds another row."""
    return zlib.crc32(value, zlib.crc32(b"%s\0%s\0" % (_bytes(space), key)))


class Cache:
    """Thread-safe. A damaged row is absent, and when it cannot keep a promise it forgets all."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        self._open()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def heal(self) -> None:
        """Starts a new file if the one in use was deleted or replaced."""
        if inode_of(self._path) != self._inode:
            with self._lock:
                self._forget()

    def size_bytes(self) -> int:
        return database_bytes(self._path)

    def get(self, space: str, key: str) -> bytes | None:
        query, raw = "SELECT checksum, value FROM facts WHERE space = ? AND key = ?", _bytes(key)
        for checksum, value in self._select(query, space, raw):
            if isinstance(value, bytes) and checksum == _checksum(space, raw, value):
                return value
        return None

    def has(self, space: str, key: str) -> bool:
        """It does not read the row, which may yet prove damaged."""
        query = "SELECT 1 FROM facts WHERE space = ? AND key = ?"
        return bool(self._select(query, space, _bytes(key)))

    def has_any(self, space: str, prefix: str) -> bool:
        query = "SELECT 1 FROM facts WHERE space = ? AND key >= ? AND key < ? LIMIT 1"
        # No text has this byte.
        return bool(self._select(query, space, _bytes(prefix), _bytes(prefix) + b"\xff"))

    def put(self, space: str, items: Mapping[str, bytes], *, durable: bool = False) -> None:
        now_s = int(time.time())
        encoded = ((_bytes(key), value) for key, value in items.items())
        rows = [(space, key, now_s, _checksum(space, key, value), value) for key, value in encoded]
        self._write("INSERT OR REPLACE INTO facts VALUES (?, ?, ?, ?, ?)", rows, durable)

    def delete(self, space: str, keys: Iterable[str]) -> None:
        """Durable on return."""
        rows = [(space, _bytes(key)) for key in keys]
        self._write("DELETE FROM facts WHERE space = ? AND key = ?", rows, durable=True)

    def expire(self, age_s: int, space: str | None = None) -> None:
        """Drops what was last written longer ago, in one space or in all."""
        condition = "NOT written_s >= ? AND space = coalesce(?, space)"
        for rowids in self._oldest(condition, time.time() - age_s - 1, space):
            self._remove(rowids)

    def shrink(self, most_bytes: int) -> None:
        """Drops the oldest rows until the rest fit. An upload needs its small, recent ones."""
        condition = "(written_s <= ? OR length(value) > ?)"
        recent_s = time.time() - LIMITS.accepted_grace_s
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        for rowids in self._oldest(condition, recent_s, _SMALL_ROW_BYTES):
            if sum(row[0] for row in self._select(size)) <= most_bytes:
                break
            self._remove(rowids)
        with self._lock:
            shrink_database(self._database)

    def _oldest(self, condition: str, *arguments: object) -> Iterator[list[int]]:
        """The rows that meet the condition, a page at a time, up to the last that there is now."""
        columns = f"rowid, coalesce(length(value), 0), {condition}"
        query = f"SELECT {columns} FROM facts WHERE rowid > ? AND rowid <= ? ORDER BY rowid LIMIT ?"
        after, last = 0, sum(row[0] or 0 for row in self._select("SELECT max(rowid) FROM facts"))
        while rows := self._select(query, *arguments, after, last, _PAGE_ROWS):
            page, page_bytes = [], 0
            for after, size_bytes, is_met in rows:
                if is_met:
                    page.append(after)
                    if (page_bytes := page_bytes + size_bytes) > _PAGE_BYTES:
                        break
            if page:
                yield page

    def _remove(self, rowids: list[int]) -> None:
        self._write("DELETE FROM facts WHERE rowid = ?", zip(rowids), durable=False)

    def _select(self, query: str, *arguments: object) -> list[Any]:
        with self._lock:
            try:
                return self._database.execute(query, arguments).fetchall()
            except sqlite3.ProgrammingError:
                raise
            except sqlite3.DatabaseError:
                self._forget()
                return []

    def _write(self, statement: str, rows: Iterable[tuple[object, ...]], durable: bool) -> None:
        with self._lock:
            try:
                self._database.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                with self._database:
                    self._database.executemany(statement, rows)
            except sqlite3.ProgrammingError:
                raise
            except sqlite3.DatabaseError as error:
                if durable or is_damage(error):
                    self._forget()

    def _forget(self) -> None:
        self._database.close()
        remove_database(self._path)
        self._open()

    def _open(self) -> None:
        try:
            self._database = open_database(self._path, _SCHEMA)
        except sqlite3.OperationalError:
            # The disk is full. A later daemon must not find passes that have failed meanwhile.
            remove_database(self._path)
            self._database = open_database(Path(":memory:"), _SCHEMA)
        self._inode = inode_of(self._path)
