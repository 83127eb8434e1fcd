"""Writing Git's index, packs and settings. Equal content gives equal bytes, on any host. No I/O."""

import hashlib
import re
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cloche_sandbox.world import MTIME_S

# These are the bits of an entry's flags, as `git ls-files --debug` shows them.
STAGE, ASSUME_UNCHANGED, INTENT_TO_ADD, SKIP_WORKTREE = 0x3000, 0x8000, 1 << 29, 1 << 30
_EXTENDED, _LONGEST_NAME = 0x4000, 0xFFF
SPARSE_DIRECTORY, GITLINK = 0o040000, 0o160000

_STATUS = struct.Struct(">10I")
_KINDS = {b"commit": 1, b"tree": 2, b"blob": 3, b"tag": 4}
# Without these, Git would take files for changed that are as it checked them out.
CONVERSIONS = ("core.autocrlf", "core.filemode", "core.symlinks")
_REMOTE = re.compile(r"remote\.([\w./-]+)\.url", re.ASCII)
# What comes before a later "@" may be a credential that has a slash in it.
_HOST, _PATH = r"((?P<user>[^/]*)@)?(?P<host>[\w.-]+|\[[\da-f:]+\])", r"[\w.~+%/-]*"
_URLS = (
    rf"(?P<scheme>(https?|git|ssh|git\+ssh)://){_HOST}(?P<path>(:\d+)?/{_PATH})([?#][^@]*)?",
    rf"(?P<scheme>){_HOST}(?P<path>:(?!//)[\w.~+%/-]+)",
)


class IndexEntry(NamedTuple):
    """A tracked path."""

    path: bytes
    mode: int
    git_id: bytes
    size_bytes: int
    flags: int = 0


def _with_checksum(object_format: str, data: bytes) -> bytes:
    return data + hashlib.new(object_format, data, usedforsecurity=False).digest()


def index_file(object_format: str, entries: Sequence[IndexEntry]) -> bytes:
    """Each entry has the time of every file in a world, and so of the index itself.

    Git does not trust such a time. It compares the content, so an edit of the same size shows.
    """
    rows, version = [], 2
    for path, mode, git_id, size_bytes, flags in entries:
        own = flags & (STAGE | ASSUME_UNCHANGED) | min(len(path), _LONGEST_NAME)
        if extended := flags & (INTENT_TO_ADD | SKIP_WORKTREE):
            packed, version = struct.pack(">HH", own | _EXTENDED, extended >> 16), 3
        else:
            packed = struct.pack(">H", own)
        status = _STATUS.pack(0, 0, MTIME_S, 0, 0, 0, mode, 0, 0, size_bytes % 2**32)
        row = status + git_id + packed + path
        rows.append(row + bytes(8 - len(row) % 8))
    if any(entry.mode == SPARSE_DIRECTORY for entry in entries):
        rows.append(b"sdir" + bytes(4))
    header = b"DIRC" + struct.pack(">II", version, len(entries))
    return _with_checksum(object_format, header + b"".join(rows))


def pack_files(
    object_format: str, objects: Iterable[tuple[bytes, bytes, bytes]]
) -> tuple[bytes, bytes]:
    """A pack of these (id, kind, content), and its index. It must stay below 2 GiB."""
    rows, places, offset = [], {}, 12
    for git_id, kind, content in objects:
        header, size = [_KINDS[kind] << 4 | len(content) & 15], len(content) >> 4
        while size:
            header[-1] |= 128
            header.append(size & 127)
            size >>= 7
        rows.append(row := bytes(header) + zlib.compress(content, 1))
        places[git_id] = zlib.crc32(row), offset
        offset += len(row)
    body = b"PACK" + struct.pack(">II", 2, len(rows)) + b"".join(rows)
    pack, ids = _with_checksum(object_format, body), sorted(places)
    first_bytes = [git_id[0] for git_id in ids]
    parts = (
        b"\xfftOc" + struct.pack(">257I", 2, *(bisect_right(first_bytes, n) for n in range(256))),
        *ids,
        *(struct.pack(">I", places[git_id][column]) for column in (0, 1) for git_id in ids),
        pack[len(body) :],
    )
    return pack, _with_checksum(object_format, b"".join(parts))


def public_url(url: str) -> str:
    """A remote's address without what may be a credential. Empty for a path, or any other form."""
    for form in _URLS:
        if found := re.fullmatch(form, url, re.ASCII):
            # A token is often given as the user's name.
            user = "git@" if found["user"] == "git" and "http" not in found["scheme"] else ""
            return f"{found['scheme']}{user}{found['host']}{found['path']}"
    return ""


def config_file(object_format: str, settings: Sequence[tuple[str, str]]) -> bytes:
    """Of the repo's own settings, only the conversions and the remotes' addresses are taken."""
    lines = [
        "[core]",
        f"\trepositoryformatversion = {object_format != 'sha1':d}",
        "\tbare = false",
        # A sandbox's files have other inodes and owners than any that an index could name.
        "\tcheckStat = minimal",
        "\ttrustctime = false",
    ]
    for key in CONVERSIONS:
        if re.fullmatch("[a-z01]{1,5}", value := dict(settings).get(key, "").lower()):
            lines.append(f"\t{key.removeprefix('core.')} = {value}")
    # Even `git show -s` looks for renames, in files of the parent commit that are not there.
    lines += "[diff]", "\trenames = false", "[status]", "\trenames = true"
    if object_format != "sha1":
        lines += "[extensions]", f"\tobjectformat = {object_format}"
    for key, value in settings:
        if (remote := _REMOTE.fullmatch(key)) and (url := public_url(value)):
            lines += f'[remote "{remote[1]}"]', f"\turl = {url}"
    return "".join(f"{line}\n" for line in lines).encode()
