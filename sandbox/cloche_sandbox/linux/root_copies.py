"""Copies of roots, for sandboxes that have no mounts and cannot reach the state directory."""

import asyncio
import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

from cachetools import TTLCache

from cloche_sandbox.world import remove_tree

# Beside the copies that are in use, this many of the latest stay for this long.
SPARE_ROOT_COPIES = 2
ROOT_COPY_IDLE_S = 300.0


@dataclass(eq=False)
class RootCopy:
    """Its directory stays for as long as anything refers to this."""

    path: str


class RootCopies:
    """Keeps the copies that are in use, and for a while the last few that were."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._wanted = weakref.WeakValueDictionary[str, RootCopy]()
        self._recent: TTLCache[str, RootCopy] = TTLCache(SPARE_ROOT_COPIES, ROOT_COPY_IDLE_S)
        self._paths: set[str] = set()
        self._changing = asyncio.Lock()
        self._sweeping = asyncio.create_task(self._sweep_regularly())

    async def of(self, root: str) -> RootCopy:
        async with self._changing:
            if not (copy := self._wanted.get(root)):
                copy = RootCopy(tempfile.mkdtemp(prefix="root-", dir=self.directory))
                self._paths.add(copy.path)
                await asyncio.to_thread(_copy_root, root, copy.path)
            self._wanted[root] = self._recent[root] = copy
            await self._sweep()
        return copy

    async def close(self) -> None:
        self._sweeping.cancel()
        await asyncio.to_thread(remove_tree, str(self.directory))

    async def _sweep_regularly(self) -> None:
        while True:
            await asyncio.sleep(ROOT_COPY_IDLE_S)
            async with self._changing:
                await self._sweep()

    async def _sweep(self) -> None:
        self._recent.expire()
        for path in self._paths - {copy.path for copy in self._wanted.values()}:
            await asyncio.to_thread(remove_tree, path)
            self._paths.remove(path)


def _copy_root(root: str, copy: str) -> None:
    """Files that share an inode still do, since some hosts have one program under many names."""
    first: dict[int, str] = {}

    def place(source: str, target: str) -> None:
        earlier = first.setdefault(os.stat(source).st_ino, target)
        if earlier == target:
            shutil.copy2(source, target)
        else:
            os.link(earlier, target)

    shutil.copytree(root, copy, symlinks=True, copy_function=place, dirs_exist_ok=True)
