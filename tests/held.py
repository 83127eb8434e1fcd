"""Code that lasts exactly as long as a test needs it to, however slow the machine is."""

import os
import signal
import threading
from contextlib import contextmanager, suppress

import psutil

from tests.support import wait_until


class Held:
    """`promise` settles once its process is released, and `test` is a file that waits for it.

    Only a signal reaches into a sandbox. This one does no harm where it comes late or twice.
    """

    def __init__(self):
        self._name = f"held-{os.urandom(4).hex()}"
        self.promise = f"""new Promise((done) => {{
          const alive = setInterval(() => {{}}, 1000);
          process.on('SIGWINCH', () => done(clearInterval(alive)));
          process.title = '{self._name}';
        }})"""
        self.test = f"require('node:test')('is held', () => {self.promise});\n"

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.name() == self._name and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def wait(self, count=1):
        """The processes, once this many are held."""
        return wait_until(lambda: len(found := self.processes()) >= count and found)

    def release(self, *processes):
        """Releases these, or else all that are held now."""
        for process in processes or self.processes():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGWINCH)

    @contextmanager
    def releasing(self):
        """Meanwhile, each process is released as it comes."""
        ended = threading.Event()

        def release_all():
            while not ended.wait(0.1):
                self.release()

        (thread := threading.Thread(target=release_all)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
