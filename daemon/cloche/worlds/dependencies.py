"""The rules for installed packages: where their links lead, and which commits they fit."""

import os
from collections.abc import Iterator
from pathlib import PurePath

from cloche.core.errors import Reason, Refusal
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
        for path in _differing_lockfiles(commit, checkout, directory, tracked):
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


def _differing_lockfiles(
    commit: Tree, checkout: Tree, directory: str, tracked: Tracked
) -> Iterator[str]:
    def content(tree: Tree, path: str) -> bytes | None:
        entry = tree.entry(path)
        if entry is None or entry.mode is Mode.DIRECTORY:
            return None
        # Git may have converted the line ends on checkout.
        return tree.read(path).replace(b"\r\n", b"\n")

    for name in LOCKFILES:
        path = join(directory, name)
        # A project that commits no lockfile still gets one from each install.
        if not commit.entry(path) and name not in tracked.get(directory, {}):
            continue
        differ = commit.entry(path) != checkout.entry(path)
        if differ and content(commit, path) != content(checkout, path):
            yield path
