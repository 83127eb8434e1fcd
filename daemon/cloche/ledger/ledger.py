"""The ledger: its writers, each one transaction, and the questions that it answers."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.proto_json import Json
from cloche.core.records import canonical_record, record_digest, sha256
from cloche.core.result_json import json_size
from cloche.ledger.decoder import candidate_json, decode_json
from cloche.ledger.drafts import Draft, header, planned_body, prepared_body
from cloche.ledger.files import connect, copy_ledger, create_ledger, is_corrupt
from cloche.ledger.findings import Finding, Unsound
from cloche.ledger.index import Index, event_of
from cloche.ledger.keys import Keys
from cloche.ledger.receipts import make_receipt
from cloche.ledger.scanner import GENESIS, RememberedPast, Scanner
from cloche.ledger.scanner import Stored as Stored
from cloche.ledger.table import ARCHIVED, GUARDS, INDEXES, Checkpoint, Row, Table
from cloche.ledger.vault import Vault
from cloche.v1 import ledger_pb2 as pb
from cloche.v1.dispatch_pb2 import FrozenDispatch, Plan
from cloche.v1.result_pb2 import Result
from cloche.v1.service_pb2 import Operation

# A quota or a file size limit comes back as a failed write.
_NO_ROOM = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE}

T = TypeVar("T")


class Ledger:
    """Thread-safe. A bad candidate raises `Unsound`; damage and a full disk raise `Refusal`."""

    def __init__(self, path: Path, keys: Keys, *, alone: bool = False) -> None:
        """With `alone` it keeps readers out, and so needs no room for shared memory."""
        self.keys = keys
        self.vault = Vault(path.with_name("secrets"), keys)
        self._path = path
        self._lock = threading.RLock()
        self._damage: str | None = None
        with ExitStack() as on_failure, self._storage():
            if not path.exists():
                create_ledger(path, keys)
            self._connection = on_failure.enter_context(closing(connect(path)))
            if alone:
                self._connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._table = Table(self._connection, keys)
            try:
                checkpoint = self._check_file()
            except Unsound as error:
                raise self._damaged(error) from None
            self._checkpointed = checkpoint.sequence
            self._index = Index(self._table, checkpoint.sequence)
            self._scanner = self._read(lambda: self._resume(checkpoint))
            on_failure.pop_all()

    def close(self) -> None:
        with self._lock:
            if self._checkpointed != self.head:
                # Without it, the next start only has a longer tail to check.
                with suppress(Refusal), self._writing():
                    self._table.write_checkpoint(self._scanner)
                self._checkpointed = self.head
            self._connection.close()

    @property
    def head(self) -> int:
        return self._scanner.head

    def accept_world(self, accepted: pb.WorldAccepted) -> None:
        self._commit({"world_accepted": candidate_json(accepted)})

    def commit_prepared(
        self, called: pb.Called, dispatch: FrozenDispatch, draft: Draft | None = None
    ) -> Stored:
        """T1. A dispatch one epoch past its workspace's accepts its world in the same commit."""
        body = draft.body if draft else prepared_body(called.operation_id, dispatch)
        frozen = body["prepared"]["dispatch"]
        bodies: list[Json | Draft] = [{"called": candidate_json(called)}, draft or body]
        with self._lock:
            last = self.accepted(dispatch.caller, dispatch.workspace)
            if dispatch.epoch == (last.epoch if last else 0) + 1:
                shared = pb.WorldAccepted.DESCRIPTOR.fields_by_name.keys() & frozen.keys()
                bodies.insert(0, {"world_accepted": {name: frozen[name] for name in shared}})
            self._commit(*bodies)
            return self._scanner.unsettled[called.operation_id]

    def commit_plan(self, operation_id: str, plan: Plan, draft: Draft | None = None) -> Stored:
        body = draft or planned_body(operation_id, plan)
        with self._lock:
            self._commit(body)
            return self._scanner.unsettled[operation_id]

    def commit_attempt(self, operation_id: str) -> int:
        with self._lock:
            stored = self._scanner.unsettled.get(operation_id)
            attempt = (stored.attempts if stored else 1) + 1
            self._commit({"attempted": {"operation_id": operation_id, "attempt": attempt}})
            return attempt

    def commit_cancel(self, operation_id: str) -> None:
        """Does nothing when the operation is cancelled and has not yet settled."""
        with self._lock:
            stored = self._scanner.unsettled.get(operation_id)
            if not (stored and stored.cancelled):
                self._commit({"cancelled": {"operation_id": operation_id}})

    def commit_outcome(self, result: Result) -> pb.Settled:
        """T2."""
        if (size := json_size(result)) > LIMITS.result_bytes:
            raise Unsound(Finding.RESULT_TOO_LARGE, f"{size} bytes")
        value = candidate_json(result)
        digest = record_digest("result", value)
        with self._lock:
            stored = self._scanner.settleable(result.operation_id)
            settled = {
                "operation_id": result.operation_id,
                "result": value,
                "result_digest": digest,
                "receipt": make_receipt(self.keys, stored, result, digest),
            }
            return self._commit({"settled": settled}).settled

    def accepted(self, caller: str, workspace: str) -> pb.WorldAccepted | None:
        return self._read(lambda: self._index.accepted(caller, workspace))

    def accepted_as(self, caller: str, workspace: str, **pin: int | str) -> pb.WorldAccepted | None:
        """The newest with this `epoch` or this `world_digest`."""
        return self._read(lambda: self._index.accepted_as(caller, workspace, **pin))

    def operation(self, operation_id: str) -> Stored | None:
        return self._read(lambda: self._operation(operation_id))

    def request(self, caller: str, request_id: str) -> Stored | None:
        def read() -> Stored | None:
            rows = self._index.find(1, name=request_id, kind="called", caller=caller)
            return self._operation_of(rows[0]) if rows else None

        return self._read(read)

    def is_settled(self, operation_id: str) -> bool:
        """From the index alone."""
        query = "SELECT 1 FROM events WHERE operation_id = ? AND kind = 'settled'"
        return bool(self._read(lambda: self._table.execute(query, (operation_id,)).fetchone()))

    def unsettled(self) -> list[Stored]:
        """Oldest first."""
        return list(self._scanner.unsettled.values())

    def operations(
        self, caller: str | None, before: int | None, count: int, *, running: bool = False
    ) -> list[tuple[int, Operation]]:
        """Newest first, each with the cursor that continues after it. None is every caller."""

        def read() -> list[tuple[int, Operation]]:
            end, find = before or self.head + 1, self._index.find
            if running:
                calls = (each.called for each in self.unsettled())
                wanted = (call.operation_id for call in calls if caller in (None, call.caller))
                rows = [row for each in wanted for row in find(1, operation_id=each)]
                rows = sorted((row for row in rows if row.sequence < end), reverse=True)[:count]
            elif caller is None:
                rows = find(count, before=end, kind="called")
            else:
                rows = find(count, before=end, caller=caller, kind="called")
            return [(row.sequence, summarize(self._operation_of(row))) for row in rows]

        return self._read(read)

    def events(self, caller: str, after: int, count: int) -> list[pb.Event]:
        def read() -> list[pb.Event]:
            rows = self._index.find(count, after=after, caller=caller)
            for last, row in zip([after, *(row.sequence for row in rows)], rows, strict=False):
                if row.follows > last:
                    raise Unsound(Finding.MISSING, "it was removed", row.follows)
            return [event_of(row) for row in rows]

        return self._read(read)

    def archived(self) -> list[str]:
        """The operations whose results hold an archive reference, from the index alone."""
        query = "SELECT operation_id FROM events WHERE name = ? AND name != '' AND kind = 'settled'"
        return self._read(lambda: [each for (each,) in self._table.execute(query, (ARCHIVED,))])

    def backup(self, path: Path) -> None:
        """Writes a consistent copy, without holding up the writers."""
        copy_ledger(self._path, path)

    def _check_file(self) -> Checkpoint:
        table = self._table
        schema = table.schema()
        for pragma in ("synchronous = FULL", "fullfsync = ON", "journal_mode = WAL"):
            table.execute(f"PRAGMA {pragma}")
        checkpoint = table.checkpoint()
        if not GUARDS.items() <= schema.items():
            # Someone has been editing rows, so every event is suspect.
            whole = Scanner(RememberedPast())
            for row in table.rows(0):
                table.replay(whole, row)
            table.check_head(whole)
            table.restore(GUARDS)
        head = checkpoint.sequence
        checkpoint.check(sha256(table.row(head).data) if head else GENESIS)
        if not INDEXES.items() <= schema.items():
            table.restore(INDEXES)
        return checkpoint

    def _resume(self, checkpoint: Checkpoint) -> Scanner:
        self._index.rewind(checkpoint.sequence)
        scanner = Scanner(self._index, checkpoint.sequence, checkpoint.digest)
        for operation_id in checkpoint.unsettled:
            if (stored := self._index.operation(operation_id)) is None:
                raise Unsound(Finding.MISSING, f"operation {operation_id} was removed")
            scanner.unsettled[operation_id] = stored
        for row in self._table.rows(checkpoint.sequence):
            self._table.replay(scanner, row)
        self._table.check_head(scanner)
        return scanner

    def _operation(self, operation_id: str) -> Stored | None:
        if stored := self._scanner.unsettled.get(operation_id):
            return stored
        stored = self._index.operation(operation_id)
        if stored and stored.settled is None:
            raise Unsound(Finding.MISSING, f"the outcome of {operation_id} was removed")
        return stored

    def _operation_of(self, call: Row) -> Stored:
        if (stored := self._operation(call.operation_id)) is None:
            raise Unsound(Finding.BAD_INDEX, "its operation cannot be found", call.sequence)
        return stored

    def _commit(self, *bodies: Json | Draft) -> pb.Event:
        with self._lock:
            scanner = self._scanner.fork()
            try:
                with self._writing():
                    for body in bodies:
                        event = self._append(scanner, body)
                    scanner.finish()
                    self._table.write_head(scanner)
                    if due := scanner.head - self._checkpointed >= LIMITS.checkpoint_events:
                        self._table.write_checkpoint(scanner)
            except BaseException as error:
                self._index.rewind(self.head)
                if isinstance(error, Unsound) and 0 < error.sequence <= self.head:
                    # The scanner met a stored event that is bad, and the candidate is not to blame.
                    raise self._damaged(error) from None
                raise
            self._scanner = scanner
            self._checkpointed = scanner.head if due else self._checkpointed
            return event

    def _append(self, scanner: Scanner, body: Json | Draft) -> pb.Event:
        place = header(scanner.head + 1, scanner.digest, max(1, time.time_ns() // 1_000_000))
        if isinstance(body, Draft):
            event, data = body.placed(place)
        else:
            event, data = decode_json(value := body | place), canonical_record(value)
        digest = sha256(data)
        self._table.insert(event, data, digest, scanner.scan(event, digest))
        return event

    def _read(self, read: Callable[[], T]) -> T:
        with self._lock, self._storage():
            try:
                return read()
            except Unsound as error:
                if self._damage or error.finding not in (Finding.MISSING, Finding.BAD_INDEX):
                    raise self._damaged(error) from None
            # The fault may lie in an index, and not in the history.
            self._index.rebuild()
            try:
                return read()
            except Unsound as error:
                raise self._damaged(error) from None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        if self._damage:
            raise Refusal(Reason.LEDGER_DAMAGED, self._damage)
        with self._storage(), self._table.transaction():
            yield

    @contextmanager
    def _storage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) in _NO_ROOM:
                message = f"The ledger cannot be written ({error}). Free some space in "
                raise Refusal(Reason.DISK_FULL, f"{message}{self._path.parent}.") from None
            if is_corrupt(error):
                raise self._damaged(Unsound(Finding.BAD_DATABASE, str(error))) from None
            raise

    def _damaged(self, error: Unsound) -> Refusal:
        message = (
            f"The ledger {self._path} is damaged: {error}. Nothing more is written to it. "
            "Run `cloche verify` to see what can be done."
        )
        self._damage = self._damage or message
        return Refusal(Reason.LEDGER_DAMAGED, message)


def summarize(stored: Stored) -> Operation:
    result = stored.settled.result if stored.settled else None
    return Operation(
        operation_id=stored.called.operation_id,
        caller=stored.called.caller,
        request_id=stored.called.request_id,
        workspace=stored.prepared.dispatch.workspace,
        prepared_unix_ms=stored.prepared_unix_ms,
        verdict=result.verdict if result else None,
        counts=result.counts if result else None,
    )
