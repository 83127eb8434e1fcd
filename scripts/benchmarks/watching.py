"""A runner in its own watch mode, as a peer."""

import os
import re
import select
import signal
import subprocess

from scripts.benchmarks.harness import ENV

PATIENCE_S = 300
# Each has its fastest mode first, and then its default one.
MODES = {
    "jest": (["--watch", "--runInBand"], ["--watch"]),
    "vitest": (["--watch", "--pool=threads"], ["--watch"]),
}
_DONE = re.compile(rb"Ran all test suites|Waiting for file changes|No tests found|Tests failed")


class Watcher:
    def __init__(self, bench, root, command, env=None):
        self._process = subprocess.Popen(
            command,
            cwd=root,
            env=ENV | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        bench.callback(self.stop)
        self._await_run()

    def after(self, edit):
        output = self._process.stdout.fileno()
        while select.select([output], [], [], 0)[0] and os.read(output, 1 << 16):
            pass
        edit()
        said = self._await_run()
        assert b"passed" in said, said.decode()
        assert b"failed" not in said, said.decode()

    def stop(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _await_run(self):
        output, said = self._process.stdout.fileno(), b""
        while not _DONE.search(said):
            more = select.select([output], [], [], PATIENCE_S)[0] and os.read(output, 1 << 16)
            assert more, said.decode()
            said += more
        return said
