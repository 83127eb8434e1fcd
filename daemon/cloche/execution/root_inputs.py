"""Which programs, libraries and data of its sandbox's root a run used.

A record on this host is keyed by all of the root. These tokens let a pass serve another host, whose
root differs only in what the run never touched.
"""

import io
import re
import threading
from array import array
from posixpath import basename
from typing import BinaryIO

from cachetools import LRUCache, cached

from cloche.execution.inputs import LISTED, token
from cloche.execution.root_reads import names_all_it_read, squeezed
from cloche.execution.trace import Trace
from cloche.execution.walk import Walk
from cloche.store.nodes import Mode
from cloche.store.trees import Entry, Tree
from cloche.toolchains.images import NODE, Image
from cloche.toolchains.libraries.elf_headers import parse_elf
from cloche_sandbox.job import Access, Observations

# These two kinds of question are asked of the root, as READ and LISTED are of the world.
PROGRAM, PROGRAMS_LISTED = -3, -4
# The first stands for all of the root. The second marks inputs that say what was used of it.
WHOLE_ROOT, KNOWN_ROOT = token(0, "/*"), token(0, "/")

_EXECUTED = int(Access.EXECUTED)
_NOT_OF_THE_ROOT = ("dev/", "proc/", "memfd:", "world/")
# js/command.cjs writes its wrappers here, for /bin/sh.
_WRAPPER = re.compile(r"/tmp/\.cloche/(bin|first)/[^/]+")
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
    for interpreter in _interpreters(image, world, seen):
        walk.visit(interpreter, 0)
    for named, access in seen.paths.items():
        if not named.startswith(prefix):
            # Some backends show the root beneath a path of their own.
            path = squeezed(named.removeprefix(image.root))
            top = path[1:].partition("/")[0]
            walk.visit(path if top in tops or "/.." in path else f"/{top}", access & LISTED)
    # What lies below a missing name is missing too.
    asked = {p: kinds for p, kinds in walk.asked.items() if p in walk.absent or root.entry(p)}
    listed = {token(PROGRAMS_LISTED, path) for path, kinds in asked.items() if kinds & LISTED}
    return listed | {token(PROGRAM, path) for path in asked}


def _interpreters(image: Image, world: Tree, seen: Observations) -> set[str]:
    """What the kernel opened by itself, unobserved, in order to execute the run's programs."""
    executed = {path for path, access in seen.paths.items() if access & _EXECUTED}
    if not (executed := executed - {f"/{NODE}", f"{image.root}/{NODE}"}):
        return set()
    wrappers = set(filter(_WRAPPER.fullmatch, executed))
    # A directory can be moved, so a program that the run wrote is known by its own name.
    written = {basename(path) for path in seen.changed if not _WRAPPER.fullmatch(path)}
    # Under another backend, the loader and `#!` lines lead to the host's own files.
    if image.profile.backend != "bubblewrap" or written & set(map(basename, executed)):
        raise _Untold
    prefix, found = f"{seen.world}/", set[str]()
    waiting = ["/bin/sh"] if wrappers else []
    for path in executed - wrappers:
        is_own = path.startswith(prefix)
        waiting.append(
            _of_the_world(world, path[len(prefix) :]) if is_own else _of_the_root(image, path)
        )
    while waiting:
        if (path := waiting.pop()) and path not in found:
            found.add(path)
            waiting.append(_of_the_root(image, path))
    return found


def _of_the_world(world: Tree, path: str) -> str:
    if (place := world.resolve(path)) is None:
        raise _Untold
    return _of_stored(entry.digest, world, place) if (entry := _file_at(world, place)) else ""


@cached(LRUCache(256), key=lambda digest, *_: digest, lock=threading.Lock())
def _of_stored(_digest: str, world: Tree, path: str) -> str:
    return _interpreter(io.BytesIO(world.read(path)))


def _of_the_root(image: Image, path: str) -> str:
    place = image.tree.resolve(path[1:]) if path.startswith("/") else None
    if place is None or place.startswith(_NOT_OF_THE_ROOT):
        raise _Untold
    if not _file_at(image.tree, place):
        return ""
    with open(f"{image.root}/{place}", "rb") as file:
        return _interpreter(file)


def _file_at(tree: Tree, place: str) -> Entry | None:
    """A search of PATH tries many paths that have none."""
    entry = tree.entry(place)
    return entry if entry and entry.mode is not Mode.DIRECTORY else None


def _interpreter(program: BinaryIO) -> str:
    if script := _SHEBANG.match(program.read(_HEAD_BYTES)):
        return script[1].decode(errors="surrogateescape")
    program.seek(0)
    return elf.interpreter if (elf := parse_elf(program)) else ""
