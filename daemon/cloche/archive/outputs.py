"""Holds a run's outputs under their cap, and out of memory. Each keeps its head and its tail."""

import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from cloche.core.limits import LIMITS


@dataclass(slots=True)
class Output:
    """Where one file's output waits, and how much of it is to be kept."""

    offset: int
    held_bytes: int
    kept_bytes: int
    # This counts what the sandbox left out too. Both take from the middle.
    total_bytes: int
    failing: bool

    @property
    def omitted_bytes(self) -> int:
        return self.total_bytes - self.kept_bytes


def _ends(data: bytes, size_bytes: int) -> bytes:
    head = size_bytes // 2
    return data[:head] + data[len(data) - (size_bytes - head) :] if len(data) > size_bytes else data


class Outputs:
    """How much each keeps is known only at the end, so until then they wait in a nameless file."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._outputs: list[Output] = []
        self._kept_bytes = 0
        # No output, failing or not, can keep more than this. More files only lower it.
        self._most_bytes = dict.fromkeys((True, False), LIMITS.archived_output_bytes)
        self._file: IO[bytes] | None = None
        self._written_bytes = 0
        self.pending = bytearray()

    def add(self, data: bytes, omitted_bytes: int, *, failing: bool) -> Output:
        held = _ends(data, self._most_bytes[failing])
        offset = self._written_bytes + len(self.pending)
        output = Output(offset, len(held), len(held), len(data) + omitted_bytes, failing)
        self.pending += held
        self._outputs.append(output)
        self._kept_bytes += len(held)
        # The slack keeps fitting rare.
        if self._kept_bytes > LIMITS.archived_output_bytes * 3 // 2:
            self.fit()
        return output

    def flush(self) -> None:
        """After an `OSError` it may be called again."""
        self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=self._directory)  # noqa: SIM115
        while self.pending:
            self._file.seek(self._written_bytes)
            self._written_bytes += (written_bytes := self._file.write(self.pending))
            del self.pending[:written_bytes]

    def fit(self) -> None:
        """Trims the longest first, and failing files only if they alone overflow."""
        left = LIMITS.archived_output_bytes
        if self._kept_bytes <= left:
            return
        for failing in (True, False):
            group = [output for output in self._outputs if output.failing == failing]
            for index, output in enumerate(sorted(group, key=lambda each: each.kept_bytes)):
                if output.kept_bytes > (share := left // (len(group) - index)):
                    self._most_bytes[failing] = min(self._most_bytes[failing], share)
                output.kept_bytes = min(output.kept_bytes, self._most_bytes[failing])
                left -= output.kept_bytes
        self._kept_bytes = LIMITS.archived_output_bytes - left

    def text(self, output: Output) -> bytes:
        """What is kept of it, with a line that says what is gone."""
        start = output.offset - self._written_bytes
        held = b""
        if self._file and start < 0:
            self._file.seek(output.offset)
            held = self._file.read(min(output.held_bytes, -start))
        held += self.pending[max(0, start) : max(0, start + output.held_bytes)]
        data = _ends(held, output.kept_bytes)
        if not output.omitted_bytes:
            return data
        head = len(data) // 2
        mark = f"\n[{output.omitted_bytes} bytes of output left out]\n".encode()
        return data[:head] + mark + data[head:]

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
