"""Decides whether a `WatchLedger` cursor belongs to this ledger's history.

A restored ledger gives its next events the numbers of those that were lost, so a number alone
does not name an event. A digest does. A number alone is judged by what has been sent,
and by whether the ledger is still in the file that it was sent from.
"""

import asyncio
import json
from contextlib import suppress

from cloche.core.errors import Reason, Refusal
from cloche.core.home import Home
from cloche.core.records import canonical_record, sha256, to_json
from cloche.ledger.durable import publish
from cloche.ledger.ledger import Ledger
from cloche.v1.ledger_pb2 import Event

# No caller has this name. It stands for the events from before anything was noted.
_ANYONE = ""


def event_digest(event: Event) -> str:
    return sha256(canonical_record(to_json(event)))


def mark_copy(home: Home, head: int) -> None:
    """Has a copy of a ledger know that the original may have gone on from `head`."""
    _save(home, {_ANYONE: head}, head)


class Cursors:
    """The last event that each caller was sent, and where this history forked from another."""

    def __init__(self, home: Home, ledger: Ledger) -> None:
        self._home = home
        self._ledger = ledger
        self._saving = asyncio.Lock()
        self._sent: dict[str, int] = {_ANYONE: ledger.head}
        self._fork: int | None = None
        is_copy = False
        with suppress(OSError, ValueError, LookupError, TypeError):
            saved = json.loads(home.cursors.read_bytes())
            self._sent, self._fork = dict(saved["sent"]), saved["fork"]
            is_copy = saved["inodes"] != _inodes(home)
        if is_copy or max(self._sent.values(), default=0) > ledger.head:
            # The ledger that was sent from may have gone on past this one.
            self._fork = min(ledger.head, ledger.head if self._fork is None else self._fork)
            self._sent = {_ANYONE: self._fork}
        self._keep(self._sent)

    def check(self, caller: str, cursor: int, digest: str) -> None:
        if not cursor:
            return
        cause = "It belongs to another ledger, or this one was restored from an older backup."
        if digest:
            events = (
                self._ledger.events(caller, cursor - 1, 1) if cursor <= self._ledger.head else []
            )
            known = any(event_digest(event) == digest for event in events)
        elif self._fork is not None:
            known = cursor <= self._fork
            cause = (
                f"This ledger was restored or copied as of event {self._fork},"
                " so a later cursor needs its `cursor_digest`."
            )
        else:
            known = cursor <= max(self._sent.get(name, 0) for name in (caller, _ANYONE))
        if not known:
            message = f"The cursor {cursor} is not from this ledger's history. {cause}"
            raise Refusal(Reason.INVALID_REQUEST, f"{message} Mirror it again from cursor 0.")

    async def sending(self, caller: str, sequence: int) -> None:
        """Called before the caller can have `sequence` as its cursor."""
        async with self._saving:
            if sequence > self._sent.get(caller, 0):
                sent = self._sent | {caller: sequence}
                await asyncio.to_thread(self._keep, sent)
                self._sent = sent

    def _keep(self, sent: dict[str, int]) -> None:
        # On a full disk the stream goes on. At worst, a good cursor is refused after a restart.
        with suppress(OSError):
            _save(self._home, sent, self._fork)


def _inodes(home: Home) -> list[int]:
    """A copy has others. A device's number is left out, since it can change with each boot."""
    return [path.stat().st_ino for path in (home.root, home.ledger)]


def _save(home: Home, sent: dict[str, int], fork: int | None) -> None:
    saved = {"sent": sent, "fork": fork, "inodes": _inodes(home)}
    publish(home.cursors, json.dumps(saved).encode())
