"""Daemons that clients start, and a wait for runs in flight."""

import subprocess
from contextlib import contextmanager

from tests.support import CLOCHE, wait_until


@contextmanager
def started_by_clients(daemon):
    """Stops whichever daemon a client has started in `daemon`'s state directory."""
    try:
        yield daemon
    finally:
        daemon.stop()
        subprocess.run([CLOCHE, "stop"], env=daemon.env, check=True, capture_output=True)


def prepared(daemon, request_id):
    """Waits for the request's T1."""

    def find():
        operations = daemon.call("ListOperations").operations
        return [each for each in operations if request_id in ("", each.request_id)]

    return wait_until(find)[0]
