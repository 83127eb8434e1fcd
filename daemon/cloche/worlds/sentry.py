"""Knows which places of one checkout may have changed: by a watch where it can, else by polling."""

import os
from collections.abc import Iterator
from itertools import islice

from cloche.store.stamps import ctime_of
from cloche.worlds.file_systems import FileSystems, Kind
from cloche.worlds.folders import File, Folder
from cloche.worlds.watcher import Watcher
from cloche.worlds.writers import NO_WRITERS, Writers, WriterSearch, is_told_of

# A file by its folder and name, or with an empty name the folder itself.
Place = tuple[Folder, str]


class Sentry:
    """Every folder and regular file that it is shown is either watched or polled."""

    def __init__(self, root: str, watcher: Watcher[Place]) -> None:
        self._root = root
        self._watcher = watcher
        self._feed = watcher.subscribe(self.path_of)
        self._file_systems = FileSystems()
        # Folders that have no watch, and each `.git`.
        self._polled: set[Place] = set()
        # The ctime of each polled file, or zero if it must be read each time.
        self._ctimes: dict[Folder, dict[str, int]] = {}
        self._search = WriterSearch(thorough=True)
        # For each device and owner: whether the kernel tells of the writers of their files.
        self._is_told: dict[tuple[int, int], bool] = {}
        self.has_lost_news = False
        self.wants_watches = False

    def close(self) -> None:
        self._watcher.unsubscribe(self._feed)

    def path_of(self, place: Place) -> str:
        folder, name = place
        directory = f"{self._root}/{folder.path}" if folder.path else self._root
        return f"{directory}/{name}" if name else directory

    def news(self) -> list[Place]:
        """What may have changed, unless it `has_lost_news`. A written file loses its stamp."""
        changes = self._watcher.drain(self._feed)
        self.has_lost_news = changes is None
        if self.has_lost_news:
            self._file_systems = FileSystems()
        self._search = WriterSearch(thorough=True)
        places = [*self._polled, *self._moved_files(), *self._files_to_watch()]
        for (folder, own_name), name, written in changes or ():
            # What happens to a directory itself, its parent reports too.
            if name := own_name or name:
                places.append((folder, name))
                if written and (file := folder.files.get(name)):
                    file.stamp = b""
        return places

    def poll(self, place: Place, wanted: bool) -> None:
        (self._polled.add if wanted else self._polled.discard)(place)

    def see_folder(self, folder: Folder, status: os.stat_result) -> bool:
        """Whether it is another directory than before, or may have changed without a watch."""
        before, place = folder.watch, (folder, "")
        if self._kind(place, status) is Kind.OTHER:
            self._watcher.release(self._feed, before, place)
            folder.watch = None
        else:
            inode = status.st_ino
            folder.watch = self._watcher.watch(self._feed, place, inode, before, is_file=False)
        self.poll(place, folder.watch is None)
        return folder.watch != before

    def see_unchanged(self, place: Place, file: File, status: os.stat_result) -> bool:
        """For a regular file that has its old stamp. False if it must be read all the same."""
        if file.watch is not None and not self.has_lost_news:
            return True
        if not self._search.is_stamp_enough(status.st_ino, self._kind(place, status)):
            return False
        if file.watch is None and place[0].watch is not None and self._can_ask(place, status):
            self._watch_file(place, file, status)
            # It may have changed between the first look and the watch.
            if file.watch is not None and _ctime(self.path_of(place)) != status.st_ctime_ns:
                return False
        if file.watch is not None:
            self._watcher.suspect(self._feed, file.watch)
        self.settle(place, file)
        return True

    def begin_reading(self, *, thorough: bool) -> None:
        self._search = WriterSearch(thorough=thorough)

    def see_opened(self, place: Place, file: File, descriptor: int) -> bool:
        """For a regular file that is about to be read. Whether its stamp can prove anything.

        The watch comes after Cloche's own open, which so makes no suspect.
        """
        status = os.fstat(descriptor)
        kind = self._kind(place, status)
        if place[0].watch is not None:
            self._watch_file(place, file, status)
        writers = self._search.before_reading(descriptor, status.st_ino, kind)
        if writers is NO_WRITERS and file.watch is not None and place[0].watch is not None:
            return True
        if writers is not Writers.NONE or place[0].watch is None:
            self.forget_file(place, file)
        return writers is not Writers.SOME and (kind is not Kind.MEMORY or file.watch is not None)

    def settle(self, place: Place, file: File) -> None:
        """Polls a regular file if it has no watch. A folder that has none is polled whole."""
        folder, name = place
        if file.watch is None and folder.watch is not None:
            self._ctimes.setdefault(folder, {})[name] = ctime_of(file.stamp) if file.stamp else 0
        else:
            self._stop_polling(folder, name)

    def forget_file(self, place: Place, file: File) -> None:
        self._watcher.release(self._feed, file.watch, place)
        file.watch = None
        self._stop_polling(*place)

    def forget_folder(self, folder: Folder) -> None:
        self._watcher.release(self._feed, folder.watch, (folder, ""))
        self._polled -= {(folder, ""), (folder, ".git")}

    def give_up_watches(self, top: Folder) -> None:
        """Polls every file from now on, until the budget has room again."""
        folders = [top]
        while folders:
            folders += (folder := folders.pop()).folders.values()
            for name, file in folder.files.items():
                if file.watch is not None:
                    self.forget_file((folder, name), file)
                    if self._file_systems.has(Kind.MEMORY):
                        file.stamp = b""
                    self.settle((folder, name), file)
                    self.wants_watches = True

    def _kind(self, place: Place, status: os.stat_result) -> Kind:
        known = self._file_systems.known(status.st_dev)
        return known or self._file_systems.ask(self.path_of(place), status.st_dev)

    def _can_ask(self, place: Place, status: os.stat_result) -> bool:
        """A watch is no use without the kernel's word on writers. Times serve instead."""
        if (key := (status.st_dev, status.st_uid)) not in self._is_told:
            is_local = self._kind(place, status) is not Kind.OTHER
            self._is_told[key] = is_local and is_told_of(self.path_of(place))
        return self._is_told[key]

    def _watch_file(self, place: Place, file: File, status: os.stat_result) -> None:
        file.watch = self._watcher.watch(self._feed, place, status.st_ino, file.watch, is_file=True)
        self.wants_watches |= file.watch is None and not self._watcher.room

    def _stop_polling(self, folder: Folder, name: str) -> None:
        if (ctimes := self._ctimes.get(folder)) is not None:
            ctimes.pop(name, None)
            if not ctimes:
                del self._ctimes[folder]

    def _moved_files(self) -> Iterator[Place]:
        """Any change to an inode moves its ctime, and the folder's watch tells of a new inode."""
        for folder, ctimes in self._ctimes.items():
            try:
                directory = os.open(
                    self.path_of((folder, "")), os.O_RDONLY | getattr(os, "O_DIRECTORY", 0)
                )
            except OSError:
                yield from ((folder, name) for name in ctimes)
                continue
            try:
                moved = [name for name, ctime in ctimes.items() if _ctime(name, directory) != ctime]
            finally:
                os.close(directory)
            yield from ((folder, name) for name in moved)

    def _files_to_watch(self) -> list[Place]:
        if not (self.wants_watches and (room := self._watcher.room)):
            return []
        polled = ((folder, name) for folder, ctimes in self._ctimes.items() for name in ctimes)
        places = list(islice(polled, room))
        self.wants_watches = len(places) == room
        return places


def _ctime(path: str, directory: int | None = None) -> int | None:
    try:
        return os.lstat(path, dir_fd=directory).st_ctime_ns
    except OSError:
        return None
