"""`cloche test --watch`: runs again after each edit, and leaves it to reuse to skip the rest."""

import sys
import time
from collections.abc import Callable
from typing import NoReturn

from cloche.cli.terminal import complain, paint
from cloche.client.blocking import Client
from cloche.core.errors import Reason, Refusal
from cloche.v1.service_pb2 import DispatchRequest

POLL_S = 0.1
# Where the daemon has to scan the checkout for each answer, it gets this many times as long off.
REST_FACTOR = 5


def watch(
    client: Client,
    request: Callable[[], DispatchRequest],
    run_once: Callable[[DispatchRequest], object],
) -> NoReturn:
    """Ends with Ctrl-C. A refusal is reported and outwaited, since the next edit may mend it."""
    while True:
        message = request()
        tested = _state(client, message)
        try:
            run_once(message)
        except Refusal as refusal:
            if refusal.reason is Reason.NOT_A_REPOSITORY:
                raise
            complain(f"{refusal} [{refusal.reason}]")
        note = paint("Watching for edits. Ctrl-C stops.\n", "dim", stream=sys.stderr)
        print(note, file=sys.stderr, flush=True)
        _wait_for_edit(client, message, tested)


def _wait_for_edit(client: Client, message: DispatchRequest, tested: object) -> None:
    """Returns once two polls agree on something new, so that a burst of writes is one edit."""
    previous = tested
    while True:
        started_s = time.monotonic()
        state = _state(client, message)
        if state != tested and state == previous:
            return
        previous = state
        time.sleep(max(POLL_S, min(REST_FACTOR * (time.monotonic() - started_s), 2)))


def _state(client: Client, message: DispatchRequest) -> object:
    try:
        if uploaded := client.upload(message):
            return uploaded.source, uploaded.dependencies
        accepted = client.accept_world(
            workspace=message.workspace,
            rev=message.rev,
            include=message.include,
            global_ignore=message.global_ignore,
        )
    except Refusal as refusal:
        return refusal.reason
    return accepted.world.manifest, accepted.dependencies.manifest
