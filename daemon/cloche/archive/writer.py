"""Writes one operation's archive as its files end."""

import errno
import hashlib
import json
import os
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

from cloche.archive.layout import MAGIC, TRAILER, URI_PREFIX, Entry, Span
from cloche.archive.outputs import Output, fit
from cloche.archive.result_builder import file_order
from cloche.core.limits import KIB, LIMITS, MIB
from cloche.core.verdict import CLEAN
from cloche.ledger.durable import sync, sync_directory
from cloche.v1 import result_pb2 as pb
from cloche.v1.archive_pb2 import ArchiveReadResponse

BLOCK_BYTES = 64 * KIB
BUFFER_BYTES = 1 * MIB

HOW_TO_READ = (
    "Pass the uri to ArchiveRead, or run `cloche archive inspect|read|search|query URI`, "
    "for the whole output and every test's record."
)


class ArchiveWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._hash = hashlib.sha256()
        self._pending = bytearray()
        self._written_bytes = 0
        self._files: list[tuple[ArchiveReadResponse.File, Output, list[Span]]] = []
        self._output_bytes = 0
        self._closed = False
        self._put(MAGIC)

    def add(self, run: pb.FileRun) -> None:
        if self._closed:
            raise ValueError("the archive is finished")
        if len(self._pending) > BUFFER_BYTES:
            try:
                self._flush(durable=False)
            except OSError as error:
                full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
                if not full or len(self._pending) > LIMITS.archive_backlog_bytes:
                    raise
        header = ArchiveReadResponse.File(summary=run.summary, counts=run.counts)
        output = Output(run.output, run.summary.verdict not in CLEAN, run.output_omitted_bytes)
        self._files.append((header, output, [self._put(block) for block in _blocks(run)]))
        self._output_bytes += len(output.data)
        # The slack keeps trimming rare.
        if self._output_bytes > LIMITS.archived_output_bytes * 3 // 2:
            self._fit_outputs()

    def finish(self) -> pb.ArchiveReference:
        """Durable on return. After an `OSError` it may be called again."""
        if not self._closed:
            self._close()
        self._flush(durable=True)
        return pb.ArchiveReference(
            uri=URI_PREFIX + self._path.name,
            sha256=self._hash.hexdigest(),
            size_bytes=self._written_bytes,
            how_to_read=HOW_TO_READ,
        )

    def discard(self) -> None:
        self._closed = True
        self._path.unlink(missing_ok=True)

    def _fit_outputs(self) -> None:
        outputs = [output for _, output, _ in self._files]
        self._output_bytes = fit(outputs, LIMITS.archived_output_bytes)

    def _close(self) -> None:
        if self._output_bytes > LIMITS.archived_output_bytes:
            self._fit_outputs()
        index = []
        for header, output, blocks in sorted(self._files, key=lambda f: file_order(f[0].summary)):
            text = self._put(output.marked())
            header.output_bytes, header.output_omitted_bytes = text[1], output.omitted_bytes
            path = header.summary.path
            index.append(Entry(path, self._put(header.SerializeToString()), text, blocks))
        offset, _ = self._put(json.dumps(index, separators=(",", ":")).encode())
        self._put(TRAILER.pack(offset))
        self._files.clear()
        self._closed = True

    def _put(self, data: bytes) -> Span:
        offset = self._written_bytes + len(self._pending)
        self._pending += data
        self._hash.update(data)
        return offset, len(data)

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
    if not run.failures:
        whole = pb.FileRun()
        whole.CopyFrom(run)
        for name in ("summary", "counts", "output", "output_omitted_bytes", "usage"):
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
