"""The libraries of a macOS program: those that it finds by paths relative to itself."""

import os
import posixpath
import struct
from collections import deque
from typing import NamedTuple

from macholib import mach_o
from macholib.MachO import MachO

from cloche.toolchains.libraries.programs import UnusableProgram, parser

# They are on the sealed system volume, and a sandbox uses them where they are.
_SYSTEM = ("/bin/", "/usr/bin/", "/usr/lib/", "/System/Library/")
_NEEDS = (mach_o.LC_LOAD_DYLIB, mach_o.LC_REEXPORT_DYLIB, mach_o.LC_LOAD_UPWARD_DYLIB)


class _Image(NamedTuple):
    needed: tuple[str, ...]
    weak: tuple[str, ...]
    rpaths: tuple[str, ...]


class _Path(NamedTuple):
    host: str
    inside: str


def closure(program: str, place: str, *, is_node: bool = False) -> dict[str, str]:
    """The host file for each path of a sandbox's root that has `program` at `place`."""
    main = _Path(os.path.realpath(program), place)
    if _image(main.host) is None and is_node:
        raise UnusableProgram("is not an executable binary")
    if main.host.startswith(_SYSTEM) and not is_node:
        return {}
    files = {place: main.host}
    queue = deque([(main, list[_Path]())])
    while queue:
        loader, inherited = queue.popleft()
        image = _image(loader.host) or _Image((), (), ())
        rpaths = [path for each in image.rpaths for path in _expand(each, main, loader, [])]
        rpaths += inherited
        for name in (*image.needed, *image.weak):
            candidates = _expand(name, main, loader, rpaths)
            found = next((each for each in candidates if os.path.isfile(each.host)), None)
            if found and not found.inside.startswith("../"):
                if found.inside not in files:
                    files[found.inside] = os.path.realpath(found.host)
                    queue.append((_Path(files[found.inside], found.inside), rpaths))
            elif name in image.needed and not name.startswith(_SYSTEM):
                raise UnusableProgram(
                    f"needs the library {name}, which is not at a path relative to it."
                    " Homebrew's builds cannot be frozen; those of nodejs.org and conda-forge can"
                )
    return files


def _expand(name: str, main: _Path, loader: _Path, rpaths: list[_Path]) -> list[_Path]:
    """Nothing for an absolute path, which would lead out of the frozen copy."""
    origin, _, rest = name.partition("/")
    origins = {
        "@executable_path": [_Path(*map(posixpath.dirname, main))],
        "@loader_path": [_Path(*map(posixpath.dirname, loader))],
        "@rpath": rpaths,
    }
    return [
        _Path(*(posixpath.normpath(posixpath.join(each, rest)) for each in base))
        for base in origins.get(origin, ())
    ]


@parser
def _image(path: str) -> _Image | None:
    """A universal binary needs what any of its architectures does."""
    try:
        headers = MachO(path, allow_unknown_load_commands=True).headers
    except (ValueError, struct.error):
        return None

    def texts(*kinds: int) -> tuple[str, ...]:
        commands = (command for header in headers for command in header.commands)
        found = (data.partition(b"\0")[0] for load, _, data in commands if load.cmd in kinds)
        return tuple(dict.fromkeys(map(os.fsdecode, found)))

    return _Image(texts(*_NEEDS), texts(mach_o.LC_LOAD_WEAK_DYLIB), texts(mach_o.LC_RPATH))
