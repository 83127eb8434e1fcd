"""The SQLite file: sealed rows of events, their indexes, the checkpoint and the head."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from cloche.core.records import sha256
from cloche.ledger.decoder import decode
from cloche.ledger.findings import Finding, Unsound
from cloche.ledger.keys import Keys, signed_payload
from cloche.ledger.scanner import RememberedPast, Scanner
from cloche.v1 import ledger_pb2 as pb

FORMAT = 1
CHECKPOINT_TYPE = "application/vnd.cloche.checkpoint+json"
# The `name` of an outcome that holds an archive reference.
ARCHIVED = "archived"

_EVENTS = (
    "CREATE TABLE events (sequence INTEGER PRIMARY KEY, caller TEXT NOT NULL,"
    " follows INTEGER NOT NULL, kind TEXT NOT NULL, operation_id TEXT NOT NULL,"
    " name TEXT NOT NULL, seal TEXT NOT NULL, event TEXT NOT NULL)"
)
TABLES = (
    _EVENTS,
    "CREATE TABLE checkpoint (id INTEGER PRIMARY KEY, envelope TEXT NOT NULL)",
    "CREATE TABLE head (id INTEGER PRIMARY KEY, sequence INTEGER NOT NULL, seal TEXT NOT NULL)",
)
INDEXES = {
    "by_caller": "CREATE INDEX by_caller ON events (caller)",
    "by_operation": "CREATE INDEX by_operation ON events (operation_id)",
    "by_name": "CREATE INDEX by_name ON events (name, kind, caller) WHERE name != ''",
    # No row can vouch for an absence, and a request that seems new would run twice. So ask twice.
    "by_name_again": "CREATE INDEX by_name_again ON events (caller, kind, name) WHERE name != ''",
}
GUARDS = {
    f"no_{verb.lower()}": f"CREATE TRIGGER no_{verb.lower()} BEFORE {verb} ON events"
    " BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
    for verb in ("UPDATE", "DELETE")
}
_ROWS = (
    "SELECT sequence, caller, follows, kind, operation_id, name, seal,"
    " ifnull(CAST(event AS BLOB), x'') FROM events"
)


class Row(NamedTuple):
    sequence: int
    caller: str
    # The same caller's event before this one, or zero.
    follows: int
    kind: str
    operation_id: str
    # A call's request id, an accepted world's workspace, or ARCHIVED.
    name: str
    seal: str
    data: bytes


class Checkpoint(NamedTuple):
    sequence: int
    digest: str
    unsettled: list[str]

    def check(self, digest: str) -> None:
        if digest != self.digest:
            raise Unsound(Finding.BAD_CHECKPOINT, "it was signed for another event", self.sequence)


@contextmanager
def blaming(sequence: int) -> Iterator[None]:
    try:
        yield
    except Unsound as error:
        error.sequence = error.sequence or sequence
        raise


class Table:
    def __init__(self, connection: sqlite3.Connection, keys: Keys) -> None:
        self.execute = connection.execute
        self._connection = connection
        self._keys = keys

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def schema(self) -> dict[str, str]:
        """Refuses a format that this release does not know."""
        try:
            schema = dict(self.execute("SELECT name, sql FROM sqlite_master"))
        except UnicodeDecodeError:
            # SQLite's own complaint quotes the damaged bytes.
            raise Unsound(Finding.BAD_DATABASE, "its schema is malformed") from None
        (version,) = self.execute("PRAGMA user_version").fetchone()
        if schema and version != FORMAT:
            raise Unsound(Finding.UNKNOWN_VERSION, f"the file has format {version}, not {FORMAT}")
        if not set(TABLES) <= set(schema.values()):
            raise Unsound(Finding.BAD_DATABASE, "a table is missing or was altered")
        return schema

    def create(self) -> None:
        empty = Scanner(RememberedPast())
        with self.transaction():
            for statement in (*TABLES, *INDEXES.values(), *GUARDS.values()):
                self.execute(statement)
            self.execute(f"PRAGMA user_version = {FORMAT}")
            self.write_checkpoint(empty)
            self.write_head(empty)

    def restore(self, definitions: dict[str, str]) -> None:
        """Makes these indexes or guards again."""
        with self.transaction():
            for name, statement in definitions.items():
                self.execute(f"DROP {statement.split()[1]} IF EXISTS {name}")
                self.execute(statement)

    def insert(self, event: pb.Event, data: bytes, digest: str, caller: str) -> None:
        kind = str(event.WhichOneof("body"))
        operation_id = getattr(getattr(event, kind), "operation_id", "")
        name = event.called.request_id or event.world_accepted.workspace
        name = ARCHIVED if event.settled.result.archives else name
        query = "SELECT ifnull(max(sequence), 0) FROM events WHERE caller = ?"
        (follows,) = self.execute(query, (caller,)).fetchone()
        labels = (event.sequence, caller, follows, kind, operation_id, name)
        self.execute(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, CAST(? AS TEXT))",
            (*labels, self._seal("event", *labels, digest), data),
        )

    def rows(self, after: int) -> Iterator[Row]:
        query = f"{_ROWS} WHERE sequence > ? ORDER BY sequence"
        return map(Row._make, self.execute(query, (after,)))

    def row(self, sequence: int) -> Row:
        found = self.execute(f"{_ROWS} WHERE sequence = ?", (sequence,)).fetchone()
        if found is None:
            raise Unsound(Finding.MISSING, "it was removed", sequence)
        self.check_seal(row := Row._make(found))
        return row

    def check_seal(self, row: Row) -> None:
        if row.seal != self._seal("event", *row[:6], sha256(row.data)):
            raise Unsound(Finding.CHANGED, "it does not match its seal", row.sequence)

    def replay(self, scanner: Scanner, row: Row) -> pb.Event:
        """Passes a stored row through the decoder, the scanner and its seal."""
        if row.sequence > scanner.head + 1:
            raise Unsound(Finding.BROKEN_CHAIN, "it was removed", scanner.head + 1)
        with blaming(row.sequence):
            event = decode(row.data)
            scanner.scan(event, sha256(row.data))
        self.check_seal(row)
        return event

    def write_checkpoint(self, scanner: Scanner) -> None:
        checkpoint = Checkpoint(scanner.head, scanner.digest, list(scanner.unsettled))
        envelope = self._keys.sign(CHECKPOINT_TYPE, checkpoint._asdict())
        self.execute("REPLACE INTO checkpoint VALUES (1, ?)", (envelope,))

    def checkpoint(self) -> Checkpoint:
        found = self.execute("SELECT envelope FROM checkpoint WHERE id = 1").fetchone()
        if found is None:
            raise Unsound(Finding.BAD_CHECKPOINT, "it was removed")
        try:
            return Checkpoint(**signed_payload(found[0], CHECKPOINT_TYPE, self._keys.trusted()))
        except (ValueError, TypeError) as error:
            raise Unsound(Finding.BAD_CHECKPOINT, str(error)) from None

    def write_head(self, scanner: Scanner) -> None:
        self.execute("REPLACE INTO head VALUES (1, ?, ?)", self._head(scanner))

    def check_head(self, scanner: Scanner) -> None:
        """Checks that the history ends where the last commit ended it."""
        scanner.finish()
        found = self.execute("SELECT sequence, seal FROM head WHERE id = 1").fetchone()
        if found == self._head(scanner):
            return
        if found and isinstance(found[0], int) and found[0] > scanner.head:
            detail = f"the ledger went on to event {found[0]}"
            raise Unsound(Finding.MISSING, detail, scanner.head + 1)
        raise Unsound(Finding.BAD_CHECKPOINT, "the sealed head is not the last event, or not ours")

    def _head(self, scanner: Scanner) -> tuple[int, str]:
        return scanner.head, self._seal("head", scanner.head, scanner.digest)

    def _seal(self, *values: Any) -> str:
        # A damaged column can hold bytes.
        return self._keys.seal(json.dumps(values, default=repr).encode())
