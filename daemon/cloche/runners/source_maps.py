"""Reads the source map of a built file, inline or beside it. It may hold anything."""

import base64
import json
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from cloche.core.limits import LIMITS
from cloche.store.store import Damaged, Missing
from cloche.store.trees import Mode, Tree

_LINK = re.compile(rb"//[#@] ?sourceMappingURL=(\S+)\s*(?://.*\s*)?\Z")
_LINK_MARK = b"sourceMappingURL="
_DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_VALUES = {digit: value for value, digit in enumerate(_DIGITS)}
_CONTINUES, _BITS, _MOST_BITS = 32, 5, 35


class Place(NamedTuple):
    """A place in a file of the world. Lines and columns count from 1."""

    path: str
    line: int
    column: int


def read_source(tree: Tree, path: str) -> bytes | None:
    real = tree.resolve(path)
    entry = tree.entry(real) if real else None
    if not real or not entry or entry.mode is Mode.DIRECTORY:
        return None
    try:
        return tree.read(real) if entry.size_bytes <= LIMITS.source_bytes else None
    except (Damaged, Missing):
        return None


def _numbers(segment: str) -> Iterator[int]:
    """Decodes base64 variable-length quantities, whose lowest bit is the sign."""
    value = shift = 0
    for digit in segment:
        bits = _VALUES.get(digit)
        if bits is None or shift > _MOST_BITS:
            raise ValueError(segment)
        value |= bits % _CONTINUES << shift
        shift += _BITS
        if bits < _CONTINUES:
            yield -(value >> 1) if value & 1 else value >> 1
            value = shift = 0


class SourceMap:
    """Leads from places in one built file to places in its sources."""

    def __init__(self, sources: list[str], mappings: str) -> None:
        self.sources = sources
        self._mappings = mappings
        # Numbers are relative, so each line read so far has its offset, source, line and column.
        self._starts = [(0, 0, 0, 0)]

    def _segments(self, line: int) -> list[tuple[int, int, int, int]]:
        """The built column, the source, and the line and column there. All count from 0."""
        offset, source, row, column = self._starts[line]
        end = self._mappings.find(";", offset)
        segments, built = [], 0
        for segment in self._mappings[offset : end if end >= 0 else None].split(","):
            numbers = list(_numbers(segment))
            built += numbers[0] if numbers else 0
            if len(numbers) >= 4:
                source, row, column = source + numbers[1], row + numbers[2], column + numbers[3]
                segments.append((built, source, row, column))
        if end >= 0 and line + 1 == len(self._starts):
            self._starts.append((end + 1, source, row, column))
        return segments

    def original(self, line: int, column: int) -> Place | None:
        try:
            while (known := len(self._starts)) < line:
                self._segments(known - 1)
                if len(self._starts) == known:
                    return None
            segments = self._segments(line - 1) if line > 0 else []
        except ValueError:
            return None
        before = [each for each in segments if each[0] < column]
        for _, source, row, place in before[-1:] or segments[:1]:
            is_sane = (
                0 <= source < len(self.sources) and 0 <= min(row, place) <= max(row, place) < 2**31
            )
            return Place(self.sources[source], row + 1, place + 1) if is_sane else None
        return None


def source_map_of(tree: Tree, path: str, world: str) -> SourceMap | None:
    built = read_source(tree, path) or b""
    link = (
        _LINK.search(built, max(built.rfind(_LINK_MARK) - len("//# "), 0))
        if _LINK_MARK in built
        else None
    )
    if not link:
        return None
    url, place = link[1].decode(errors="replace"), path
    try:
        if url.startswith("data:"):
            kind, _, data = url.partition(",")
            text = base64.b64decode(data) if kind.endswith(";base64") else unquote(data).encode()
        else:
            place = posixpath.join(posixpath.dirname(path), unquote(url))
            text = read_source(tree, place) or b""
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return None
    match fields:
        case {"sources": list(sources), "mappings": str(mappings)}:
            root = str(fields.get("sourceRoot") or "")
            written = (posixpath.join(root, unquote(str(each))) for each in sources)
            return SourceMap([_in_world(each, place, world) for each in written], mappings)
    return None


def _in_world(source: str, map_path: str, world: str) -> str:
    path = posixpath.join(posixpath.dirname(map_path), source.removeprefix("file://"))
    return posixpath.normpath(path).removeprefix(f"{world}/" if world else "")
