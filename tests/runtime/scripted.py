"""The real runtime, ledger and archive, stepped by hand, with a scripted admission and executor."""

import asyncio
import errno
import shutil
import sqlite3
from contextlib import ExitStack
from unittest import mock

from cloche.archive.archive import open_archive
from cloche.archive.writer import ArchiveWriter
from cloche.core.home import Home
from cloche.core.limits import LIMITS
from cloche.ledger.table import Table
from cloche.runtime import runtime
from cloche.v1 import result_pb2 as pb
from cloche.v1.service_pb2 import DispatchRequest
from tests.ledger.build import CALLER, frozen, open_ledger

FILES = ("a.test.js", "b.test.js")
QUICK = LIMITS._replace(drain_s=0.02, full_disk_retry_s=0)


def report(path, verdict=pb.VERDICT_PASSED, **fields):
    counts = {"passed" if verdict == pb.VERDICT_PASSED else "failed": 1}
    return pb.FileRun(summary={"path": path, "verdict": verdict}, **{"counts": counts} | fields)


def pass_all(progress):
    for path in FILES:
        progress.finished(report(path), None)


class Admission:
    """The profile "open" is at-most-once."""

    def __init__(self):
        self.refusal = None
        self.worlds = self

    async def admit(self, caller, request, capabilities):
        await asyncio.sleep(0)
        effects = "AT_MOST_ONCE" if request.profile == "open" else "REPLAY_SAFE"
        return frozen(
            caller=caller,
            files=FILES,
            capabilities=capabilities,
            effect_class=f"EFFECT_CLASS_{effects}",
            deadline_ms=request.deadline_ms or 3_600_000,
        )

    async def verify_again(self, _dispatch):
        await asyncio.sleep(0)
        if self.refusal:
            raise self.refusal

    def remember(self, _caller, _request):
        pass


class Scripted:
    def __init__(self, directory, execute, archive=True):
        self._directory = directory
        self._lives = 0
        self.home = Home(directory / "0")
        self.execute = execute
        self.admission = Admission()
        self.open(archive)

    def open(self, archive=True, full=False):
        self._stack, self._full = ExitStack(), ExitStack()
        self._stack.enter_context(mock.patch.object(runtime, "LIMITS", QUICK))
        self.ledger = open_ledger(self.home)
        self._stack.callback(self.ledger.close)
        self._runner = self._stack.enter_context(asyncio.Runner())
        self._stack.enter_context(self._full)
        self.archive = open_archive(self.home.archive, self.ledger, enabled=archive)
        self.runtime = runtime.Runtime(self.ledger, self.archive, self.admission, self, self)
        if full:
            self.fill_disk()
        self._runner.get_loop().call_soon(self.runtime.recover)
        self.settle_down()

    def close(self):
        self._stack.close()

    def crash(self):
        """Goes on from a copy of the files as they are now, which is what a kill would leave."""
        self._lives += 1
        home = Home(self._directory / str(self._lives))
        shutil.copytree(self.home.root, home.root)
        self.close()
        self.home = home

    def fill_disk(self):
        full = sqlite3.OperationalError("database or disk is full")
        full.sqlite_errorcode = sqlite3.SQLITE_FULL
        self._full.enter_context(mock.patch.object(Table, "write_head", side_effect=full))
        no_space = OSError(errno.ENOSPC, "No space left on device")
        self._full.enter_context(mock.patch.object(ArchiveWriter, "_flush", side_effect=no_space))

    def make_room(self):
        self._full.close()

    def run(self, coroutine):
        return self._runner.get_loop().run_until_complete(asyncio.wait_for(coroutine, 30))

    def start(self, coroutine):
        return self._runner.get_loop().create_task(coroutine)

    def settle_down(self, turns=20):
        """Lets every task run until it waits for something outside the runtime."""

        async def turn():
            for _ in range(turns):
                await asyncio.sleep(0)

        self._runner.get_loop().run_until_complete(turn())

    def dispatch(self, name="one", **fields):
        return self.run(self.runtime.dispatch(CALLER, DispatchRequest(request_id=name, **fields)))

    def cancel(self, name="one"):
        return self.run(self.runtime.cancel(CALLER, name))

    def result(self, operation_id):
        """What a caller is shown, which is always what is stored."""
        result = self.run(self.runtime.result(CALLER, operation_id))
        assert result == self.ledger.operation(operation_id).settled.result
        return result
