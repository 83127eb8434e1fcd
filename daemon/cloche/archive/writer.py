"""Writes one operation's archive as its files end."""

import errno
import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

from cloche.archive.layout import MAGIC, TRAILER, URI_PREFIX, Entry, Span, encode_index
from cloche.archive.lending import Loans
from cloche.archive.outputs import Output, Outputs
from cloche.archive.result_builder import file_order
from cloche.core.limits import KIB, LIMITS, MIB
from cloche.core.verdict import CLEAN
from cloche.ledger.durable import sync, sync_directory
from cloche.v1 import result_pb2 as pb
from cloche.v1.archive_pb2 import ArchiveReadResponse

BLOCK_BYTES = 64 * KIB
BUFFER_BYTES = 1 * MIB
LARGE_FILES = 100

HOW_TO_READ = (
    "Pass the uri to ArchiveRead, or run `cloche archive inspect|read|search|query URI`, "
    "for the whole output and every test's record."
)


class ArchiveWriter:
    """For one thread at a time. It holds little in memory, unless the disk is full."""

    def __init__(self, path: Path, loans: Loans | None) -> None:
        self._path = path
        self._loans = loans
        self._hash = hashlib.sha256()
        self._pending = bytearray()
        self._written_bytes = 0
        self._outputs = Outputs(path.parent)
        self._files: list[tuple[ArchiveReadResponse.File, Output, list[Span]]] = []
        self._kept: dict[str, list[tuple[Span, Span]]] = defaultdict(list)
        # These are the steps that are left of finishing, once that has begun.
        self._closing: Iterator[object] | None = None
        self._is_whole = False
        self._put(MAGIC)

    @property
    def is_large(self) -> bool:
        """Whether `finish` is too slow for the event loop."""
        held_bytes = sum(output.held_bytes for _, output, _ in self._files[:LARGE_FILES])
        return len(self._files) > LARGE_FILES or held_bytes > BUFFER_BYTES

    def add(self, run: pb.FileRun) -> None:
        if self._closing:
            raise ValueError("the archive is finished")
        header = ArchiveReadResponse.File(summary=run.summary, counts=run.counts)
        failing = run.summary.verdict not in CLEAN
        output = self._outputs.add(run.output, run.output_omitted_bytes, failing=failing)
        blocks = [self._put_once(block, run.summary) for block in _blocks(run)]
        self._files.append((header, output, blocks))
        for kept in run.kept:
            self.keep(run.summary.path, kept)
        try:
            if len(self._pending) > BUFFER_BYTES:
                self._flush(durable=False)
            if len(self._outputs.pending) > BUFFER_BYTES:
                self._outputs.flush()
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            waiting_bytes = len(self._pending) + len(self._outputs.pending)
            if not full or waiting_bytes > LIMITS.archive_backlog_bytes:
                raise

    def keep(self, path: str, kept: pb.KeptFile) -> None:
        """The index lists it under the file of this name."""
        about = pb.KeptFile(**{f.name: v for f, v in kept.ListFields() if f.name != "content"})
        self._kept[path].append((self._put(about.SerializeToString()), self._put(kept.content)))

    def finish(self) -> pb.ArchiveReference:
        """Durable on return. After an `OSError` it may be called again."""
        self._closing = self._closing or self._close()
        for _ in self._closing:
            if len(self._pending) > BUFFER_BYTES:
                self._flush(durable=False)
        if not self._is_whole:
            raise ValueError("the archive was given up")
        self._flush(durable=True)
        if self._loans:
            self._loans.publish()
        return pb.ArchiveReference(
            uri=URI_PREFIX + self._path.name,
            sha256=self._hash.hexdigest(),
            size_bytes=self._written_bytes,
            how_to_read=HOW_TO_READ,
        )

    def discard(self) -> None:
        self._closing, self._is_whole = iter(()), False
        self._outputs.close()
        self._path.unlink(missing_ok=True)

    def _close(self) -> Iterator[None]:
        """Yields wherever what is pending may be written."""
        self._outputs.fit()
        index = []
        for header, output, blocks in sorted(self._files, key=lambda f: file_order(f[0].summary)):
            text = self._put_once(self._outputs.text(output), header.summary)
            header.output_bytes, header.output_omitted_bytes = text.size_bytes, output.omitted_bytes
            path, at = header.summary.path, self._put(header.SerializeToString())
            index.append(Entry(path, at, text, blocks, self._kept.get(path, ())))
            yield
        self._files.clear()
        self._outputs.close()
        offset = self._put(b"").offset
        for piece in encode_index(index):
            self._put(piece)
        self._put(TRAILER.pack(offset))
        self._is_whole = True

    def _put_once(self, data: bytes, summary: pb.FileSummary) -> Span:
        """Only a reused file borrows, so the archive of a fresh run stands alone."""
        if self._loans and summary.reused_from and (span := self._loans.borrow(data)):
            return span
        span = self._put(data)
        if self._loans and summary.verdict in CLEAN:
            self._loans.offer(data, span)
        return span

    def _put(self, data: bytes) -> Span:
        offset = self._written_bytes + len(self._pending)
        self._pending += data
        self._hash.update(data)
        return Span(offset, len(data))

    def _flush(self, *, durable: bool) -> None:
        mode = "r+b" if self._written_bytes else "wb"
        with open(self._path, mode, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.seek(self._written_bytes)
            file.write(self._pending)
            file.flush()
            if durable:
                sync(file.fileno())
                sync_directory(self._path.parent)
        self._written_bytes += len(self._pending)
        self._pending = bytearray()


def _blocks(run: pb.FileRun) -> Iterator[bytes]:
    yield from _blocks_of_tests(run)
    if run.flaky:
        yield pb.FileRun(flaky=run.flaky).SerializeToString()


def _blocks_of_tests(run: pb.FileRun) -> Iterator[bytes]:
    if not run.failures:
        whole = pb.FileRun()
        whole.CopyFrom(run)
        for name in (
            "summary",
            "counts",
            "output",
            "output_omitted_bytes",
            "usage",
            "flaky",
            "kept",
        ):
            whole.ClearField(name)
        if len(data := whole.SerializeToString()) <= BLOCK_BYTES:
            yield data
            return
    block, size_bytes = pb.FileRun(), 0
    for record, failure in _failures_first(run):
        block.tests.append(record)
        size_bytes += record.ByteSize()
        if failure is not None:
            block.failures.append(failure)
            size_bytes += failure.ByteSize()
        if size_bytes > BLOCK_BYTES:
            yield block.SerializeToString()
            block, size_bytes = pb.FileRun(), 0
    yield block.SerializeToString()


def _failures_first(run: pb.FileRun) -> Iterator[tuple[pb.TestRecord, pb.Failure | None]]:
    failed: dict[str, deque[int]] = defaultdict(deque)
    for index, record in enumerate(run.tests):
        if record.status == pb.TEST_STATUS_FAILED:
            failed[record.name].append(index)
    paired = set()
    for failure in run.failures:
        if failed[failure.test]:
            paired.add(index := failed[failure.test].popleft())
            yield run.tests[index], failure
        else:
            status = pb.TEST_STATUS_FAILED
            yield pb.TestRecord(file=run.summary.path, name=failure.test, status=status), failure
    yield from ((record, None) for index, record in enumerate(run.tests) if index not in paired)
