"""`cloche coverage`, which adds up lcov files, and the `--lcov` of `cloche test`."""

import argparse
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cloche.cli import options
from cloche.cli.measures import coverage_lines
from cloche.core.errors import Reason, Refusal
from cloche.core.lcov import Lcov

_STARTS = (b"TN:", b"SF:")
_PADDING = b"\xef\xbb\xbf \r\n"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="lcov, such as that of each shard")
    parser.add_argument("--lcov", metavar="FILE", help="write the sum here")
    parser.add_argument("--json", action="store_true", help="print the totals as JSON")
    options.add_examples(parser, "cloche coverage shard-1.info shard-2.info --lcov lcov.info")


def run(arguments: argparse.Namespace) -> int:
    lcov = Lcov()
    for path in arguments.files:
        with _refusing(f"Cannot read {path}", "Name a file that --lcov has written."):
            data = Path(path).read_bytes()
            _check_is_lcov(data)
        lcov.add(data.decode("utf-8-sig", errors="replace"))
    if arguments.lcov:
        check_place(arguments.lcov)
        write_lcov(arguments.lcov, lcov.text().encode())
    totals = lcov.totals()
    print(options.json_line(totals) if arguments.json else "\n".join(coverage_lines(totals)))
    return 0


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
