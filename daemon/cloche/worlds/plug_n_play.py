"""Completing an install by Yarn's Plug'n'Play, whose archives may lie anywhere on the host.

Each archive that the world lacks joins the dependencies in `.yarn/cache`, and Yarn's table of
packages is made to say so. An install then has the same bytes wherever it and its cache are.
"""

import hashlib
import json
import os
import posixpath
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS, MIB
from cloche.core.text import clean
from cloche.store.blobs import read_chunks
from cloche.store.cache import Cache
from cloche.store.grafting import grafted
from cloche.store.nodes import Entry, Mode
from cloche.store.stamps import stamp, trusted_stamp
from cloche.store.store import Store
from cloche.store.trees import Tree, join
from cloche.worlds import confinement, yarn
from cloche.worlds.repository import Stamps
from cloche.worlds.sizes import check_size

_ARCHIVES = "yarn-archives-1"
_LOCATION = re.compile(r'("packageLocation":\s*)("(?:[^"\\]|\\.)*")')
_CHECKSUM = re.compile(r'^  checksum: "?(?:\w+/)?([0-9a-f]{128})', re.MULTILINE)
_INPUTS = (yarn.HOOK, yarn.TABLE, yarn.LOCKFILE, yarn.CACHE)


@dataclass
class _Additions:
    """What the projects of one checkout gain, by path."""

    installed: dict[str, Entry] = field(default_factory=dict)
    # These tables are in the source, which hides what the dependencies have at the same path.
    source: dict[str, Entry] = field(default_factory=dict)
    # Yarn renames each archive into its place, so each of these notices a change in one cache.
    caches: dict[str, Stamps] = field(default_factory=dict)
    size_bytes: int = 0


class Installs:
    """Those of one checkout, for one thread at a time. An edit costs a look at each cache."""

    def __init__(self, store: Store, cache: Cache, root: str) -> None:
        self.store = store
        self._cache = cache
        self.root = root
        self._last: tuple[object, _Additions, str] | None = None

    def completed(self, places: Iterable[str], source: Tree, installed: Tree) -> tuple[Tree, Tree]:
        """The two trees, with what the projects in these directories need."""
        store = self.store
        hooks = (join(place, yarn.HOOK) for place in sorted(places))
        projects = [posixpath.dirname(h) for h in hooks if source.entry(h) or installed.entry(h)]
        if not projects:
            return source, installed
        inputs = [source.entry(join(project, name)) for project in projects for name in _INPUTS]
        key = projects, inputs, installed.digest, store.losses
        if not self._last or self._last[0] != key or not self._holds(*self._last[1:]):
            additions, world = _Additions(), source.over(installed)
            for project in projects:
                _Project(self, project, source, world, additions).complete()
            self._last = key, additions, grafted(store.nodes, installed.digest, additions.installed)
        _, additions, manifest = self._last
        if additions.source:
            source = store.tree(grafted(store.nodes, source.digest, additions.source))
        return source, store.tree(manifest)

    def _holds(self, additions: _Additions, manifest: str) -> bool:
        return (
            all(each.hold() for each in additions.caches.values())
            and all(self.store.blobs.has(entry.digest) for entry in additions.source.values())
            and self.store.nodes.find(manifest) is not None
        )

    def archive(self, path: str) -> tuple[Entry, str]:
        """Stores a file of the host, and gives Yarn's checksum of it too."""
        blobs, key = self.store.blobs, "\0".join((path, *(confinement.roots() or ())))
        with confinement.reading(path) as file:
            now_ns, status = time.time_ns(), os.fstat(file.fileno())
            before, *known = (self._cache.get(_ARCHIVES, key) or b"-").decode().split()
            if before != stamp(status).hex() or not blobs.has(known[0]):
                trusted, hasher = trusted_stamp(status, now_ns), hashlib.sha512()

                def hashed() -> Iterator[bytes]:
                    for chunk in read_chunks(file.fileno()):
                        hasher.update(chunk)
                        yield chunk

                known = [blobs.put_chunks(hashed()), hasher.hexdigest(), str(status.st_size)]
                if trusted:
                    self._cache.put(_ARCHIVES, {key: " ".join((trusted.hex(), *known)).encode()})
        return Entry(Mode.FILE, known[0], int(known[2])), known[1]


class _Project:
    """One directory with a `.pnp.cjs`."""

    def __init__(
        self, installs: Installs, directory: str, source: Tree, world: Tree, into: _Additions
    ) -> None:
        self._installs = installs
        self._directory = directory
        self._source = source
        self._world = world
        self._into = into
        self._lockfile = self._text(yarn.LOCKFILE).replace("\r\n", "\n")
        self._checksums = set(_CHECKSUM.findall(self._lockfile))

    def complete(self) -> None:
        # The hook may be left over from before the project took another package manager.
        if "\n__metadata:\n" not in f"\n{self._lockfile}":
            return
        hook = self._text(yarn.HOOK)
        name = yarn.HOOK if yarn.has_table(hook) else yarn.TABLE
        before = hook if name == yarn.HOOK else self._text(name)
        after = _LOCATION.sub(lambda found: self._relocated(found, name == yarn.HOOK), before)
        if after != before:
            path = join(self._directory, name)
            side = self._into.source if self._source.entry(path) else self._into.installed
            side[path] = self._put(Mode.EXECUTABLE if name == yarn.HOOK else Mode.FILE, after)
        table = yarn.unescaped(after) if name == yarn.HOOK else after
        for path, mode, text in yarn.workspace_files(table, self._lockfile, self._is_native):
            self._into.installed[join(self._directory, path)] = self._put(mode, text)

    def _text(self, name: str) -> str:
        entry = self._world.entry(path := join(self._directory, name))
        if not entry or entry.mode not in (Mode.FILE, Mode.EXECUTABLE):
            return ""
        if entry.size_bytes > LIMITS.pnp_file_bytes:
            message = (
                f"{path} is larger than {LIMITS.pnp_file_bytes // MIB} MiB. Split the project."
            )
            raise Refusal(Reason.WORLD_TOO_LARGE, clean(message))
        return self._world.read(path).decode(errors="surrogateescape")

    def _put(self, mode: Mode, text: str) -> Entry:
        data = text.encode(errors="surrogateescape")
        return Entry(mode, self._installs.store.blobs.put(data, mode is Mode.EXECUTABLE), len(data))

    def _is_native(self, program: str) -> bool:
        path = posixpath.normpath(join(self._directory, yarn.real_location(program)))
        entry = self._world.entry(path)
        is_file = entry is not None and entry.mode is Mode.EXECUTABLE
        return is_file and yarn.is_native(self._world.read(path))

    def _relocated(self, found: re.Match[str], is_quoted: bool) -> str:
        try:
            location = json.loads(yarn.unescaped(found[2]) if is_quoted else found[2])
        except ValueError:
            return found[0]
        if not (parts := yarn.ARCHIVED.fullmatch(yarn.real_location(location))):
            return found[0]
        path = posixpath.normpath(posixpath.join(self._directory, parts["archive"]))
        on_host = os.path.normpath(os.path.join(self._installs.root, path))
        if self._source.entry(path) or not self._take(on_host, parts["name"]):
            return found[0]
        return f'{found[1]}"{yarn.in_cache(location, parts["name"])}{parts["inside"]}"'

    def _take(self, path: str, name: str) -> bool:
        """What is not taken is missing, and Yarn then tells a test that needs it to install."""
        into, place = self._into, join(self._directory, f"{yarn.CACHE}/{name}")
        if place in into.installed:
            return True
        if (cache := os.path.dirname(path)) not in into.caches:
            into.caches[cache] = Stamps([cache])
        if not os.path.isfile(real := confinement.real(path)):
            return False
        size_bytes = into.size_bytes + os.path.getsize(real)
        check_size(len(into.installed), size_bytes, "The dependencies have", place)
        entry, checksum = self._installs.archive(real)
        # A repo cannot name a host's file: it gets only content whose digest it already has.
        if checksum in self._checksums or real == os.path.join(self._installs.root, place):
            into.installed[place], into.size_bytes = entry, size_bytes
        return place in into.installed
