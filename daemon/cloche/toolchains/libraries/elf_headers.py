"""What an ELF file asks of its loader.

A first run reads two hundred of these, on which a general parser spends half a second.
"""

import posixpath
import struct
from os import fsdecode
from typing import BinaryIO, NamedTuple

_LOAD, _DYNAMIC, _INTERPRETER = 1, 2, 3
_NEEDED, _STRINGS, _RPATH, _RUNPATH = 1, 5, 15, 29
_BYTE_ORDERS = {1: "<", 2: ">"}
# For each class: the file's header (machine, and the offset, size and count of the segments),
# a segment (type, offset, address, size), and a dynamic entry (tag, value).
_LAYOUTS = {1: ("18xH8xI10xHH", "III4xI", "iI"), 2: ("18xH12xQ14xHH", "I4xQQ8xQ", "qQ")}
_TEXT_BYTES = 1 << 14
_MOST_ENTRIES = 4096


class Elf(NamedTuple):
    """The headers of a program or a library."""

    machine: tuple[int, int]
    interpreter: str
    needed: tuple[str, ...]
    # The loader searches an object's RPATH for its libraries' libraries too, but not its RUNPATH.
    rpath: tuple[str, ...]
    runpath: tuple[str, ...]


def parse_elf(file: BinaryIO) -> Elf | None:
    """None for anything that is not a whole ELF file."""
    try:
        return _parse(file) if file.read(4) == b"\x7fELF" else None
    except (struct.error, LookupError, ValueError, OverflowError, OSError):
        return None


def _parse(file: BinaryIO) -> Elf:
    width, order = file.read(2)
    header, segment, entry = (struct.Struct(_BYTE_ORDERS[order] + each) for each in _LAYOUTS[width])

    def unpack(layout: struct.Struct, offset: int) -> tuple[int, ...]:
        file.seek(offset)
        return layout.unpack(file.read(layout.size))

    def text(offset: int) -> str:
        file.seek(offset)
        data = file.read(_TEXT_BYTES)
        return fsdecode(data[: data.index(0)])

    machine, first, step, count = unpack(header, 0)
    segments = [unpack(segment, first + step * number) for number in range(count)]
    interpreter = ""
    tags: list[tuple[int, int]] = []
    for kind, offset, _, size_bytes in segments:
        if kind == _INTERPRETER:
            interpreter = posixpath.normpath("/" + text(offset).lstrip("/"))
        elif kind == _DYNAMIC and not tags:
            for number in range(min(size_bytes // entry.size, _MOST_ENTRIES)):
                tag, value = unpack(entry, offset + number * entry.size)
                if not tag:
                    break
                tags.append((tag, value))

    def texts(wanted: int) -> tuple[str, ...]:
        if not (values := [value for tag, value in tags if tag == wanted]):
            return ()
        at = dict(tags)[_STRINGS]
        loaded = (each for each in segments if each[0] == _LOAD)
        (table,) = (o + at - address for _, o, address, size in loaded if 0 <= at - address < size)
        return tuple(part for value in values for part in text(table + value).split(":"))

    return Elf((machine, width), interpreter, texts(_NEEDED), texts(_RPATH), texts(_RUNPATH))
