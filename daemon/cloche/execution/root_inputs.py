"""Which programs, libraries and data of its sandbox's root a run used.

A record on this host is keyed by all of the root. These tokens let a pass serve another host, whose
root differs only in what the run never touched.
"""

import io
import re
import threading
from array import array
from collections.abc import Iterator
from typing import BinaryIO

from cachetools import LRUCache, cached

from cloche.execution.inputs import LISTED, token
from cloche.execution.root_reads import names_all_it_read
from cloche.execution.trace import Trace
from cloche.execution.walk import Walk
from cloche.store.nodes import Mode
from cloche.store.trees import Tree
from cloche.toolchains.images import NODE, Image
from cloche.toolchains.libraries.elf_headers import parse_elf
from cloche_sandbox.job import Access, Observations

# These two kinds of question are asked of the root, as READ and LISTED are of the world.
PROGRAM, PROGRAMS_LISTED = -3, -4
# The first stands for all of the root. The second marks inputs that say what was used of it.
WHOLE_ROOT, KNOWN_ROOT = token(0, "/*"), token(0, "/")

_EXECUTED, _WRITTEN = int(Access.EXECUTED), int(Access.REPLACED | Access.MOVED)
# A run can make a program of its own in these.
_WRITABLE = ("/tmp/", "/home/", "/dev/", "/proc/")
# js/command.cjs writes its wrappers here, for /bin/sh.
_WRAPPER = re.compile(r"/tmp/\.cloche/(bin|first)/[^/]+")
_SEARCHED = re.compile(r"(.*/)?node_modules/\.bin/[^/]+")
_SHEBANG = re.compile(rb"#![ \t]*(\S+)")
# The kernel reads this much of a script.
_HEAD_BYTES = 256


class _Untold(Exception):
    """The paths that the run named do not say all that it used."""


def with_root_inputs(traced: Trace, image: Image, world: Tree, seen: Observations) -> Trace:
    """The files of a batch share them. Blocks."""
    try:
        if not names_all_it_read(world, seen, traced):
            raise _Untold
        tokens = _tokens(image, world, seen)
    except _Untold:
        tokens = {WHOLE_ROOT}
    return traced.adding(array("I", tokens | {KNOWN_ROOT}).tobytes())


def _tokens(image: Image, world: Tree, seen: Observations) -> set[int]:
    root, prefix = image.tree, f"{seen.world}/"
    walk, tops = Walk(root, ""), root.children("")
    for named, access in seen.paths.items():
        # Some backends show the root beneath a path of their own.
        if access & _EXECUTED and named.removeprefix(image.root) != f"/{NODE}":
            for interpreter in _interpreters(image, world, prefix, named, access):
                walk.visit(interpreter, 0)
        if not named.startswith(prefix):
            path = named.removeprefix(image.root)
            top = path[1:].partition("/")[0]
            walk.visit(path if top in tops or "/../" in path else f"/{top}", access & LISTED)
    # What lies below a missing name is missing too.
    asked = {p: kinds for p, kinds in walk.asked.items() if p in walk.absent or root.entry(p)}
    listed = {token(PROGRAMS_LISTED, path) for path, kinds in asked.items() if kinds & LISTED}
    return listed | {token(PROGRAM, path) for path in asked}


def _interpreters(image: Image, world: Tree, prefix: str, path: str, access: int) -> Iterator[str]:
    """What the kernel opens by itself, unobserved, in order to execute this path."""
    if image.profile.backend != "bubblewrap":
        # There the loader and `#!` lines lead to the host's own files.
        raise _Untold
    if _WRAPPER.fullmatch(path):
        yield (path := "/bin/sh")
    elif access & _WRITTEN:
        raise _Untold
    elif path.startswith(prefix):
        if not (path := _of_the_world(world, path.removeprefix(prefix))):
            return
        yield path
    met = set()
    while (path := _of_the_root(image, path)) and path not in met:
        met.add(path)
        yield path


def _of_the_world(world: Tree, path: str) -> str:
    place = world.resolve(path)
    if place and (entry := world.entry(place)):
        return "" if entry.mode is Mode.DIRECTORY else _of_stored(entry.digest, world, place)
    # A search of PATH tries these, and finds nothing.
    if _SEARCHED.fullmatch(path):
        return ""
    raise _Untold


@cached(LRUCache(256), key=lambda digest, *_: digest, lock=threading.Lock())
def _of_stored(_digest: str, world: Tree, path: str) -> str:
    return _interpreter(io.BytesIO(world.read(path)))


def _of_the_root(image: Image, path: str) -> str:
    root = image.tree
    if not path.startswith("/") or (place := root.resolve(path[1:])) is None:
        raise _Untold
    if entry := root.entry(place):
        if entry.mode is Mode.DIRECTORY:
            return ""
        with open(f"{image.root}/{place}", "rb") as file:
            return _interpreter(file)
    if f"/{place}".startswith((*_WRITABLE, "/world/")):
        raise _Untold
    return ""


def _interpreter(program: BinaryIO) -> str:
    if script := _SHEBANG.match(program.read(_HEAD_BYTES)):
        return script[1].decode(errors="surrogateescape")
    program.seek(0)
    return elf.interpreter if (elf := parse_elf(program)) else ""
