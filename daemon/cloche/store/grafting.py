"""Putting entries into a manifest, at the cost of the directories that lead to them."""

from collections import defaultdict
from collections.abc import Mapping

from cloche.store.nodes import EMPTY, Entry, Mode, Nodes


def grafted(nodes: Nodes, manifest: str, entries: Mapping[str, Entry]) -> str:
    """The manifest with each entry at its path, in place of whatever was in its way."""
    children = dict(nodes.get(manifest))
    below = defaultdict[str, dict[str, Entry]](dict)
    for path, entry in entries.items():
        name, _, rest = path.partition("/")
        (below[name] if rest else children)[rest or name] = entry
    for name, inner in below.items():
        known = children.get(name)
        start = known.digest if known and known.mode is Mode.DIRECTORY else EMPTY
        children[name] = Entry(Mode.DIRECTORY, grafted(nodes, start, inner), 0)
    return nodes.put(children)
