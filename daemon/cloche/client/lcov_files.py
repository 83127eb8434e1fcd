"""Reads and writes lcov on the caller's disk, and never over a file of another kind."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cloche.core.errors import Reason, Refusal

_STARTS = (b"TN:", b"SF:")
_PADDING = b"\xef\xbb\xbf \r\n"


def read_lcov(path: str) -> str:
    with _refusing(f"Cannot read {path}", "Name a file that --lcov has written."):
        data = Path(path).read_bytes()
        _check_is_lcov(data)
    return data.decode("utf-8-sig", errors="replace")


def check_place(path: str) -> None:
    """A bad path is found before the run. `--lcov a.test.js` has forgotten the report's name."""
    with _refusing(f"Cannot write {path}", "Give --lcov another path."):
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        if os.path.isfile(path):
            with open(path, "rb") as old:
                _check_is_lcov(old.read(64))
        with open(path, "w"):
            pass
        # It would be part of the world, and could stand in for this run's.
        if os.path.isfile(path) and not os.path.islink(path):
            os.unlink(path)


def write_lcov(path: str, text: bytes) -> None:
    with _refusing(f"Cannot write {path}", "Give --lcov another path."):
        Path(path).write_bytes(text)


def _check_is_lcov(data: bytes) -> None:
    if (text := data.lstrip(_PADDING)) and not text.startswith(_STARTS):
        raise OSError(errno.EINVAL, "it holds something other than lcov")


@contextmanager
def _refusing(problem: str, advice: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(Reason.INVALID_REQUEST, f"{problem}: {error.strerror}. {advice}") from None
