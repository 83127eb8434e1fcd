"""An archive's file: a magic line, spans of data, a JSON index of the spans, the index's offset."""

import re
import struct
from pathlib import Path
from typing import NamedTuple

MAGIC = b"cloche archive 1\n"
TRAILER = struct.Struct(">Q")
URI_PREFIX = "cloche://archive/"

_OPERATION_ID = re.compile(r"[0-9A-Za-z_-]{1,128}")

# An offset and a size.
Span = tuple[int, int]


class Entry(NamedTuple):
    """Where one test file's data is. The index is a list of these, with non-passes first."""

    path: str
    # An `ArchiveReadResponse.File`.
    header: Span
    output: Span
    # Each a `FileRun` of tests alone, in which the nth failure is that of the nth test.
    blocks: list[Span]


def archive_path(directory: Path, operation_id: str) -> Path:
    if not _OPERATION_ID.fullmatch(operation_id):
        raise ValueError(f"{operation_id!r} cannot name an archive")
    return directory / operation_id
