"""What kind of file system a path is on, which decides how far its news and its times hold."""

import ctypes
import os
import sys
from enum import Enum, auto


class Kind(Enum):
    """File systems that tell of changes in the same way."""

    # The first write to a clean page of a memory map moves the file's times.
    DISK = auto()
    # A write through a memory map may leave the times alone.
    MEMORY = auto()
    # A memory map holds the file beneath, so the overlay's own counts as closed meanwhile.
    OVERLAY = auto()
    # On these, such as NFS and FUSE, files can change without this kernel's knowledge.
    OTHER = auto()


# The magic numbers of statfs(2).
_KINDS = {
    0xEF53: Kind.DISK,  # ext
    0x58465342: Kind.DISK,  # xfs
    0x9123683E: Kind.DISK,  # btrfs
    0xF2F52010: Kind.DISK,  # f2fs
    0x2FC12FC1: Kind.DISK,  # zfs
    0xCA451A4E: Kind.DISK,  # bcachefs
    0x01021994: Kind.MEMORY,
    0x794C7630: Kind.OVERLAY,
}


class FileSystems:
    """Asks once for each device, so it is good until the mounts change."""

    def __init__(self) -> None:
        self._kinds: dict[int, Kind] = {}

    def has(self, kind: Kind) -> bool:
        return kind in self._kinds.values()

    def known(self, device: int) -> Kind | None:
        return self._kinds.get(device)

    def ask(self, path: str, device: int) -> Kind:
        answer = (ctypes.c_ulong * 32)()
        if sys.platform == "linux" and ctypes.CDLL(None).statfs(os.fsencode(path), answer):
            return Kind.OTHER
        return self._kinds.setdefault(device, _KINDS.get(answer[0] & 0xFFFFFFFF, Kind.OTHER))
