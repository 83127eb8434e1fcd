"""What Git knows of a checkout: HEAD, the index and ignore rules, asked again only on a change."""

import hashlib
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from cloche.store.stamps import stamp, trusted_stamp
from cloche.worlds import confinement
from cloche.worlds.git import (
    EXECUTABLE_MODE,
    FILE_MODE,
    GITLINK_MODE,
    LINK_MODE,
    Conversation,
    Git,
)
from cloche.worlds.git_formats import config_file
from cloche.worlds.layout import common_directory, read_pointer

_SYMBOLIC_REF_HOPS = 5
# The file HEAD has this where the real one is in a table.
_REFTABLE_HEAD = "refs/heads/.invalid"
_SETTINGS = (
    "core.excludesfile",
    "core.ignorecase",
    "core.filemode",
    "core.symlinks",
    "index.sparse",
)

# This has each directory's names with their modes, and for a submodule its commit after that.
Tracked = dict[str, dict[str, bytes]]


class News(NamedTuple):
    """What changed inside Git since the last refresh."""

    # What counts as ignored, or how files get their Git ids, may differ now.
    rules: bool
    # Each directory and name here entered the index, left it or changed kind in it.
    paths: list[tuple[str, str]]


def read_settings(git: Git) -> list[tuple[str, str]]:
    records = os.fsdecode(git.run("config", "--list", "-z")).split("\0")[:-1]
    return [(record.partition("\n")[0], record.partition("\n")[2]) for record in records]


class Stamps:
    """Notices that one of some files changed. Made before they are read."""

    def __init__(self, paths: Iterable[str]) -> None:
        now_ns = time.time_ns()
        self._stamps = {
            path: (status := _status(path)) and trusted_stamp(status, now_ns) for path in paths
        }

    def hold(self) -> bool:
        return all(
            ((status := _status(path)) and stamp(status)) == known
            for path, known in self._stamps.items()
        )


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path) if confinement.allows(path) else None
    except (FileNotFoundError, NotADirectoryError):
        return None


class Repository:
    """One repository's state, as of its last refresh."""

    def __init__(self, git_directory: str, work_tree: str) -> None:
        self.git = Git(git_directory, work_tree)
        self.object_format = "sha1"
        self.commit = self.tree = self.branch = ""
        # These are the settings that a world's `.git` has, and a digest of the index's entries.
        self.config = self.index = b""
        self.tracked: Tracked = {}
        self._work_tree = work_tree
        self._common = common_directory(git_directory)
        self._settings: dict[str, str] = {}
        self._stamps: dict[str, Stamps] = {}
        self._oracle: Conversation | None = None

    def refresh(self) -> News:
        own, common = self.git.directory, self._common
        rules = False
        if self._is_stale("settings"):
            rules = self._read_settings()
        if rules or self._is_stale("excludes"):
            named = self._path(self._work_tree, self._settings.get("core.excludesfile", ""))
            self._stamps["excludes"] = Stamps([f"{common}/info/exclude", *named])
            rules = True
        if self._is_stale("head"):
            self._read_head()
        if not self._is_stale("index"):
            return News(rules, [])
        self._stamps["index"] = Stamps([f"{own}/index"])
        return News(rules, self._read_index())

    def is_index_current(self) -> bool:
        return not self._is_stale("index")

    def mode_in_tree(self, on_disk: bytes, in_index: bytes | None) -> bytes:
        """The mode that `git add` gives, which keeps the index's where the disk cannot say."""
        if on_disk == LINK_MODE:
            return on_disk
        if in_index == LINK_MODE and self._is_off("core.symlinks"):
            return LINK_MODE
        if self._is_off("core.filemode"):
            return EXECUTABLE_MODE if in_index == EXECUTABLE_MODE else FILE_MODE
        return on_disk

    def ignored(self, paths: Sequence[str], global_ignore: str, scan: ExitStack) -> list[bool]:
        """Whether the rules match each path. One Git process answers until `scan` ends."""
        if self._oracle is None:
            # Git looks here by default, so the repo's own `core.excludesFile` still wins.
            home = scan.enter_context(confinement.temporary_directory())
            Path(home, "git").mkdir()
            Path(home, "git/ignore").write_bytes(global_ignore.encode(errors="surrogateescape"))
            arguments = "check-ignore", "--no-index", "--stdin", "-z", "--verbose", "--non-matching"
            self._oracle = scan.enter_context(
                self.git.talk(*arguments, env={"XDG_CONFIG_HOME": home})
            )
            scan.callback(setattr, self, "_oracle", None)
        verdicts = []
        # "./" keeps a leading colon from being read as pathspec magic.
        for _ in self._oracle.ask([b"./%s\0" % os.fsencode(path) for path in paths]):
            _source, _line, pattern, _path = (self._oracle.field(b"\0") for _ in range(4))
            verdicts.append(bool(pattern) and not pattern.startswith(b"!"))
        return verdicts

    def _is_stale(self, subject: str) -> bool:
        return subject not in self._stamps or not self._stamps[subject].hold()

    def _is_off(self, key: str) -> bool:
        return self._settings.get(key, "").lower() in ("false", "no", "off", "0")

    @staticmethod
    def _path(base: str, setting: str) -> list[str]:
        return [os.path.join(base, os.path.expanduser(setting))] if setting else []

    def _read_settings(self) -> bool:
        files = [f"{self._common}/config", f"{self.git.directory}/config.worktree"]
        self._stamps["settings"] = Stamps(files)
        settings = read_settings(self.git)
        if any(key.startswith(("include.", "includeif.")) for key, _ in settings):
            # An include can hang on other files, or on the branch, so ask each time.
            del self._stamps["settings"]
        before = self._settings, self.object_format
        self._settings = {key: value for key, value in settings if key in _SETTINGS}
        self.object_format = dict(settings).get("extensions.objectformat", "sha1")
        self.config = config_file(self.object_format, settings)
        return before != (self._settings, self.object_format)

    def _read_head(self) -> None:
        own, common = self.git.directory, self._common
        files, self.branch = [f"{own}/HEAD"], ""
        for _ in range(_SYMBOLIC_REF_HOPS):
            if not (pointer := read_pointer(files[-1])).startswith("ref: "):
                break
            self.branch = pointer.removeprefix("ref: ")
            files.append(f"{common}/{self.branch}")
        tables = {f"{own}/reftable/tables.list", f"{common}/reftable/tables.list"}
        # HEAD was read before it was stamped, but a change since then makes its stamp too recent.
        self._stamps["head"] = Stamps([*files, *tables, f"{common}/packed-refs"])
        if self.branch == _REFTABLE_HEAD:
            named = self.git.run("symbolic-ref", "--quiet", "HEAD", absent_code=1)
            self.branch = os.fsdecode(named).strip()
        with self.git.talk("cat-file", "--batch") as objects:
            next(objects.ask([b"HEAD\n"]))
            commit, kind, *_ = objects.field(b"\n").decode().split()
            self.commit = commit if kind == "commit" else ""
            self.tree = objects.field(b"\n").split()[1].decode() if self.commit else ""

    def list_index(self, *options: str) -> bytes:
        """Some forms of index make even a reading Git touch files, which this goes around."""
        arguments = ["ls-files", "--stage", "-v", "-z", *options]
        if "index.sparse" in self._settings and not self._is_off("index.sparse"):
            # Expanding a sparse index touches the packs that hold its trees.
            arguments = ["-c", "sparse.expectFilesOutsideOfPatterns=true", *arguments, "--sparse"]
        own = Path(self.git.directory)
        if not (shared := list(own.glob("sharedindex.*"))):
            return self.git.run(*arguments)
        with confinement.temporary_directory() as copy:
            for path in (own / "HEAD", own / "index", *shared):
                if os.path.isfile(confinement.checked(str(path))):
                    with confinement.reading(str(path)) as file:
                        Path(copy, path.name).write_bytes(file.read())
            Path(copy, "commondir").write_bytes(os.fsencode(self._common))
            return Git(copy, self._work_tree).run(*arguments)

    def _read_index(self) -> list[tuple[str, str]]:
        listing = self.list_index()
        if (digest := hashlib.sha256(listing).digest()) == self.index:
            return []
        modes = {mode.decode(): mode for mode in (FILE_MODE, EXECUTABLE_MODE, LINK_MODE)}
        tracked: Tracked = {"": {}}
        for record in os.fsdecode(listing).split("\0")[:-1]:
            fields, _, path = record[2:].partition("\t")
            directory, _, name = path.rpartition("/")
            if not name:  # It is a directory that a sparse index leaves out.
                continue
            parent = directory
            while parent not in tracked:
                tracked[parent] = {}
                parent = parent.rpartition("/")[0]
            mode = modes.get(fields[:6]) or GITLINK_MODE + bytes.fromhex(fields.split()[1])
            tracked[directory][name] = mode
        before, self.tracked, self.index = self.tracked, tracked, digest
        return [
            (directory, name)
            for directory in (before.keys() | tracked.keys() if before else ())
            for name, _ in before.get(directory, {}).items() ^ tracked.get(directory, {}).items()
        ]
