"""The ignored paths that a caller asks to have in the world."""

import os
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from cloche.core.errors import Reason, Refusal
from cloche.core.text import clean
from cloche.store.nodes import Entry, Mode
from cloche.store.store import Store
from cloche.store.trees import Tree
from cloche.worlds import confinement


def is_git_name(name: str) -> bool:
    # Some file systems ignore letter case.
    return name.lower() == ".git"


@dataclass(frozen=True)
class Includes:
    """The included paths of one request, once they are checked."""

    # These are as the caller gave them, tidied, for the record.
    asked: tuple[str, ...] = ()
    # These have no link among their parents, and come with the links on the way. "" is the root.
    paths: frozenset[str] = frozenset()
    parents: frozenset[str] = frozenset()


def check_includes(root: str, wanted: Sequence[str]) -> Includes:
    asked = sorted({posixpath.normpath(path) if path else path for path in wanted})
    paths = {each for path in asked for each in _literal_paths(root, path)}
    parents = {parent.as_posix() for path in paths for parent in PurePath(path).parents[:-1]}
    return Includes(tuple(map(clean, asked)), frozenset(paths), frozenset(parents))


def _literal_paths(root: str, path: str) -> Iterable[str]:
    def refuse(problem: str) -> Refusal:
        return Refusal(Reason.INCLUDE_INVALID, clean(f"Cannot include {path!r}: {problem}."))

    if not path or "\0" in path or os.path.isabs(path) or ".." in PurePath(path).parts:
        raise refuse("give a path inside the checkout, relative to its root")
    literal = real = PurePath(root)
    for name in PurePath(path).parts:
        literal = real / name
        real = PurePath(confinement.real(str(literal)))
        if not real.is_relative_to(root):
            raise refuse("it is reached through a link that leaves the checkout")
        if any(map(is_git_name, (name, *real.relative_to(root).parts))):
            raise refuse("`.git` is never part of a world")
        if not os.path.lexists(literal):
            raise refuse("it does not exist. Build it first, or stop including it")
        if literal != real:
            yield literal.relative_to(root).as_posix()
    # A link that the path ends in is not followed: the repo, not the caller, chose its target.
    yield "/".join(literal.relative_to(root).parts)


def add_included(store: Store, commit: Tree, checkout: Tree, includes: Includes) -> Tree:
    """The commit with the checkout's included paths. Where both have a file, the commit wins."""

    def merge(own: Entry | None, extra: Entry) -> Entry:
        if own is None or not own.mode is extra.mode is Mode.DIRECTORY or own == extra:
            return own or extra
        children = dict(store.nodes.get(own.digest))
        for name, entry in store.nodes.get(extra.digest).items():
            children[name] = merge(children.get(name), entry)
        return Entry(Mode.DIRECTORY, store.nodes.put(children), 0)

    top = Entry(Mode.DIRECTORY, commit.digest, 0)
    for path in sorted(includes.paths):
        if extra := checkout.entry(path):
            for name in reversed(PurePath(path).parts):
                extra = Entry(Mode.DIRECTORY, store.nodes.put({name: extra}), 0)
            top = merge(top, extra)
    return store.tree(top.digest)
