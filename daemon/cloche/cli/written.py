"""Writes what tests wrote to the caller's disk, and says what became of each file."""

import sys

from cloche.cli.terminal import complain, counted, one_line
from cloche.client.kept import Delivery

LISTED_FILES = 20


def tell(delivery: Delivery, noun: str, place: str = "") -> None:
    """It speaks on standard error, which leaves `--json` alone."""
    for verb, paths in (("Wrote", delivery.written), ("Removed", delivery.removed)):
        for path in paths[:LISTED_FILES]:
            _say(f"{verb} {place}{path}")
        if more := paths[LISTED_FILES:]:
            _say(f"{verb} {counted(len(more), 'more file')}.")
    for path, reason in list(delivery.refused.items())[:LISTED_FILES]:
        complain(one_line(f"Not written: {path}, because {reason}."))
    if more := list(delivery.refused)[LISTED_FILES:]:
        complain(f"Not written: {counted(len(more), 'more file')}.")
    if not any(delivery):
        _say(f"The tests wrote no {noun}.")


def _say(text: str) -> None:
    print(one_line(text), file=sys.stderr, flush=True)
