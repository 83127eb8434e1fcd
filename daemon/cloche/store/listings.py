"""Stores the files that came out of a sandbox."""

import os

from cloche.store.blobs import read_chunks
from cloche.store.nodes import Entry, Mode
from cloche.store.store import Store
from cloche_sandbox.job import KeptFile, Listing


def put_kept(store: Store, kept: KeptFile) -> Entry:
    if kept.kind == "link":
        target = os.fsencode(kept.source)
        return Entry(Mode.LINK, store.blobs.put(target), len(target))
    mode = Mode.EXECUTABLE if kept.kind == "executable" else Mode.FILE
    with open(kept.source, "rb") as file:
        digest = store.blobs.put_chunks(read_chunks(file.fileno()), mode is Mode.EXECUTABLE)
    return Entry(mode, digest, os.path.getsize(kept.source))


def put_listing(store: Store, listing: Listing) -> str:
    """The manifest of a listing in which nothing is as it was given."""
    children = {}
    for name, found in listing.items():
        if isinstance(found, KeptFile):
            children[name] = put_kept(store, found)
        elif found is not None:
            children[name] = Entry(Mode.DIRECTORY, put_listing(store, found), 0)
    return store.nodes.put(children)
