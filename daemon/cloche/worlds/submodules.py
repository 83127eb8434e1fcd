"""Finds the submodules whose files a world lacks, although its Git tree is the commit's."""

import re
from collections.abc import Iterator

from cloche.store.trees import Mode, Tree, join

_LIST = ".gitmodules"
_PATH = re.compile(r'^[ \t]*path[ \t]*=[ \t]*(?:"(.*)"|([^#;\n]*))', re.MULTILINE | re.IGNORECASE)


def absent_submodules(source: Tree) -> Iterator[str]:
    """Those that were never initialised. Blocks."""
    seen, due = set[str](), _declared(source, "")
    while due:
        entry = source.entry(path := due.pop())
        if entry and entry.mode is Mode.DIRECTORY and path not in seen:
            seen.add(path)
            due += _declared(source, path)
            if not any(source.walk(path)):
                yield path


def _declared(source: Tree, top: str) -> list[str]:
    listing = source.entry(join(top, _LIST))
    if not listing or listing.mode is Mode.DIRECTORY:
        return []
    text = source.read(join(top, _LIST)).decode(errors="replace")
    names = {quoted or bare.strip() for quoted, bare in _PATH.findall(text)}
    return [join(top, name) for name in sorted(names - {""})]
