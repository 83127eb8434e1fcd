"""Run on a file system of a few megabytes, which it fills."""

import sys
from pathlib import Path

import pytest

from cloche.archive.archive import open_archive
from cloche.cli.verify import verify_ledger
from cloche.core.errors import Reason, Refusal
from cloche.core.home import Home
from cloche.v1.result_pb2 import FileRun
from tests.ledger.build import accepted, call, frozen, open_ledger, outcome, run

home, filler = Home(Path(sys.argv[1], "home")), Path(sys.argv[1], "filler")
ledger = open_ledger(home)
ledger.commit_prepared(call("one"), frozen())
writer = open_archive(home.archive, ledger, enabled=True).writer("one")
writer.add(FileRun(summary={"path": "a.test.js", "verdict": 1}, output=b"x" * 100_000))

with pytest.raises(OSError, match="No space"):
    filler.write_bytes(bytes(4_000_000))
with pytest.raises(OSError, match="No space"):
    writer.finish()
for write in (
    lambda: ledger.accept_world(accepted(frozen(2))),
    lambda: ledger.commit_prepared(call("two"), frozen(2)),
    lambda: ledger.commit_attempt("one"),
    lambda: ledger.commit_cancel("one"),
    lambda: ledger.commit_outcome(outcome("one", frozen())),
):
    with pytest.raises(Refusal) as raised:
        write()
    assert raised.value.reason == Reason.DISK_FULL
    assert ledger.head == 3
assert ledger.operation("one").settled is None
assert ledger.operation("two") is None

filler.unlink()
ledger.commit_outcome(outcome("one", frozen(), archives=[writer.finish()]))
run(ledger, "two")
ledger.close()
sys.exit(verify_ledger(home))
