"""Runs the real daemon, which gets SIGKILL at a named point: `python -m tests.crash.doomed POINT`.

This process stays as its parent, and exits only when all that the daemon started has ended.
"""

import errno
import os
import signal
import sys
from contextlib import suppress

from cloche.archive.writer import ArchiveWriter
from cloche.core.home import Home
from cloche.ledger.ledger import Ledger
from cloche.ledger.table import Table
from cloche.runtime.operation import Operation
from cloche.server.daemon import serve
from cloche.store.directories import Directories
from tests.crash.orphans import adopt_orphans


def reached():
    (Home().root / "reached").write_text(sys.argv[1])


def die():
    reached()
    os.kill(os.getpid(), signal.SIGKILL)


def before(owner, name):
    setattr(owner, name, lambda *_, **__: die())


def after(owner, name, when=lambda *_: True):
    real = getattr(owner, name)

    def wrapped(*arguments, **keywords):
        value = real(*arguments, **keywords)
        if when(*arguments):
            die()
        return value

    setattr(owner, name, wrapped)


def inside_transaction(kind):
    """The event's row is in the log on disk, with no commit after it."""

    def spilled(table, event, *_):
        if event.HasField(kind):
            table.execute("PRAGMA cache_size = 1")
            table.execute("CREATE TABLE ballast AS SELECT zeroblob(1000000)")
        return event.HasField(kind)

    after(Table, "insert", spilled)


def inside_archive():
    def torn(writer):
        os.truncate(writer._path, writer._path.stat().st_size // 2)
        return True

    after(ArchiveWriter, "finish", torn)


def hold_back_outcomes():
    """For a kill from outside, between an acknowledged cancel and its T2."""

    def no_room(*_):
        reached()
        raise OSError(errno.ENOSPC, "held back")

    Ledger.commit_outcome = no_room


POINTS = {
    "nowhere": lambda: None,
    "creating the ledger": lambda: after(Table, "create"),
    "storing": lambda: after(Directories, "_fill"),
    "before T1": lambda: before(Ledger, "commit_prepared"),
    "inside T1, after the call": lambda: inside_transaction("called"),
    "inside T1, after the dispatch": lambda: inside_transaction("prepared"),
    "after T1": lambda: after(Ledger, "commit_prepared"),
    "before the plan": lambda: before(Ledger, "commit_plan"),
    "inside the plan": lambda: inside_transaction("planned"),
    "after the plan": lambda: after(Ledger, "commit_plan"),
    "mid-run": lambda: after(Operation, "_add"),
    "mid-archive": inside_archive,
    "before T2": lambda: before(Ledger, "commit_outcome"),
    "inside T2": lambda: inside_transaction("settled"),
    "before the reply": lambda: after(Ledger, "commit_outcome"),
    "inside a cancel": lambda: inside_transaction("cancelled"),
    "before a cancel's reply": lambda: after(Ledger, "commit_cancel"),
    "after a cancel's reply": hold_back_outcomes,
    "reopening": lambda: after(Ledger, "__init__"),
    "inside an attempt": lambda: inside_transaction("attempted"),
    "after an attempt": lambda: after(Ledger, "commit_attempt"),
}


def main():
    adopt_orphans()
    if not (daemon := os.fork()):
        POINTS[sys.argv[1]]()
        return serve(Home())
    signal.signal(signal.SIGTERM, lambda *_: os.kill(daemon, signal.SIGKILL))
    code = os.waitstatus_to_exitcode(os.waitpid(daemon, 0)[1])
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return 128 - code if code < 0 else code


if __name__ == "__main__":
    sys.exit(main())
