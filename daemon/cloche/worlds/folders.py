"""A checkout as it was last seen, directory by directory, and the trees that follow from it."""

from dataclasses import dataclass, field
from enum import IntEnum
from os import fsencode

from cloche.store.nodes import EMPTY, Entry, Mode, Nodes, encode_row
from cloche.worlds import yarn
from cloche.worlds.git import (
    EXECUTABLE_MODE,
    FILE_MODE,
    GITLINK_MODE,
    LINK_MODE,
    TREE_MODE,
    object_id,
)
from cloche.worlds.repository import Repository

_GIT_MODES = {Mode.FILE: FILE_MODE, Mode.EXECUTABLE: EXECUTABLE_MODE, Mode.LINK: LINK_MODE}


class Role(IntEnum):
    """Where a file goes. For a directory: where its untracked files go, unless rules differ."""

    # It is in the manifest and in the Git tree.
    SOURCE = 0
    # It is in the manifest alone.
    INCLUDED = 1
    INSTALLED = 2
    # It is in no tree.
    IGNORED = 3


# These are for code that runs for every file, as the modes of `nodes.py` are.
SOURCE, INCLUDED, INSTALLED, _ = Role


@dataclass(slots=True)
class File:
    """A file or a link, as it was last read."""

    role: Role
    size_bytes: int
    # This is empty when it proves nothing: the file is unread, too new, or open for writing.
    stamp: bytes = b""
    entry: Entry | None = None
    git_id: bytes = b""
    watch: int | None = None


class Listing:
    """One directory of a manifest. It keeps its encoded rows, so an edit encodes one of them."""

    __slots__ = ("children", "digest", "rows")

    def __init__(self) -> None:
        self.children: dict[str, Entry] = {}
        self.rows: dict[str, bytes] = {}
        self.digest: str | None = None

    def set(self, name: str, entry: Entry | None) -> None:
        if self.children.get(name) == entry:
            return
        self.digest = None
        if entry is None:
            del self.children[name], self.rows[name]
        else:
            self.children[name], self.rows[name] = entry, encode_row(name, entry)

    def store(self, nodes: Nodes) -> Entry:
        if self.digest is None:
            self.digest = nodes.put(self.children, self.rows.values()) if self.children else EMPTY
        return Entry(Mode.DIRECTORY, self.digest, 0)


@dataclass(slots=True, eq=False)
class Folder:
    """A directory, with its part of the source, of the dependencies and of the Git tree."""

    parent: "Folder | None"
    name: str
    # These start at the checkout's root, and at the root of `repository`, such as a submodule.
    path: str
    git_path: str
    repository: Repository
    role: Role
    depth: int = 0
    # It is the root of `repository`.
    is_top: bool = False
    is_gone: bool = False
    watch: int | None = None
    files: dict[str, File] = field(default_factory=dict)
    folders: dict[str, "Folder"] = field(default_factory=dict)
    # These folders are in the source, and have no file of it anywhere below them.
    hollow: set[str] = field(default_factory=set)
    # This has what Git said of each name, as a directory or not.
    ignored: dict[tuple[str, bool], bool] = field(default_factory=dict)
    # Its `.gitignore` had this stamp before Git was asked. It is None when there is none.
    rules_stamp: bytes | None = None
    source: Listing = field(default_factory=Listing)
    installed: Listing = field(default_factory=Listing)
    # This has, for each name, the key that Git sorts by and the row.
    git_rows: dict[str, tuple[bytes, bytes]] = field(default_factory=dict)
    git_id: bytes = b""

    @property
    def tracked(self) -> dict[str, bytes]:
        return self.repository.tracked.get(self.git_path, {})

    def enter_file(self, name: str, file: File) -> None:
        self.source.set(name, file.entry if file.role in (SOURCE, INCLUDED) else None)
        self.installed.set(name, file.entry if file.role is INSTALLED else None)
        if file.role is SOURCE and file.entry:
            mode = self.repository.mode_in_tree(_GIT_MODES[file.entry.mode], self.tracked.get(name))
            self._set_git_row(name, mode, file.git_id)
        else:
            self._set_git_row(name)

    def remove(self, name: str) -> None:
        if name in self.hollow:
            self.hollow -= {name}
        self.source.set(name, None)
        self.installed.set(name, None)
        self._set_git_row(name)

    def is_in_source_with_files(self) -> bool:
        if not (parent := self.parent):
            return True
        return self.name in parent.source.children and self.name not in parent.hollow

    def git_tree(self) -> bytes:
        if not self.git_id:
            content = b"".join([row for _, row in sorted(self.git_rows.values())])
            self.git_id = object_id(self.repository.object_format, b"tree", content)
        return self.git_id

    def enter_in_parent(self, nodes: Nodes) -> None:
        if (parent := self.parent) is None:
            return
        in_index = parent.tracked.get(self.name, b"")
        is_submodule = in_index.startswith(GITLINK_MODE)
        has_files = len(self.source.children) > len(self.hollow)
        in_world = has_files or is_submodule or self.role is Role.INCLUDED
        # A directory can ignore itself, with a `.gitignore` that matches all that it holds.
        rules = self.files.get(".gitignore")
        is_ignored = self.role is not Role.SOURCE or (rules and rules.role is Role.IGNORED)
        is_installed = self.role is Role.INSTALLED or self.name == yarn.FOLDER
        is_hollow = not (in_world or is_ignored or (is_installed and self.installed.children))
        if is_hollow != (self.name in parent.hollow):
            parent.hollow ^= {self.name}
        parent.source.set(self.name, self.source.store(nodes) if in_world or is_hollow else None)
        installed = self.installed.children and (in_world or is_installed)
        parent.installed.set(self.name, self.installed.store(nodes) if installed else None)

        if self.is_top and self.git_tree().hex() == self.repository.tree:
            parent._set_git_row(self.name, GITLINK_MODE, bytes.fromhex(self.repository.commit))
        elif self.git_rows or (self.is_top and is_submodule):
            # No commit names the content of a dirty submodule, so it enters as a tree.
            parent._set_git_row(self.name, TREE_MODE, self.git_tree())
        elif is_submodule:
            parent._set_git_row(self.name, GITLINK_MODE, in_index.removeprefix(GITLINK_MODE))
        else:
            parent._set_git_row(self.name)

    def _set_git_row(self, name: str, mode: bytes = b"", git_id: bytes = b"") -> None:
        if mode:
            raw = fsencode(name)
            row = raw + b"/" if mode == TREE_MODE else raw, b"%s %s\0%s" % (mode, raw, git_id)
            if self.git_rows.get(name) != row:
                self.git_rows[name], self.git_id = row, b""
        elif self.git_rows.pop(name, None):
            self.git_id = b""
