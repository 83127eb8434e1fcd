"""Ctrl-C without KeyboardInterrupt, which can strike inside gRPC and leave a lock held."""

import _thread
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from cloche.cli.terminal import complain, is_live

INTERRUPTED = 130


def exit_on_interrupt() -> None:
    signal.signal(signal.SIGINT, _leave)


@contextmanager
def cancel_on_interrupt(cancel: Callable[[], None]) -> Iterator[list[int]]:
    """The first Ctrl-C calls `cancel` in a thread, and a second exits. Yields the signals seen."""
    seen: list[int] = []

    def attempt() -> None:
        print("\nCancelling. Ctrl-C again leaves without waiting.", file=sys.stderr, flush=True)
        try:
            cancel()
        except Exception as error:
            complain(f"Could not cancel: {error}")

    def handle(number: int, frame: object) -> None:
        seen.append(number)
        exit_on_interrupt()
        _thread.start_new_thread(attempt, ())  # `threading` takes locks that we may have cut into.

    previous = signal.signal(signal.SIGINT, handle)
    try:
        yield seen
    finally:
        signal.signal(signal.SIGINT, previous)


def _leave(number: int, frame: object) -> NoReturn:
    try:
        if is_live(sys.stderr):
            os.write(2, b"\x1b[?25h\n")  # Live progress hides the cursor.
    finally:
        os._exit(INTERRUPTED)
