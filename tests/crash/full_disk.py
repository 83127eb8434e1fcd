"""A real daemon on a small file system, which this fills. Its one argument is the mount point."""

import os
import sys
import tempfile
from pathlib import Path

import grpc
import pytest

from cloche.v1.result_pb2 import VERDICT_PASSED
from tests.crash.crashing import ONCE, REPLAYED, Crashing
from tests.held import Held
from tests.support import PASSING, make_repo, reason, write

disk = Path(sys.argv[1])
daemon, held = Crashing(disk / "home"), Held()
assert os.path.ismount(disk)


def fill():
    with pytest.raises(OSError, match="No space"), (disk / "filler").open("ab", 0) as filler:  # noqa: PT012
        for _ in range(1000):
            filler.write(bytes(1 << 20))


def refusal(call, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **fields)
    return reason(raised.value)


def run_into_a_full_disk(project, name):
    daemon.dispatch(project, request_id=name, fresh=True)
    held.wait()
    fill()
    held.release()
    for update in daemon.call("WatchOperation", operation_id=name):
        assert not update.HasField("result"), update
        if "full" in update.waiting_for:
            break
    assert not daemon.call("GetOperation", operation_id=name).HasField("result")


def main(checkouts):
    slow = make_repo(checkouts / "slow", {"a.test.js": held.test})
    quick = make_repo(checkouts / "quick", {"a.test.js": PASSING})
    first = daemon.start().run(quick, request_id="first")

    run_into_a_full_disk(slow, "waits")
    events = daemon.events()
    assert refusal(daemon.run, quick, request_id="refused") == "DISK_FULL"
    write(quick, {"b.test.js": f"{PASSING}// new bytes"})
    assert refusal(daemon.run, quick, request_id="refused") == "DISK_FULL"
    assert refusal(daemon.call, "AcceptWorld", workspace=str(quick)) == "DISK_FULL"
    assert refusal(daemon.call, "CancelOperation", operation_id="waits") == "DISK_FULL"
    assert daemon.run(quick, request_id="first") == first
    assert daemon.call("ArchiveRead", uri=first.archives[0].uri).files
    assert daemon.events() == events

    (disk / "filler").unlink()
    assert (daemon.result("waits").verdict, daemon.history("waits")) == (VERDICT_PASSED, ONCE)
    assert daemon.run(quick, request_id="refused").counts.passed == 2

    run_into_a_full_disk(slow, "killed")
    daemon.kill()
    (disk / "filler").unlink()
    daemon.reopen()
    with held.releasing():
        assert daemon.result("killed").verdict == VERDICT_PASSED
    assert daemon.history("killed") == REPLAYED
    print(daemon.cli("verify").stdout)


try:
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
finally:
    daemon.kill()
    print(daemon.home.log.read_text(), file=sys.stderr)
