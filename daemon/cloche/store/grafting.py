"""Putting entries into a manifest, at the cost of the directories that lead to them."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from cloche.store.blobs import Blobs
from cloche.store.nodes import EMPTY, Children, Entry, Mode, Nodes, node_digest
from cloche.store.trees import Tree


def grafted(nodes: Nodes, manifest: str, entries: Mapping[str, Entry]) -> str:
    """The manifest with each entry at its path, in place of whatever was in its way."""
    return _grafted(nodes, manifest, entries, nodes.put)


def unstored_tree(nodes: Nodes, blobs: Blobs, entries: Mapping[str, Entry]) -> Tree:
    """It has only these entries, and its directories are in memory alone."""
    made: dict[str, Children] = {}

    def put(children: Children) -> str:
        made[digest := node_digest(children)] = children
        return digest

    return Tree(_grafted(nodes, EMPTY, entries, put), nodes, blobs, made)


def _grafted(
    nodes: Nodes, manifest: str, entries: Mapping[str, Entry], put: Callable[[Children], str]
) -> str:
    children = dict(nodes.get(manifest))
    below = defaultdict[str, dict[str, Entry]](dict)
    for path, entry in entries.items():
        name, _, rest = path.partition("/")
        (below[name] if rest else children)[rest or name] = entry
    for name, inner in below.items():
        known = children.get(name)
        start = known.digest if known and known.mode is Mode.DIRECTORY else EMPTY
        children[name] = Entry(Mode.DIRECTORY, _grafted(nodes, start, inner, put), 0)
    return put(children)
