"""Trees written as nested dicts. Text is a file; "-> x" is a link, and "#!" starts a program."""

import os
from pathlib import Path

from hypothesis import strategies as st

from cloche.store.nodes import Entry, Mode

_LEAVES = st.sampled_from(["", "one", "two", "#!one", "-> a", "-> ../b", "-> c/a", "-> .", "-> /a"])
_NAMES = st.sampled_from(["a", "b", "c", "\udcff\n"])
_NODES = st.recursive(_LEAVES, lambda inner: st.dictionaries(_NAMES, inner), max_leaves=8)
SHAPES = st.dictionaries(_NAMES, _NODES)


def put_shape(store, shape):
    def put(node):
        if isinstance(node, dict):
            children = {name: put(child) for name, child in node.items()}
            return Entry(Mode.DIRECTORY, store.nodes.put(children), 0)
        mode = {"->": Mode.LINK, "#!": Mode.EXECUTABLE}.get(node[:2], Mode.FILE)
        data = os.fsencode(node.removeprefix("-> "))
        return Entry(mode, store.blobs.put(data, mode is Mode.EXECUTABLE), len(data))

    return store.tree(put(shape).digest)


def read_shape(path):
    path = Path(path)
    if path.is_symlink():
        return f"-> {os.readlink(path)}"
    if path.is_dir():
        return {child.name: read_shape(child) for child in path.iterdir()}
    assert bool(path.stat().st_mode & 0o100) == path.read_text().startswith("#!")
    return path.read_text()


def overlay(upper, lower):
    if not isinstance(upper, dict) or not isinstance(lower, dict):
        return upper
    return lower | {name: overlay(node, lower.get(name)) for name, node in upper.items()}


def damage(path):
    """Change one byte, and keep the size and the mtime."""
    before, data = os.stat(path), Path(path).read_bytes()
    while os.stat(path).st_ctime_ns == before.st_ctime_ns:
        Path(path).write_bytes(bytes([data[0] ^ 1]) + data[1:])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
