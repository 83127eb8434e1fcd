"""Compares what the caller expects with what admission found. No I/O."""

import posixpath

from cloche.core.errors import Reason, Refusal
from cloche.core.text import shorten
from cloche.store.trees import Mode
from cloche.worlds.checkouts import Snapshot


def check_digest(pin: str, found: str, reason: Reason, what: str) -> None:
    if pin and pin.lower() != found:
        message = (
            f"The request pins {what} to {shorten(pin, 64)}, but it is {found}."
            " Restore what was pinned, or send the new digest."
        )
        raise Refusal(reason, message)


def check_epoch(pin: int, epoch: int) -> None:
    if pin != epoch:
        message = (
            f"The request expects epoch {pin}, but the workspace's is {epoch}."
            " Accept the world again, and use the epoch that comes back."
        )
        raise Refusal(Reason.EPOCH_MISMATCH, message)


def check_file(path: str, pin: str, snapshot: Snapshot) -> None:
    tree = snapshot.source.over(snapshot.installed)
    resolved = tree.resolve(posixpath.join(snapshot.place, path))
    entry = None if resolved is None else tree.entry(resolved)
    found = entry.digest if entry and entry.mode != Mode.DIRECTORY else "not a file of the world"
    check_digest(pin or '""', found, Reason.FILE_DIGEST_MISMATCH, shorten(path, 300))
