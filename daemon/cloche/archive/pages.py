"""The ways to read an archive, each a bounded page at a time."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from google.protobuf.message import Message

from cloche.archive.layout import Entry, Span
from cloche.core.errors import Reason, Refusal
from cloche.core.limits import KIB, LIMITS, MIB
from cloche.core.result_json import json_size
from cloche.core.text import shorten
from cloche.v1 import result_pb2 as pb
from cloche.v1.archive_pb2 import ArchiveReadRequest as Request
from cloche.v1.archive_pb2 import ArchiveReadResponse as Response

# A match shows this much of a long line, on either side.
CONTEXT_BYTES = 500
SEARCH_WINDOW_BYTES = 1 * MIB
# As base64, a part of a kept file leaves room in a page for the longest path.
PART_BYTES = 24 * KIB

# The rest is for the page token and the names of the fields.
_ROOM_BYTES = LIMITS.archive_answer_bytes - 256
_TOKEN = re.compile(r"([0-9]{1,12})\.([0-9]{1,12})\.([0-9]{1,12})")

# This is a file of the index, and two numbers that the action gives meaning to.
Position = tuple[int, int, int]


@dataclass(frozen=True)
class Contents:
    """An open archive whose digest has been checked."""

    file: BinaryIO
    entries: list[Entry]
    borrowed: Callable[[Span], bytes]

    def read(self, span: Span, skip: int = 0, limit: int | None = None) -> bytes:
        left = max(0, span.size_bytes - skip)
        size_bytes = left if limit is None else min(left, limit)
        if span.lender:
            return self.borrowed(span)[skip : skip + size_bytes]
        self.file.seek(span.offset + skip)
        return self.file.read(size_bytes)

    def header(self, entry: Entry) -> Response.File:
        return Response.File.FromString(self.read(entry.header))

    def block(self, span: Span) -> pb.FileRun:
        return pb.FileRun.FromString(self.read(span))

    def resume(self, start: Position, path: str = "") -> Iterator[tuple[Entry, Position]]:
        """The files from `start` on, each with where to begin in it."""
        if path and all(entry.path != path for entry in self.entries):
            message = f"No file {shorten(path, 200)!r} ran. `inspect` lists those that did."
            raise Refusal(Reason.INVALID_REQUEST, message)
        for index in range(start[0], len(self.entries)):
            if path in ("", self.entries[index].path):
                yield self.entries[index], start if index == start[0] else (index, 0, 0)


def page(contents: Contents, request: Request) -> Response:
    if not (token := _TOKEN.fullmatch(request.page_token or "0.0.0")):
        raise Refusal(Reason.INVALID_REQUEST, "The page token is not from an earlier answer.")
    start = int(token[1]), int(token[2]), int(token[3])
    response = Response()
    match request.WhichOneof("action"):
        case "read":
            end = _read(contents, request, start, response)
        case "search":
            end = _fill(response.texts, _search(contents, request.search, start), request.page_size)
        case "query":
            end = _fill(response.tests, _query(contents, request.query, start), request.page_size)
        case "kept":
            end = _fill(response.kept, _kept(contents, request.kept, start), request.page_size)
        case _:
            headers = ((at, contents.header(entry)) for entry, at in contents.resume(start))
            end = _fill(response.files, headers, request.page_size)
    response.next_page_token = ".".join(map(str, end or ()))
    return response


def _fill(items: Any, found: Iterator[tuple[Position, Message]], count: int) -> Position | None:
    room = _ROOM_BYTES
    for position, item in found:
        if count and len(items) == count:
            return position
        characters = _ROOM_BYTES
        whole = item
        while (size := json_size(item)) > _ROOM_BYTES:
            characters //= 2
            item = _shortened(whole, characters)
        if (room := room - size) < 0:
            return position
        items.append(item)
    return None


def _shortened(message: Message, characters: int) -> Message:
    fields = {field.name: value for field, value in message.ListFields()}
    for name, value in fields.items():
        if isinstance(value, str):
            fields[name] = shorten(value, characters)
        elif isinstance(value, Message):
            fields[name] = _shortened(value, characters)
    return type(message)(**fields)


def _read(
    contents: Contents, request: Request, start: Position, response: Response
) -> Position | None:
    room, wanted = _ROOM_BYTES, request.page_size or _ROOM_BYTES
    for entry, (index, offset, _) in contents.resume(start, request.read.file):
        if (left := entry.output.size_bytes - offset) <= 0:
            continue
        size = min(wanted, room)
        while True:
            # Four bytes hold a character, so that even the smallest page moves on.
            data = contents.read(entry.output, offset, size if response.texts else max(size, 4))
            text, used = codecs.utf_8_decode(data, "replace", len(data) == left)
            item = Response.Text(file=entry.path, text=text)
            if (cost := json_size(item)) <= room or size == 0:
                break
            size = len(data) * room // cost * 15 // 16
        if used and cost <= room:
            response.texts.append(item)
            room, wanted = room - cost, max(0, wanted - used)
        else:
            used = 0
        if used < left:
            return index, offset + used, 0
    return None


def _search(
    contents: Contents, search: Request.Search, start: Position
) -> Iterator[tuple[Position, Message]]:
    needle = search.text.encode()
    if not 0 < len(needle) <= LIMITS.search_text_bytes or b"\n" in needle:
        message = f"Search for one line of text, of 1 to {LIMITS.search_text_bytes} bytes."
        raise Refusal(Reason.INVALID_REQUEST, message)
    for entry, (index, offset, lines) in contents.resume(start, search.file):
        while data := contents.read(entry.output, offset, SEARCH_WINDOW_BYTES):
            data = _whole_lines(contents, entry, offset, data)
            done = 0
            while (at := data.find(needle, done)) >= 0:
                first = max(done, data.rfind(b"\n", done, at) + 1)
                end = data.find(b"\n", at) % (len(data) + 1)
                lines += data.count(b"\n", done, first)
                low, high = max(first, at - CONTEXT_BYTES), at + len(needle) + CONTEXT_BYTES
                text = data[low : min(end, high)].decode(errors="replace")
                text = "…" * (low > first) + text + "…" * (high < end)
                match = Response.Text(file=entry.path, text=text, line=min(lines + 1, 2**32 - 1))
                yield (index, offset + first, lines), match
                done = end
            lines += data.count(b"\n", done)
            offset += len(data)


def _whole_lines(contents: Contents, entry: Entry, offset: int, data: bytes) -> bytes:
    if offset + len(data) == entry.output.size_bytes:
        return data
    # A line longer than the window takes the rest of the output with it, which the cap bounds.
    return data[: data.rfind(b"\n") + 1] or contents.read(entry.output, offset)


def _kept(
    contents: Contents, asked: Request.Kept, start: Position
) -> Iterator[tuple[Position, Message]]:
    for entry, (index, first, skipped) in contents.resume(start):
        for number, (about, content) in enumerate(entry.kept[first:], first):
            if asked.purpose not in (0, pb.KeptFile.FromString(contents.read(about)).purpose):
                continue
            offsets = range(skipped * (number == first), max(content.size_bytes, 1), PART_BYTES)
            for offset in offsets:
                part = pb.KeptFile.FromString(contents.read(about))
                part.offset, part.content = offset, contents.read(content, offset, PART_BYTES)
                yield (index, number, offset), part


def _query(
    contents: Contents, query: Request.Query, start: Position
) -> Iterator[tuple[Position, Message]]:
    for entry, (index, first_block, first_test) in contents.resume(start, query.file):
        for number in range(first_block, len(entry.blocks)):
            block = contents.block(entry.blocks[number])
            for place in range(first_test if number == first_block else 0, len(block.tests)):
                record = block.tests[place]
                if query.name in record.name and query.status in (0, record.status):
                    failure = block.failures[place] if place < len(block.failures) else None
                    yield (index, number, place), Response.Test(record=record, failure=failure)
