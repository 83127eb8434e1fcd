"""An archive's file: a magic line, spans of data, a JSON index of the spans, the index's offset."""

import hashlib
import json
import os
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

MAGIC = b"cloche archive 2\n"
# Format 1 is the same, but never borrows.
KNOWN_MAGICS = b"cloche archive 1\n", MAGIC
TRAILER = struct.Struct(">Q")
URI_PREFIX = "cloche://archive/"

_encode = json.JSONEncoder(separators=(",", ":")).encode
_OPERATION_ID = re.compile(r"[0-9A-Za-z_-]{1,128}")


class Span(NamedTuple):
    """Some bytes of this archive's file, or of an earlier one from which it borrows them."""

    offset: int
    size_bytes: int
    lender: str = ""
    # This is the SHA-256 of borrowed bytes, which this archive's own digest does not cover.
    digest: str = ""


class Entry(NamedTuple):
    """Where one test file's data is. The index is a list of these, with non-passes first."""

    path: str
    # This holds an `ArchiveReadResponse.File`.
    header: Span
    output: Span
    # Each holds a `FileRun` of tests alone, in which the nth failure is that of the nth test.
    # The last has the file's `flaky` failures, if there are any.
    blocks: list[Span]
    # Each pair holds a `KeptFile` without its content, and that content.
    kept: Sequence[tuple[Span, Span]] = ()


def encode_index(entries: Iterable[Entry]) -> Iterator[bytes]:
    """One JSON array, in pieces."""

    def row(span: Span) -> tuple[object, ...]:
        return span if span.lender else span[:2]

    yield b"["
    for number, (path, header, output, blocks, kept) in enumerate(entries):
        fields: list[object] = [path, row(header), row(output), list(map(row, blocks))]
        fields += ((row(about), row(content)) for about, content in kept)
        yield b"," * (number > 0) + _encode(fields).encode()
    yield b"]"


def read_index(file: BinaryIO) -> list[Entry]:
    end = file.seek(-TRAILER.size, os.SEEK_END)
    (offset,) = TRAILER.unpack(file.read())
    file.seek(offset)
    return [
        Entry(
            path,
            Span(*header),
            Span(*output),
            [Span(*block) for block in blocks],
            [(Span(*about), Span(*content)) for about, content in kept],
        )
        for path, header, output, blocks, *kept in json.loads(file.read(max(0, end - offset)))
    ]


def borrowed_by(entries: Iterable[Entry]) -> set[Span]:
    return {span for entry in entries for span in (entry.output, *entry.blocks) if span.lender}


def read_borrowed(directory: Path, span: Span) -> bytes | None:
    """None if the lender no longer has these bytes."""
    try:
        with archive_path(directory, span.lender).open("rb", buffering=0) as file:
            file.seek(span.offset)
            data = file.read(span.size_bytes)
    except FileNotFoundError:
        return None
    return data if hashlib.sha256(data).hexdigest() == span.digest else None


def mark_path(directory: Path, operation_id: str) -> Path:
    """The file that says that an archive has expired."""
    return archive_path(directory, operation_id).with_suffix(".expired")


def archive_path(directory: Path, operation_id: str) -> Path:
    if not _OPERATION_ID.fullmatch(operation_id):
        raise ValueError(f"{operation_id!r} cannot name an archive")
    return directory / operation_id
