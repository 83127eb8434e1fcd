"""Reading a manifest: looking up, walking, following links, comparing and merging."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import sha256

from cloche.core.limits import LIMITS
from cloche.store.blobs import Blobs
from cloche.store.errors import Missing
from cloche.store.nodes import DIRECTORY, EMPTY, Children, Entry, Mode, Nodes

__all__ = ["Entry", "Mode", "Tree", "join"]

Difference = tuple[str, Entry | None, Entry | None]


def join(directory: str, name: str) -> str:
    return f"{directory}/{name}" if directory else name


def _is_directory(entry: Entry | None) -> bool:
    return entry is not None and entry.mode is DIRECTORY


@dataclass(frozen=True)
class Tree:
    """An immutable manifest. Equal digests mean equal trees."""

    digest: str
    _nodes: Nodes = field(compare=False, repr=False)
    _blobs: Blobs = field(compare=False, repr=False)
    # Directories that `over` made, which are not in the store.
    _merged: Mapping[str, Children] = field(default_factory=dict, compare=False, repr=False)

    def entry(self, path: str) -> Entry | None:
        """What is at exactly this path. Follows no link."""
        if not path:
            return Entry(Mode.DIRECTORY, self.digest, 0)
        directory, _, name = path.rpartition("/")
        return self.children(directory).get(name)

    def children(self, path: str) -> Children:
        children = self._node(self.digest)
        for name in path.split("/") if path else ():
            children = self._below(children.get(name))
        return children

    def walk(self, path: str = "") -> Iterator[tuple[str, Entry]]:
        """The files and links below `path`."""
        return (item for item in self.entries(path) if item[1].mode is not Mode.DIRECTORY)

    def entries(self, path: str = "") -> Iterator[tuple[str, Entry]]:
        """Everything below `path`, parents first."""
        stack = [(path, iter(self.children(path).items()))]
        while stack:
            directory, rest = stack[-1]
            for name, entry in rest:
                yield join(directory, name), entry
                if entry.mode is DIRECTORY:
                    stack.append((join(directory, name), iter(self._below(entry).items())))
                    break
            else:
                stack.pop()

    def read(self, path: str) -> bytes:
        """A file's content or a link's target, checked against its digest."""
        entry = self.entry(path)
        if entry is None or entry.mode is Mode.DIRECTORY:
            raise Missing(self.digest, path)
        return self._blobs.read(entry.digest, path)

    def resolve(self, path: str) -> str | None:
        """Follow links and ".." as the kernel does. None when the path leaves the tree or loops."""
        if path.startswith("/"):
            return None
        rest = path.split("/")[::-1]
        names: list[str] = []
        levels = [self._node(self.digest)]
        hops = 0
        while rest:
            name = rest.pop()
            if name == "..":
                if not names:
                    return None
                del names[-1], levels[-1]
            elif name not in ("", "."):
                entry = levels[-1].get(name)
                if entry is None or entry.mode is not Mode.LINK:
                    names.append(name)
                    levels.append(self._below(entry))
                    continue
                hops += 1
                target = os.fsdecode(self._blobs.read(entry.digest, "/".join((*names, name))))
                if hops > LIMITS.link_hops or target.startswith("/"):
                    return None
                rest += target.split("/")[::-1]
        return "/".join(names)

    def diff(self, other: "Tree") -> Iterator[Difference]:
        """(path, mine, other's), parents first. A directory on both sides is not itself yielded."""
        stack = [("", self.entry(""), other.entry(""))] if self != other else []
        while stack:
            directory, mine, theirs = stack.pop()
            left, right = self._below(mine), other._below(theirs)
            names = [name for name, entry in left.items() if right.get(name) != entry]
            prefix = join(directory, "")
            for name in sorted((*names, *(right.keys() - left.keys()))):
                old, new = left.get(name), right.get(name)
                difference = prefix + name, old, new
                directories = _is_directory(old) + _is_directory(new)
                if directories < 2:
                    yield difference
                if directories:
                    stack.append(difference)

    def over(self, lower: "Tree") -> "Tree":
        """Both trees as an overlay shows them. It costs the directories that are in both."""
        if lower.digest == EMPTY:
            return self
        merged = {**self._merged, **lower._merged}

        def merge(upper_digest: str, lower_digest: str) -> str:
            above, below = self._node(upper_digest), lower._node(lower_digest)
            children = {**below, **above}
            for name in above.keys() & below.keys():
                if _is_directory(above[name]) and _is_directory(below[name]):
                    digest = merge(above[name].digest, below[name].digest)
                    children[name] = Entry(Mode.DIRECTORY, digest, 0)
            digest = sha256(f"{upper_digest} over {lower_digest}".encode()).hexdigest()
            merged[digest] = {name: children[name] for name in sorted(children)}
            return digest

        return Tree(merge(self.digest, lower.digest), self._nodes, self._blobs, merged)

    def beside(self, name: str, inner: "Tree") -> "Tree":
        """With a stored tree as one more directory of the root, unless that is empty."""
        if inner.digest == EMPTY:
            return self
        digest = sha256(f"{self.digest} with {inner.digest} as {name}".encode()).hexdigest()
        children = {**self._node(self.digest), name: Entry(Mode.DIRECTORY, inner.digest, 0)}
        return Tree(digest, self._nodes, self._blobs, {**self._merged, digest: children})

    def _node(self, digest: str) -> Children:
        return self._merged[digest] if digest in self._merged else self._nodes.get(digest)

    def _below(self, entry: Entry | None) -> Children:
        return self._node(entry.digest) if entry and entry.mode is Mode.DIRECTORY else {}
