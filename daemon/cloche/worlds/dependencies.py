"""The rules for installed packages: where their links lead, and which commits they fit."""

import codecs
import os
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.text import clean
from cloche.store.nodes import Entry, Mode
from cloche.store.store import Store
from cloche.store.trees import Tree, join
from cloche.worlds import yarn
from cloche.worlds.confinement import allows
from cloche.worlds.repository import Tracked

NODE_MODULES = "node_modules"
# The dependencies are what has one of these names, beside a directory of the source.
INSTALLED_NAMES = frozenset({NODE_MODULES, yarn.FOLDER, *yarn.FILES})
# Tools write these directly in a `node_modules` as they run. They are no dependencies.
TOOL_CACHES = frozenset({".cache", ".vite", ".vite-temp", ".vitest", ".vitest-cache"})
# Where there are several, the first gives the dependencies their lockfile digest.
LOCKFILES = (
    "npm-shrinkwrap.json",
    "package-lock.json",
    "pnpm-lock.yaml",
    "yarn.lock",
    "bun.lock",
    "bun.lockb",
)


def lockfile_digest(source: Tree) -> str:
    return next((entry.digest for entry in map(source.entry, LOCKFILES) if entry), "")


def link_target_in_world(root: str, path: str, target: str) -> str:
    """A target that names a place in the checkout from outside it, made relative."""
    directory = os.path.dirname(path)
    leaves = os.path.normpath(os.path.join(directory, target)).split(os.sep)[0] == ".."
    if not leaves and not os.path.isabs(target):
        return target
    absolute = PurePath(os.path.normpath(os.path.join(root, directory, target)))
    # The installer may have reached the checkout through a link.
    for start in (*reversed(absolute.parents), absolute):
        if allows(str(start)) and (real := PurePath(os.path.realpath(start))).is_relative_to(root):
            inside = real / absolute.relative_to(start)
            return os.path.relpath(inside, os.path.join(root, directory)).replace(os.sep, "/")
    return target


def installed_for(
    store: Store, commit: Tree, checkout: Tree, installed: Tree, tracked: Tracked, rev: str
) -> Tree:
    """What is installed beside the commit's directories, if it belongs to their lockfiles."""

    def keep(directory: str) -> Entry | None:
        children = {}
        for name, entry in installed.children(directory).items():
            if name in INSTALLED_NAMES:
                children[name] = entry
            elif commit.children(join(directory, name)) and (kept := keep(join(directory, name))):
                children[name] = kept
        if not children:
            return None
        for path in differing_lockfiles(commit, checkout, directory, tracked):
            raise Refusal(
                Reason.LOCKFILE_MISMATCH,
                clean(
                    f"{path} in {rev} differs from the checkout's, so the installed dependencies "
                    f"are not that commit's. Check out {rev} (`git worktree add` keeps this "
                    "checkout as it is), install there, and run there."
                ),
            )
        return Entry(Mode.DIRECTORY, store.nodes.put(children), 0)

    top = keep("")
    return store.tree(top.digest if top else store.nodes.put({}))


def differing_lockfiles(
    wanted: Tree, checkout: Tree, directory: str, tracked: Tracked, names: Iterable[str] = LOCKFILES
) -> Iterator[str]:
    """Those in one directory of a source that are not as in the checkout that has installed."""
    for name in names:
        path = join(directory, name)
        # A project that commits no lockfile still gets one from each install.
        if not wanted.entry(path) and name not in tracked.get(directory, {}):
            continue
        if not is_same(wanted, checkout, path):
            yield path


def is_same(one: Tree, other: Tree, path: str) -> bool:
    """Whether a path leads to the same files in both trees, line ends apart."""
    ours, theirs = one.resolve(path), other.resolve(path)
    if ours is None or ours != theirs:
        return ours == theirs
    paths = [ours]
    while paths:
        left, right = one.entry(path := paths.pop()), other.entry(path)
        if left == right:
            continue
        if not (left and right) or Mode.LINK in (left.mode, right.mode):
            return False
        if left.mode is right.mode is Mode.DIRECTORY:
            paths += (join(path, name) for name in {*one.children(path), *other.children(path)})
        elif (content := content_of(one, path)) is None or content != content_of(other, path):
            return False
    return True


def content_of(
    tree: Tree, path: str, most_bytes: int = LIMITS.installer_record_bytes
) -> bytes | None:
    """A file's `plain` text. None when the path leads to no file, or to one that is too large."""
    real = tree.resolve(path)
    entry = tree.entry(real) if real else None
    is_file = entry and entry.mode is not Mode.DIRECTORY and entry.size_bytes <= most_bytes
    return plain(tree.read(real)) if real and is_file else None


def plain(text: bytes) -> bytes:
    """Git may have converted the line ends on checkout, and an editor may have added a mark."""
    return text.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
