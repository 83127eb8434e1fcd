"""The scan of a whole ledger, from its first event. It trusts no index and writes nothing."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cloche.ledger.files import is_corrupt, snapshot
from cloche.ledger.findings import Finding, Unsound
from cloche.ledger.keys import Keys, PublicKey
from cloche.ledger.receipts import read_receipt
from cloche.ledger.scanner import RememberedPast, Scanner
from cloche.ledger.table import INDEXES, Checkpoint, Table
from cloche.v1 import ledger_pb2 as pb

REPORTED_FINDINGS = 20


@dataclass
class Audit:
    # How many events are sound, counting from the first.
    events: int = 0
    outcomes: int = 0
    unsettled: int = 0
    findings: list[Unsound] = field(default_factory=list)

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            try:
                yield
            except sqlite3.DatabaseError as error:
                if not is_corrupt(error):
                    raise OSError(f"The ledger cannot be read just now: {error}.") from None
                raise Unsound(Finding.BAD_DATABASE, str(error)) from None
        except Unsound as finding:
            if len(self.findings) < REPORTED_FINDINGS:
                self.findings.append(finding)


def audit_ledger(path: Path, keys: Keys, on_outcome: Callable[[pb.Settled], None]) -> Audit:
    audit = Audit()
    with audit.noting(), snapshot(path) as connection:
        table = Table(connection, keys)
        table.schema()
        checkpoint = None
        with audit.noting():
            checkpoint = table.checkpoint()
        _scan(table, checkpoint, keys.trusted(), audit, on_outcome)
        for (fault,) in table.execute("PRAGMA integrity_check(3)").fetchall():
            if fault != "ok":
                in_index = any(name in fault for name in INDEXES)
                finding = Finding.BAD_INDEX if in_index else Finding.BAD_DATABASE
                audit.findings.append(Unsound(finding, fault))
    return audit


def _scan(
    table: Table,
    checkpoint: Checkpoint | None,
    trusted: list[PublicKey],
    audit: Audit,
    on_outcome: Callable[[pb.Settled], None],
) -> None:
    scanner = Scanner(RememberedPast())
    rows = table.rows(-(2**63))
    with audit.noting():
        for row in rows:
            event = table.replay(scanner, row)
            audit.events = scanner.head
            if checkpoint and checkpoint.sequence == scanner.head:
                checkpoint.check(scanner.digest)
            if event.HasField("settled"):
                audit.outcomes += 1
                with audit.noting():
                    _check_receipt(event, trusted)
                on_outcome(event.settled)
        audit.unsettled = len(scanner.unsettled)
        if checkpoint and checkpoint.sequence > scanner.head:
            detail = f"a checkpoint was signed at event {checkpoint.sequence}"
            raise Unsound(Finding.MISSING, detail, scanner.head + 1)
        table.check_head(scanner)
    # Past a bad event order means nothing, but seals still show how far the damage goes.
    for row in rows:
        with audit.noting():
            table.check_seal(row)


def _check_receipt(event: pb.Event, trusted: list[PublicKey]) -> None:
    settled = event.settled
    try:
        parts = read_receipt(settled.receipt, trusted)
        signed = [parts[name]["digest"] for name in ("result", "dispatch", "world")]
        result = settled.result
        if signed != [settled.result_digest, result.dispatch_digest, result.world_digest]:
            raise ValueError("it is for another result")
    except ValueError as error:
        raise Unsound(Finding.BAD_RECEIPT, str(error), event.sequence) from None
