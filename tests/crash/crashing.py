"""A state directory that lives through many daemons, and the checks that follow each crash."""

import subprocess
import sys

from cloche.cli.verify import verify_ledger
from tests.crash.orphans import descendants
from tests.support import PROJECT, Daemon

# A process that would run for minutes unless its sandbox ends it.
ENDLESS = """
const forever = ['-e', 'setTimeout(() => {}, 200000)', 'straggler'];
require('node:child_process').spawn(process.execPath, forever, { detached: true });
require('node:test')('sleeps', () => new Promise((done) => setTimeout(done, 200000)));
"""
REPLAYED = ["called", "prepared", "attempted", "settled"]
ONCE = ["called", "prepared", "settled"]


class Crashing(Daemon):
    def doom(self, point):
        """Starts a daemon that dies at this point. Terminating `process` kills it at once."""
        self.stop()
        self.point = point
        (self.home.root / "reached").unlink(missing_ok=True)
        command = [sys.executable, "-m", "tests.crash.doomed", point]
        with self.home.log.open("a") as log:
            self.process = subprocess.Popen(command, cwd=PROJECT, env=self.env, stderr=log)

    def died(self):
        """It got SIGKILL at its point, none of its processes is left, and the ledger is sound."""
        assert self.process.wait(60) == 128 + 9, self.home.log.read_text()
        if self.point != "nowhere":
            assert (self.home.root / "reached").read_text() == self.point
        assert not self.home.ledger.exists() or verify_ledger(self.home) == 0

    def reopen(self):
        folders = (self.home.scratch, self.home.store / "temporary")
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "left behind").touch()
        leftovers = [path for folder in folders for path in folder.iterdir()]
        self.start()
        assert not [path for path in leftovers if path.exists()]

    def family(self, word):
        return descendants(self.process.pid, word)

    def history(self, request_id):
        """The kinds of the events of every operation that this request started."""
        bodies = [(kind := each.WhichOneof("body"), getattr(each, kind)) for each in self.events()]
        ids = {b.operation_id for k, b in bodies if k == "called" and b.request_id == request_id}
        return [kind for kind, body in bodies if getattr(body, "operation_id", "") in ids]

    def result(self, request_id):
        return list(self.call("WatchOperation", operation_id=request_id))[-1].result
