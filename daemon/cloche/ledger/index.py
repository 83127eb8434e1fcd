"""Finding events through SQLite's indexes, which are hints: each row found is checked."""

import json
from dataclasses import replace

from cloche.ledger.drafts import decode_once
from cloche.ledger.findings import Finding, Unsound
from cloche.ledger.scanner import Stored
from cloche.ledger.table import INDEXES, Row, Table, blaming
from cloche.v1 import ledger_pb2 as pb

REMEMBERED_WORKSPACES = 1_000
_INDEX_OF = {"name": "name", "caller": "caller", "operation_id": "operation"}


def event_of(row: Row) -> pb.Event:
    with blaming(row.sequence):
        return decode_once(row.data)


class Index:
    """The ledger up to `head`, which makes it the `Past` of the scanner that moves `head`."""

    def __init__(self, table: Table, head: int) -> None:
        self._table = table
        self._worlds: dict[tuple[str, str], pb.WorldAccepted] = {}
        self.head = head

    def add(self, event: pb.Event) -> None:
        self.head = event.sequence
        if event.HasField("world_accepted"):
            self._remember(event.world_accepted)

    def rewind(self, head: int) -> None:
        self.head = head
        self._worlds.clear()

    def knows(self, operation_id: str) -> bool:
        return bool(self.find(1, operation_id=operation_id))

    def request_digest(self, caller: str, request_id: str) -> str | None:
        rows = self.find(1, name=request_id, kind="called", caller=caller)
        return event_of(rows[0]).called.request_digest if rows else None

    def accepted(self, caller: str, workspace: str) -> pb.WorldAccepted | None:
        if (caller, workspace) not in self._worlds:
            end = self.head + 1
            for row in self.find(
                1, before=end, name=workspace, kind="world_accepted", caller=caller
            ):
                self._remember(event_of(row).world_accepted)
        return self._worlds.get((caller, workspace))

    def accepted_as(self, caller: str, workspace: str, **pin: int | str) -> pb.WorldAccepted | None:
        ((name, value),) = pin.items()
        # Events are canonical JSON, in which a quote inside a string has a backslash before it.
        text = f'"{name}":{json.dumps(value)}{"," * isinstance(value, int)}'
        labels = {"name": workspace, "kind": "world_accepted", "caller": caller}
        rows = self.find(1, before=self.head + 1, after=0, holding=text, **labels)
        return event_of(rows[0]).world_accepted if rows else None

    def operation(self, operation_id: str) -> Stored | None:
        if not operation_id or not (rows := self.find(-1, operation_id=operation_id)):
            return None
        if [row.kind for row in rows[:2]] != ["called", "prepared"]:
            raise Unsound(Finding.MISSING, f"the start of {operation_id}", rows[0].sequence)
        called, prepared, *rest = map(event_of, rows)
        stored = Stored(called.called, prepared.prepared, prepared.time_unix_ms)
        for event in rest:
            if event.HasField("attempted"):
                stored = replace(stored, attempts=event.attempted.attempt)
            elif event.HasField("planned"):
                stored = replace(stored, planned=event.planned)
            elif event.HasField("cancelled"):
                stored = replace(stored, cancelled=True)
            else:
                stored = replace(stored, settled=event.settled)
        return stored

    def find(
        self, count: int, *, after: int = 0, before: int = 0, holding: str = "", **labels: str
    ) -> list[Row]:
        """Sealed rows with these labels: oldest first, or newest first with `before`."""
        # The index of names is partial, and SQLite uses it only when the query says so.
        terms = [f"{label} = ?" for label in labels] + ["name != ''"] * ("name" in labels)
        terms += ["instr(event, ?)"] * bool(holding)
        index = next((name for label, name in _INDEX_OF.items() if label in labels), "")
        order = "DESC" if before else "ASC"
        rest = f"{' AND '.join(terms)} AND sequence > ? AND sequence <= ? ORDER BY sequence {order}"
        last = min(before - 1, self.head) if before else self.head
        values = (*labels.values(), *filter(None, [holding]), min(after, last), last, count)

        def through(index: str) -> list[int]:
            way = f"INDEXED BY by_{index}" if index else "NOT INDEXED"
            query = f"SELECT sequence FROM events {way} WHERE {rest} LIMIT ?"
            return [sequence for (sequence,) in self._table.execute(query, values)]

        found = through(index)
        if index == "name" and found != through("name_again"):
            raise Unsound(Finding.BAD_INDEX, "two indexes disagree", self.head)
        rows = [self._table.row(sequence) for sequence in found]
        for row in rows:
            if any(getattr(row, label) != value for label, value in labels.items()):
                raise Unsound(Finding.BAD_INDEX, "an index points here wrongly", row.sequence)
        return rows

    def rebuild(self) -> None:
        self._table.restore(INDEXES)
        self._worlds.clear()

    def _remember(self, accepted: pb.WorldAccepted) -> None:
        if len(self._worlds) >= REMEMBERED_WORKSPACES:
            self._worlds.clear()
        self._worlds[accepted.caller, accepted.workspace] = accepted
