"""The daemon's log: one JSON object on each line of standard error."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import structlog
from structlog.typing import Processor

from cloche.core.limits import LIMITS


class _Log:
    """A full disk or a closed pipe must not fail a run."""

    def __init__(self, file: Path | None) -> None:
        self._file = file

    def _write(self, line: str) -> None:
        with suppress(OSError):
            if self._file and os.fstat(sys.stderr.fileno()).st_size > LIMITS.log_bytes:
                # It is not renamed, since child processes append to the same open file.
                with suppress(OSError):
                    shutil.copyfile(self._file, f"{self._file}.1")
                os.ftruncate(sys.stderr.fileno(), 0)
            print(line, file=sys.stderr, flush=True)

    info = warning = error = exception = _write


def configure_logs(file: Path | None, *observers: Processor) -> None:
    """`file` is where standard error goes, if it is the daemon's job to keep that small."""
    structlog.configure(
        processors=[
            *observers,
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda: _Log(file),
        cache_logger_on_first_use=True,
    )
