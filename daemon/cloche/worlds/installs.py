"""The digest of installed packages that does not depend on where or when they were installed.

It is the digest of their manifest, once the installers' own records have lost their times and
places. Only the directories that an installer lays out are entered, so it costs one step for each
package, and not one for each file.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from cloche.core.limits import LIMITS
from cloche.core.records import sha256
from cloche.store.nodes import EMPTY, Entry, Mode, node_digest
from cloche.store.trees import Tree, join
from cloche.worlds.dependencies import NODE_MODULES

_PROGRAMS, _PNPM_STORE = ".bin", ".pnpm"

# These characters mean nothing to a shell between double quotes.
_INERT = r'[^"$`\\\n]*'
_NODE_PATH = re.compile(rf'^(  export NODE_PATH=")({_INERT}?)((?::\$NODE_PATH)?")$', re.MULTILINE)
_OWN_PROGRAM = re.compile(rf'"\$basedir/\.\./\.\./((?!{_INERT}\.\./){_INERT})"')
# This is what pnpm writes to start a package's own program, without its paths and its indentation.
_OWN_SHIM_LINES = {
    "",
    "#!/bin/sh",
    r"""basedir=$(dirname "$(echo "$0" | sed -e 's,\\,/,g')")""",
    "case `uname` in",
    '*CYGWIN*) basedir=`cygpath -w "$basedir"`;;',
    "*CYGWIN*|*MINGW*|*MSYS*)",
    "if command -v cygpath > /dev/null 2>&1; then",
    'basedir=`cygpath -w "$basedir"`',
    'if [ -z "$NODE_PATH" ]; then',
    'if [ -x "$basedir/node" ]; then',
    'exec "$basedir/node" PROGRAM "$@"',
    'exec node PROGRAM "$@"',
    'PROGRAM "$@"',
    'exec PROGRAM "$@"',
    "exit $?",
    *("else", "fi", ";;", "esac"),
}


def _without(*keys: str) -> Callable[[Any], object]:
    def steady(record: Any) -> object:
        # The order of these lists is the order in which packages happened to arrive.
        kept = ((key, value) for key, value in record.items() if key not in keys)
        return {key: sorted(value) if isinstance(value, list) else value for key, value in kept}

    return steady


def _npm_packages(record: Any) -> object:
    """What npm acts on. The rest differs between its releases, and between `install` and `ci`."""
    return {
        path: [each.get("version"), each.get("bin"), each.get("link") and each.get("resolved")]
        for path, each in record["packages"].items()
        if not each.get("ideallyInert")
    }


# Patches and hooks are named there by absolute paths. `.pnpm/lock.yaml` has their hashes.
_PNPM_STATE = _without("lastValidatedTimestamp", "projects", "pnpmfiles", "settings")
# Each is directly in a `node_modules`, and gives the part of it that counts.
_RECORDS = {
    ".package-lock.json": _npm_packages,
    ".modules.yaml": _without(
        *("prunedAt", "storeDir", "registries", "packageManager", "ignoredBuilds", "pendingBuilds")
    ),
    ".pnpm-workspace-state.json": _PNPM_STATE,
    ".pnpm-workspace-state-v1.json": _PNPM_STATE,
    ".yarn-integrity": _without("systemParams", "linkedModules", "flags", "artifacts"),
}


def install_digest(installed: Tree) -> str:
    """Blocks."""
    return _Install(installed).above("")


def steady_entry(tree: Tree, path: str, entry: Entry) -> Entry:
    """The entry as it counts in that digest. Only an installer's record or shim differs. Blocks."""
    *_, above, parent, name = f"//{path}".split("/")
    if parent == NODE_MODULES and name in _RECORDS:
        return _rewritten(tree, path, entry, _steady_record)
    is_program = (above, parent) == (NODE_MODULES, _PROGRAMS)
    return _rewritten(tree, path, entry, _steady_shim) if is_program else entry


class _Install:
    """Each method gives the digest of one kind of directory."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def above(self, path: str) -> str:
        """A directory of the source. A `node_modules` that held only caches counts for nothing."""
        children = {}
        for name, entry in self._tree.children(path).items():
            if entry.mode is Mode.DIRECTORY:
                kind = self._modules if name == NODE_MODULES else self.above
                entry = entry._replace(digest=kind(join(path, name)))
            children[name] = entry
        return _digest_of_filled(children, lambda _: True)

    def _modules(self, path: str) -> str:
        """A `node_modules`, a scope in one, or pnpm's store."""
        children = {}
        for name, entry in self._tree.children(path).items():
            inner = join(path, name)
            if entry.mode is Mode.DIRECTORY:
                if name == _PROGRAMS:
                    kind = self._programs
                elif name in (_PNPM_STORE, NODE_MODULES) or name.startswith("@"):
                    kind = self._modules
                else:
                    kind = self._package
                entry = entry._replace(digest=kind(inner))
            elif name in _RECORDS and path.rpartition("/")[2] == NODE_MODULES:
                entry = _rewritten(self._tree, inner, entry, _steady_record)
            children[name] = entry
        # An empty directory with a package's name stays, since `import` stops looking there.
        containers = _PROGRAMS, _PNPM_STORE, NODE_MODULES
        return _digest_of_filled(children, lambda name: name[0] == "@" or name in containers)

    def _package(self, path: str) -> str:
        children = self._tree.children(path)
        nested = children.get(NODE_MODULES)
        if not nested or nested.mode is not Mode.DIRECTORY:
            entry = self._tree.entry(path)
            assert entry
            return entry.digest
        nested = nested._replace(digest=self._modules(join(path, NODE_MODULES)))
        return _digest_of_filled({**children, NODE_MODULES: nested}, NODE_MODULES.__eq__)

    def _programs(self, path: str) -> str:
        return node_digest(
            {
                name: _rewritten(self._tree, join(path, name), entry, _steady_shim)
                for name, entry in self._tree.children(path).items()
                if not self._is_own_shim(path, name, entry)
            }
        )

    def _is_own_shim(self, path: str, name: str, entry: Entry) -> bool:
        """pnpm gives a package a shim of its own program, but not always from a frozen lockfile."""
        if f"/{_PNPM_STORE}/" not in path or not _is_small_file(entry):
            return False
        text = _NODE_PATH.sub("", self._tree.read(join(path, name)).decode(errors="replace"))
        lines = _OWN_PROGRAM.sub("PROGRAM", text).split("\n")
        if not {re.sub(" +", " ", line).strip(" ") for line in lines} <= _OWN_SHIM_LINES:
            return False
        manifest = join(path.rsplit("/", 2)[0], "package.json")
        if not _is_small_file(self._tree.entry(manifest)):
            return False
        try:
            package = json.loads(self._tree.read(manifest))
            programs = package["bin"]
            if isinstance(programs, str):
                programs = {package["name"].rpartition("/")[2]: programs}
            return set(_OWN_PROGRAM.findall(text)) == {programs[name].removeprefix("./")}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return False


def _rewritten(tree: Tree, path: str, entry: Entry, steady: Callable[[str, str], str]) -> Entry:
    if not _is_small_file(entry):
        return entry
    text = tree.read(path).decode(errors="surrogateescape")
    data = steady(path.rpartition("/")[2], text).encode(errors="surrogateescape")
    return Entry(entry.mode, sha256(data), len(data))


def _is_small_file(entry: Entry | None) -> bool:
    is_file = entry is not None and entry.mode in (Mode.FILE, Mode.EXECUTABLE)
    return is_file and entry is not None and entry.size_bytes <= LIMITS.installer_record_bytes


def _digest_of_filled(children: dict[str, Entry], is_container: Callable[[str], bool]) -> str:
    empty = Entry(Mode.DIRECTORY, EMPTY, 0)
    return node_digest({n: e for n, e in children.items() if e != empty or not is_container(n)})


def _steady_record(name: str, text: str) -> str:
    """One that cannot be read counts byte for byte."""
    try:
        record = _yaml(text) if name.endswith(".yaml") and text[:1] != "{" else json.loads(text)
        return "record " + json.dumps(_RECORDS[name](record), sort_keys=True)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return "text " + text


def _yaml(text: str) -> object:
    import yaml

    # An alias can make a few lines into a value of any size, and pnpm writes none.
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise ValueError("it has an alias")
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None


def _steady_shim(_name: str, text: str) -> str:
    """pnpm's shims set NODE_PATH to directories of the checkout, and to those above it."""

    def from_root(line: re.Match[str]) -> str:
        places = line[2].split(":")
        root, found, _ = places[-1].partition(f"/{NODE_MODULES}/{_PNPM_STORE}/")
        if not found:
            return line[0]
        inside = [
            f"${{ROOT}}{place.removeprefix(root)}" if place.startswith(f"{root}/") else place
            for place in places
            if not _is_above(place, root)
        ]
        return f"{line[1]}{':'.join(inside)}{line[3]}"

    # A shim that already has the mark must not pass for one that was given it.
    return text + "${ROOT}" if "${ROOT}" in text else _NODE_PATH.sub(from_root, text)


def _is_above(place: str, root: str) -> bool:
    parent, _, name = place.rpartition("/")
    return name == NODE_MODULES and root.startswith(f"{parent}/")
