"""Splits the output of a batch among its files, at the markers of js/report.cjs."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from cloche_sandbox.job import Outcome

SHARED = ""

_MARKER = re.compile(rb"\0cloche:([0-9a-z.]{1,64})\0")


class Outputs:
    """One sandbox's output, in pieces that each belong to a file's path or to `SHARED`."""

    def __init__(self, outcome: Outcome, markers: Mapping[bytes, str]) -> None:
        self._markers = markers
        self._output = memoryview(outcome.output)
        self._pieces = defaultdict[str, list[tuple[int, int]]](list)
        size_bytes = len(outcome.output)
        # Past its limit, a sandbox keeps as much of the tail as of the head.
        gap = size_bytes - size_bytes // 2 if outcome.output_omitted_bytes else size_bytes
        # What was left out is counted for the file that was writing when the head was full.
        self.cut_short = self._split(SHARED, 0, gap)
        if gap < size_bytes:
            self._split(self._owner_at(gap), gap, size_bytes)

    def _split(self, owner: str, start: int, end: int) -> str:
        for found in _MARKER.finditer(self._output, start, end):
            if (marker := bytes(found[1])) in self._markers:
                self._add(owner, start, found.start())
                owner, start = self._markers[marker], found.end()
        self._add(owner, start, end)
        return owner

    def _add(self, owner: str, start: int, end: int) -> None:
        if start < end:
            self._pieces[owner].append((start, end))

    def _owner_at(self, offset: int) -> str:
        """The marker before `offset` may be lost, but the report has them all in order."""
        later = (bytes(found[1]) for found in _MARKER.finditer(self._output, offset))
        following = next((marker for marker in later if marker in self._markers), None)
        owner = SHARED
        for marker, path in self._markers.items():
            if marker == following:
                break
            owner = path
        return owner

    def of(self, owners: Collection[str]) -> bytes:
        pieces = sorted(piece for owner in owners for piece in self._pieces[owner])
        return b"".join(self._output[start:end] for start, end in pieces)
