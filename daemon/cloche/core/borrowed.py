"""Saying whose dependencies a run had, when they were not its checkout's own."""

from cloche.core.limits import LIMITS
from cloche.core.text import shorten
from cloche.v1.dispatch_pb2 import Borrowed, Dependencies


def borrowed_of(dependencies: Dependencies) -> Borrowed | None:
    return dependencies.borrowed if dependencies.HasField("borrowed") else None


def bounded(borrowed: Borrowed) -> Borrowed | None:
    """As much as a result has room for. None when it names no lender."""
    most = LIMITS.lender_characters
    lenders = [shorten(each, most) for each in borrowed.lenders[: LIMITS.named_lenders]]
    return Borrowed(lenders=lenders, mismatch=shorten(borrowed.mismatch, most)) if lenders else None


def whose(borrowed: Borrowed) -> str:
    """Empty when nothing was borrowed."""
    return ", ".join(borrowed.lenders) + (borrowed.mismatch and f" ({borrowed.mismatch})")
