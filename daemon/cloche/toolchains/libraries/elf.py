"""The libraries of a Linux program, found as its loader would find them."""

import functools
import glob
import os
import posixpath
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cloche.core.limits import MIB
from cloche.toolchains.libraries.elf_headers import Elf, parse_elf
from cloche.toolchains.libraries.programs import UnusableProgram, parser

# Node does not load all of these, but native addons expect them.
_C_RUNTIME = (
    *("libanl.so.1", "libdl.so.2", "libgcc_s.so.1", "libm.so.6", "libnss_dns.so.2"),
    *("libnss_files.so.2", "libpthread.so.0", "libresolv.so.2", "librt.so.1", "libstdc++.so.6"),
    "libutil.so.1",
)
_MODULE_DIRECTORIES = ("share/nodejs", "lib/node_modules")
_MODULE = re.compile(rb"/node(?:js|_modules)/[\w@./-]{1,255}\.js(?=\0)")
_PATH_BYTES = 4096


class _Directory(NamedTuple):
    host: str
    # With None, libraries go beside the loader, which looks there without being told.
    inside: str | None


def closure(program: str, place: str, *, is_node: bool = False) -> dict[str, str]:
    """The host file for each path of a sandbox's root that has `program` at `place`."""
    program = os.path.realpath(program)
    main = _elf(program)
    files = {place: program}
    if main is None and is_node:
        raise UnusableProgram("is not an executable binary")
    if main and main.needed and not main.interpreter and (shell := _elf("/bin/sh")):
        # A plugin names no loader, since the program that opens it has the host's.
        main = main._replace(interpreter=shell.interpreter)
    if main is None or not main.interpreter:
        return files
    if not os.path.isfile(main.interpreter):
        raise UnusableProgram(f"needs the loader {main.interpreter}, which this host lacks")
    files[main.interpreter.lstrip("/")] = main.interpreter
    beside_loader = posixpath.dirname(os.path.realpath(main.interpreter))
    system = [_Directory(each, None) for each in (beside_loader, *_configured_directories())]
    loaded = {posixpath.basename(main.interpreter)}
    queue = deque([(place, main, list[_Directory]())])
    while queue:
        place, elf, inherited = queue.popleft()
        inherited = _expand(elf.rpath, files[place], place) + inherited
        search = (_expand(elf.runpath, files[place], place) or inherited) + system
        optional = _C_RUNTIME if is_node and elf is main else ()
        for name in (*elf.needed, *optional):
            if name in loaded:
                continue
            if found := _find(name, search, main.machine):
                directory, library = found
                inside = posixpath.join(directory.inside or beside_loader, name).lstrip("/")
                files[inside] = posixpath.join(directory.host, name)
                loaded.add(name)
                queue.append((inside, library, inherited))
            elif name in elf.needed:
                raise UnusableProgram(f"needs the library {name}, which this host lacks")
    return files | _built_in_modules(program, files) if is_node else files


def _expand(directories: tuple[str, ...], host: str, place: str) -> list[_Directory]:
    expanded = []
    for directory in directories:
        origin, _, rest = directory.replace("${ORIGIN}", "$ORIGIN").partition("/")
        if origin == "$ORIGIN":
            inside = posixpath.normpath(f"/{posixpath.dirname(place)}/{rest}")
            expanded.append(_Directory(f"{posixpath.dirname(host)}/{rest}", inside))
        elif directory.startswith("/"):
            expanded.append(_Directory(directory, None))
    return expanded


def _find(
    name: str, search: list[_Directory], machine: tuple[int, int]
) -> tuple[_Directory, Elf] | None:
    if "/" in name:
        raise UnusableProgram(f"names the library {name} by a path, which Cloche cannot freeze")
    for directory in search:
        path = f"{directory.host}/{name}"
        if os.path.isfile(path) and (elf := _elf(path)) and elf.machine == machine:
            return directory, elf
    return None


@functools.cache
def _configured_directories() -> tuple[str, ...]:
    return (*_read_loader_config("/etc/ld.so.conf"), "/usr/lib64", "/usr/lib")


def _read_loader_config(pattern: str) -> Iterator[str]:
    for path in sorted(glob.glob(pattern)):
        for line in Path(path).read_text().splitlines():
            match line.partition("#")[0].split():
                case ["include", included]:
                    yield from _read_loader_config(os.path.join(os.path.dirname(path), included))
                case [directory]:
                    yield directory


@parser
def _elf(path: str) -> Elf | None:
    with open(path, "rb") as file:
        return parse_elf(file)


def _built_in_modules(node: str, files: dict[str, str]) -> dict[str, str]:
    """Debian's and Fedora's Node load some of their own modules from paths that libnode names."""
    prefixes = {"/usr", os.path.dirname(os.path.dirname(node))}
    directories = tuple(f"{prefix}/{each}/" for prefix in prefixes for each in _MODULE_DIRECTORIES)
    named = (
        path
        for place, library in files.items()
        if posixpath.basename(place).startswith("libnode.")
        for path in _named_modules(library)
    )
    # A program must not have just any host file read.
    return {
        path[1:]: path
        for path in map(os.path.normpath, named)
        if all(each.startswith(directories) for each in (path, os.path.realpath(path)))
        and os.path.isfile(path)
    }


@parser
def _named_modules(library: str) -> set[str]:
    """Its C strings that are paths of JavaScript files in a directory of modules."""
    paths, data = set(), b""
    with open(library, "rb") as file:
        while chunk := file.read(MIB):
            data = data[-_PATH_BYTES:] + chunk
            for match in _MODULE.finditer(data):
                paths.add(os.fsdecode(data[data.rfind(b"\0", 0, match.start()) + 1 : match.end()]))
    return paths
