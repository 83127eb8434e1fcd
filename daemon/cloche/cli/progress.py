"""Follows a running operation on standard error: live on a terminal, in plain lines elsewhere."""

import sys
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cloche.cli.report import file_line, test_counts
from cloche.cli.terminal import is_live, one_line
from cloche.core.verdict import CLEAN
from cloche.v1 import result_pb2
from cloche.v1.service_pb2 import WatchOperationResponse

if TYPE_CHECKING:
    from rich.console import RenderableType

QUIET_START_S = 0.2
RUNNING_SHOWN = 8


def follow(updates: Iterable[WatchOperationResponse]) -> result_pb2.Result:
    display = _Live() if is_live(sys.stderr) else _Lines()
    try:
        for update in updates:
            display.show(update)
    finally:
        display.close()
    return update.result


class _Lines:
    """Prints a line for each step that starts and each file that ends."""

    def __init__(self) -> None:
        self._waiting_for = ""
        self._steps: set[str] = set()

    def show(self, update: WatchOperationResponse) -> None:
        lines = [file_line(file) for file in update.finished if not file.reused_from]
        if not update.counts.files:
            # There are no files yet, so what runs is a step. A build can take long.
            lines += (
                one_line(f"running {step}") for step in update.running if step not in self._steps
            )
            self._steps.update(update.running)
        if update.waiting_for and update.waiting_for != self._waiting_for:
            lines.append(one_line(f"waiting: {update.waiting_for}"))
            self._waiting_for = update.waiting_for
        if lines:
            print("\n".join(lines), file=sys.stderr, flush=True)

    def close(self) -> None:
        pass


class _Live:
    """Draws from a thread, which loads rich only if the run outlasts a blink."""

    def __init__(self) -> None:
        self._latest = WatchOperationResponse()
        self._finished: set[str] = set()
        self._failed: list[str] = []
        self._closed = threading.Event()
        self._painter = threading.Thread(target=self._paint, daemon=True)
        self._painter.start()

    def show(self, update: WatchOperationResponse) -> None:
        self._latest = update
        for file in update.finished:
            if file.verdict not in CLEAN and file.path not in self._finished:
                self._failed.append(file_line(file))
            self._finished.add(file.path)

    def close(self) -> None:
        self._closed.set()
        self._painter.join()

    def _paint(self) -> None:
        if self._closed.wait(QUIET_START_S):
            return
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True)
        with Live(
            console=console, get_renderable=self._frame, transient=True, refresh_per_second=8
        ):
            self._closed.wait()

    def _frame(self) -> "RenderableType":
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        update, done = self._latest, len(self._finished)
        total = update.counts.files
        state = f"{done}/{total} files | {test_counts(update.counts)}" if total else "preparing"
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            ProgressBar(total or None, done, width=24, complete_style="cyan"),
            Text(state),
        )
        lines = [(line, "red") for line in self._failed[-RUNNING_SHOWN:]]
        lines += [(f"running {path}", "dim") for path in update.running[:RUNNING_SHOWN]]
        if update.waiting_for:
            lines.append((f"waiting: {update.waiting_for}", "yellow"))
        texts = [
            Text(one_line(line), style, no_wrap=True, overflow="ellipsis") for line, style in lines
        ]
        return Group(*texts, bar)
