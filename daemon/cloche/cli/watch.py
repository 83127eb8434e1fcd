"""`cloche test --watch`: runs again after each edit, and leaves it to reuse to skip the rest."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from cloche.cli.edits import Changes, Checkout
from cloche.cli.terminal import complain, paint
from cloche.client.blocking import Client
from cloche.core.errors import Reason, Refusal
from cloche.v1.result_pb2 import Result
from cloche.v1.service_pb2 import DispatchRequest


def watch(
    client: Client,
    request: Callable[[], DispatchRequest],
    run_once: Callable[[DispatchRequest, float], Result],
    started_s: float,
) -> NoReturn:
    """Ends with Ctrl-C. A refusal is reported and outwaited, since the next edit may mend it."""
    message: DispatchRequest | None = request()
    assert message
    checkout, changes = Checkout(message), Changes()
    note = f"Watching for edits, as process {os.getpid()}. Ctrl-C stops."
    while True:
        changes.printed = [note.encode()]
        try:
            result = run_once(message or request(), started_s)
            # The summary line and the JSON both have this, and no file of that world can.
            changes.printed.append(result.world_digest[:12].encode())
            with suppress(Refusal):
                dispatch = client.get_operation(operation_id=result.operation_id).dispatch
                checkout.include(dispatch.world.included)
                checkout.follow(dispatch.dependencies.borrowed.lenders)
                if dispatch.not_installed:
                    checkout.follow_siblings()
        except Refusal as refusal:
            if refusal.reason is Reason.NOT_A_REPOSITORY:
                raise
            if refusal.reason in (Reason.NOT_INSTALLED, Reason.RUNNER_MISSING):
                checkout.follow_siblings()
            complain(f"{refusal} [{refusal.reason}]")
        print(paint(f"{note}\n", "dim", stream=sys.stderr), file=sys.stderr, flush=True)
        while not changes.due(checkout.changed(), time.monotonic()):
            pass
        message, started_s = None, time.monotonic()
