"""What was read from each directory of a checkout, kept so that a new daemon reads none of it."""

import marshal
import zlib
from collections.abc import Iterable

from cloche.store.cache import Cache
from cloche.store.nodes import Entry, Mode
from cloche.worlds.folders import File, Folder, Role

_SPACE = f"stats-1-{marshal.version}"
_ROLES, _MODES = tuple(Role), tuple(Mode)


def _key(root: str, folder: Folder) -> str:
    return f"{root}\0{folder.repository.object_format}\0{folder.path}"


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)


def has(cache: Cache, root: str) -> bool:
    """A new checkout need not ask for each of its directories."""
    return cache.has_any(_SPACE, f"{root}\0")


def load(cache: Cache, root: str, folder: Folder) -> dict[str, File]:
    value = cache.get(_SPACE, _key(root, folder))
    if not value or value[:4] != _checksum(value[4:]):
        return {}
    return {
        name: File(_ROLES[role], size_bytes, stamp, Entry(_MODES[mode], digest, size_bytes), git_id)
        for name, role, stamp, git_id, mode, digest, size_bytes in marshal.loads(value[4:])
    }


def save(cache: Cache, root: str, folders: Iterable[Folder]) -> None:
    items = {}
    for folder in folders:
        rows = [
            (name, int(file.role), file.stamp, file.git_id, int(entry.mode), *entry[1:])
            for name, file in folder.files.items()
            if file.stamp and (entry := file.entry)
        ]
        data = marshal.dumps(rows)
        items[_key(root, folder)] = _checksum(data) + data
    if items:
        cache.put(_SPACE, items)
