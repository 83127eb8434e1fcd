"""Keeping the picture of a checkout true, at the cost of what changed in it.

A refresh looks at all that is in doubt, parents first; then copies the files that changed; and
last rebuilds the trees, children first. After an exception the picture is not to be used.
"""

import functools
import heapq
import os
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import chain
from stat import S_ISDIR, S_ISLNK, S_ISREG

from cloche.core.limits import KIB, LIMITS, MIB
from cloche.core.text import clean
from cloche.store.cache import Cache
from cloche.store.drafts import Draft
from cloche.store.nodes import LINK
from cloche.store.packs import Packer
from cloche.store.stamps import stamp, trusted_stamp
from cloche.store.store import Store
from cloche.store.trees import join
from cloche.worlds import stat_cache, yarn
from cloche.worlds.folders import INSTALLED, File, Folder, Role
from cloche.worlds.includes import is_git_name
from cloche.worlds.layout import git_directory_of, not_a_repository
from cloche.worlds.reading import Put, read_file
from cloche.worlds.repository import Repository
from cloche.worlds.roles import IGNORE_FILE, Rules, is_tool_cache
from cloche.worlds.sentry import Place, Sentry
from cloche.worlds.sizes import check_size, listed_empty
from cloche.worlds.watcher import Watcher

PACK_FROM_FILES = 5_000
# So many dependencies are written straight into their layer, which the next run will want.
DRAFT_FROM_FILES = 500
# Up to this size they are copied during the scan, which may yet find the world too large.
EARLY_FILES, EARLY_BYTES = 50_000, 256 * MIB
# Up to this much is cheaper to read again at each refresh than a search of every process is.
FEW_FILES, FEW_BYTES = 8, 256 * KIB

# This has a file's folder, its name, and whether it is a link.
_Unread = tuple[Folder, str, bool]


@dataclass(slots=True)
class _Doubt:
    """What must be looked at in one folder."""

    names: set[str] = field(default_factory=set)
    # It covers every name that the folder has or had.
    listing: bool = False
    # It also covers all below the folder, where only stamps are trusted.
    deep: bool = False


class WorkingTree:
    """The picture of one checkout, for one thread at a time."""

    def __init__(
        self, root: str, git_directory: str, store: Store, cache: Cache, watcher: Watcher[Place]
    ) -> None:
        self.top = Folder(
            None, "", "", "", Repository(git_directory, root), Role.SOURCE, is_top=True
        )
        self._root = root
        self._store = store
        self._cache = cache
        self.sentry = Sentry(root, watcher)
        self._basis: tuple[Rules, int] | None = None
        self._doubts: dict[Folder, _Doubt] = {}
        self._queue: list[tuple[str, int, Folder]] = []
        self._has_saved = stat_cache.has(cache, root)
        self._unsaved: set[Folder] = set()
        self.unsaved_files = 0
        self._left_out: dict[Folder, set[str]] = {}
        self._with_hollow: set[Folder] = set()
        self._hooked: set[str] = set()
        self._topmost_left_out: tuple[str, ...] | None = None
        # Each has one part for the source and one for the dependencies.
        self._unread: tuple[list[_Unread], list[_Unread]] = [], []
        self._files = [0, 0]
        self._bytes = [0, 0]

    @property
    def files(self) -> int:
        return sum(self._files)

    def left_out(self) -> tuple[str, ...]:
        """The ignored paths that are nearest the root."""
        if self._topmost_left_out is None:
            found = (
                (f.depth, join(f.path, n)) for f, names in self._left_out.items() for n in names
            )
            topmost = heapq.nsmallest(LIMITS.left_out_paths, found)
            self._topmost_left_out = tuple(clean(path) for _, path in topmost)
        return self._topmost_left_out

    def empty_directories(self) -> list[str]:
        """The topmost of those that are in the source and have no file."""
        self._with_hollow = {each for each in self._with_hollow if each.hollow and not each.is_gone}
        parents = (each for each in self._with_hollow if each.is_in_source_with_files())
        return listed_empty(join(each.path, name) for each in parents for name in each.hollow)

    def with_yarn_hook(self) -> set[str]:
        """The directories that have a `.pnp.cjs` of a project, or once had."""
        return self._hooked

    def save(self) -> None:
        stat_cache.save(self._cache, self._root, (f for f in self._unsaved if not f.is_gone))
        self._has_saved = True
        self._unsaved.clear()
        self.unsaved_files = 0

    def close(self) -> None:
        self.sentry.close()

    def refresh(self, rules: Rules) -> None:
        self._collect_doubts(rules)
        store, visited, draft = self._store, [], None
        with ExitStack() as drafting:
            with ExitStack() as scan:
                while self._queue:
                    folder = heapq.heappop(self._queue)[2]
                    doubt = self._doubts.pop(folder)
                    if not folder.is_gone:
                        self._visit(folder, doubt, rules, scan)
                        visited.append(folder)
                    if store.has_layers and len(self._unread[1]) >= DRAFT_FROM_FILES:
                        draft = draft or drafting.enter_context(store.draft())
                        if self._files[1] <= EARLY_FILES and self._bytes[1] <= EARLY_BYTES:
                            self._read(self._unread[1], draft.put)
            self._read_rest(draft)
            self._rebuild(visited)
            if draft:
                store.lay_out(self.top.installed.store(store.nodes).digest, draft)

    def _rebuild(self, visited: list[Folder]) -> None:
        levels: dict[int, set[Folder]] = {}
        for folder in visited:
            levels.setdefault(folder.depth, set()).add(folder)
        for depth in range(max(levels), 0, -1):
            for folder in levels[depth]:
                assert folder.parent
                folder.enter_in_parent(self._store.nodes)
                if folder.parent.hollow:
                    self._with_hollow.add(folder.parent)
                levels.setdefault(depth - 1, set()).add(folder.parent)

    def _collect_doubts(self, rules: Rules) -> None:
        basis, self._basis = self._basis, (rules, self._store.losses)
        for folder, name in self.sentry.news():
            self._doubt(folder, name).listing |= not name
        replaced = self.sentry.see_folder(self.top, os.lstat(self._root))
        is_blind = self.sentry.has_lost_news or basis != self._basis or self._was_collected()
        self._doubt(self.top, ".git").deep = replaced or is_blind

    def _was_collected(self) -> bool:
        """A collection takes a tree whole or not at all, and spares one that it sees in use."""
        tops = self.top.source.digest, self.top.installed.digest
        return not all(top and self._store.nodes.find(top) is not None for top in tops)

    def _doubt(self, folder: Folder, name: str = "") -> _Doubt:
        if (doubt := self._doubts.get(folder)) is None:
            doubt = self._doubts[folder] = _Doubt()
            # By path, parents come first too, and files turn up early for the writers.
            heapq.heappush(self._queue, (folder.path, id(folder), folder))
        if name:
            doubt.names.add(name)
        return doubt

    def _visit(self, folder: Folder, doubt: _Doubt, rules: Rules, scan: ExitStack) -> None:
        directory = join(self._root, folder.path)
        if doubt.deep or doubt.listing or ".git" in doubt.names:
            self._follow_repository(folder, doubt, directory)
        if doubt.deep or doubt.listing or IGNORE_FILE in doubt.names:
            doubt.deep |= _restamp_rules(folder, directory)
        if doubt.deep:
            folder.ignored.clear()
            folder.source.digest = folder.installed.digest = None
            folder.git_id = b""
        names = present = doubt.names
        if doubt.deep or doubt.listing:
            present = set(_list(directory))
            names = {*present, *folder.files, *folder.folders, *(key[0] for key in folder.ignored)}
        found = {}
        for name in sorted(present):
            if not is_git_name(name) and (status := _status(f"{directory}/{name}")):
                found[name] = status
        roles = rules.roles(folder, found, scan)
        if yarn.HOOK in roles and folder.role is not Role.INSTALLED:
            self._hooked.add(folder.path)
        before = self._left_out.pop(folder, set())
        ignored = {name for name in found.keys() - roles if not is_tool_cache(folder, name)}
        if left_out := (set() if names is not present else before - names) | ignored:
            self._left_out[folder] = left_out
        if left_out != before:
            self._topmost_left_out = None
        for name in names - roles.keys():
            self._drop(folder, name)
            if name not in found:
                folder.ignored.pop((name, False), None)
                folder.ignored.pop((name, True), None)
        saved = (
            stat_cache.load(self._cache, self._root, folder)
            if self._has_saved and doubt.deep and not folder.files
            else {}
        )
        for name, role in roles.items():
            if S_ISDIR(found[name].st_mode):
                self._see_folder(folder, name, role, found[name], doubt.deep)
            else:
                self._see_file(folder, name, role, found[name], saved.get(name), doubt.deep)
        check_size(self._files[0], self._bytes[0], "The source has", folder.path)
        check_size(self._files[1], self._bytes[1], "The dependencies have", folder.path)

    def _follow_repository(self, folder: Folder, doubt: _Doubt, directory: str) -> None:
        """Find which repository a folder belongs to, and if it is its top, what Git changed."""
        parent = folder.parent
        has_git = folder.role is Role.SOURCE and os.path.lexists(f"{directory}/.git")
        self.sentry.poll((folder, ".git"), has_git)
        git_directory = git_directory_of(directory) if has_git else None
        if parent:
            path = join(parent.git_path, folder.name)
            # Git sees no nested repository where it tracks files itself.
            if not git_directory or path in parent.repository.tracked:
                doubt.deep |= folder.is_top
                folder.repository, folder.git_path, folder.is_top = parent.repository, path, False
                return
        elif not git_directory:
            raise not_a_repository(f"{directory} is no longer a Git repository.")
        assert git_directory
        if not folder.is_top or folder.repository.git.directory != git_directory:
            folder.repository, folder.git_path = Repository(git_directory, directory), ""
            folder.is_top = doubt.deep = True
        news = folder.repository.refresh()
        doubt.deep |= news.rules
        for changed in () if doubt.deep else news.paths:
            step: Folder | None = folder
            for name in join(*changed).split("/"):
                if step:
                    (doubt if step is folder else self._doubt(step)).names.add(name)
                    step = step.folders.get(name)

    def _see_folder(
        self, parent: Folder, name: str, role: Role, status: os.stat_result, deep: bool
    ) -> None:
        folder = parent.folders.get(name)
        if folder is None:
            self._drop(parent, name)
            paths = join(parent.path, name), join(parent.git_path, name)
            folder = Folder(parent, name, *paths, parent.repository, role, parent.depth + 1)
            parent.folders[name], deep = folder, True
        replaced = self.sentry.see_folder(folder, status)
        self._doubt(folder).deep |= deep or replaced or folder.role is not role
        folder.role = role

    def _see_file(
        self,
        folder: Folder,
        name: str,
        role: Role,
        status: os.stat_result,
        saved: File | None,
        deep: bool,
    ) -> None:
        if name in folder.folders:
            self._drop(folder, name)
        if known := folder.files.get(name):
            self._count(known.role, -1, -known.size_bytes)
        file, is_link = known or saved, S_ISLNK(status.st_mode)
        if (
            file
            and file.role is role
            and file.stamp == stamp(status)
            and self._is_usable(folder, file, deep)
            and (is_link or self.sentry.see_unchanged((folder, name), file, status))
        ):
            folder.enter_file(name, file)
        else:
            file = File(role, 0, watch=file.watch if file else None)
            self._unread[role is INSTALLED].append((folder, name, is_link))
        file.size_bytes, folder.files[name] = status.st_size, file
        self._count(role, 1, status.st_size)

    def _is_usable(self, folder: Folder, file: File, deep: bool) -> bool:
        if not deep:
            return True
        id_bytes = 32 if folder.repository.object_format == "sha256" else 20
        if file.role is Role.SOURCE and len(file.git_id) != id_bytes:
            return False
        return bool(file.entry and self._store.blobs.has(file.entry.digest))

    def _read_rest(self, draft: Draft | None) -> None:
        source, installed = self._unread
        count, blobs = len(source) + len(installed), self._store.blobs
        sizes = (folder.files[name].size_bytes for folder, name, _ in chain(source, installed))
        self.sentry.begin_reading(thorough=count > FEW_FILES or sum(sizes) > FEW_BYTES)
        with closing(Packer(blobs)) as packer:
            sink = packer if count >= PACK_FROM_FILES else blobs

            def put(_path: str, data: bytes, executable: bool) -> str:
                return sink.put(data, executable)

            # In this order, the writers have work while the source is read.
            self._read(installed, draft.put if draft else put)
            self._read(source, put)
            packer.finish()

    def _read(self, unread: list[_Unread], put: Put) -> None:
        blobs = self._store.blobs
        for folder, name, is_link in unread:
            file, form = folder.files[name], folder.repository.object_format
            on_open = functools.partial(self.sentry.see_opened, (folder, name), file)
            read_file(blobs, self._root, join(folder.path, name), file, is_link, form, on_open, put)
        for folder, name, _ in unread:
            if entry := (file := folder.files[name]).entry:
                folder.enter_file(name, file)
                if entry.mode is LINK:
                    self.sentry.forget_file((folder, name), file)
                else:
                    self.sentry.settle((folder, name), file)
            else:
                self._drop(folder, name)
            self._unsaved.add(folder)
        self.unsaved_files += len(unread)
        unread.clear()

    def _drop(self, parent: Folder, name: str) -> None:
        parent.remove(name)
        if file := parent.files.pop(name, None):
            self._forget_file(parent, name, file)
        gone = [parent.folders.pop(name)] if name in parent.folders else []
        while gone:
            folder = gone.pop()
            folder.is_gone = True
            if self._left_out.pop(folder, None):
                self._topmost_left_out = None
            self.sentry.forget_folder(folder)
            for child, file in folder.files.items():
                self._forget_file(folder, child, file)
            gone += folder.folders.values()

    def _forget_file(self, folder: Folder, name: str, file: File) -> None:
        self._count(file.role, -1, -file.size_bytes)
        self.sentry.forget_file((folder, name), file)

    def _count(self, role: Role, files: int, size_bytes: int) -> None:
        self._files[role is INSTALLED] += files
        self._bytes[role is INSTALLED] += size_bytes


def _restamp_rules(folder: Folder, directory: str) -> bool:
    """Whether the folder's ignore rules may have changed."""
    now_ns, before = time.time_ns(), folder.rules_stamp
    status = _status(f"{directory}/{IGNORE_FILE}")
    folder.rules_stamp = trusted_stamp(status, now_ns) if status else None
    return before != (stamp(status) if status else None)


def _list(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _status(path: str) -> os.stat_result | None:
    """None for what is gone, and for pipes, sockets and devices, which no world holds."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    mode = status.st_mode
    return status if S_ISREG(mode) or S_ISDIR(mode) or S_ISLNK(mode) else None
