"""Finds npm, pnpm and Yarn for a Node: those installed with it, or else the host's."""

import json
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from cloche.store.host_trees import HostFiles
from cloche.store.store import Store
from cloche.toolchains.host_files import (
    ON_PATH,
    SYSTEM_BINS,
    add_directory,
    is_installed,
    is_within,
    recipe,
)
from cloche.toolchains.images import NODE

_MANAGERS = ("npm", "pnpm", "yarn")
_BIN = posixpath.dirname(NODE)
_PACKAGES = f"{posixpath.dirname(_BIN)}/lib/node_modules"
_MANUALS = ("docs", "man")
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")


def put_package_managers(store: Store, node: str) -> str:
    """Their manifest. Windows has none, since links to their commands would need a privilege."""
    if os.name != "posix":
        return ""
    node = os.path.realpath(node)
    return store.host_trees.put(f"{recipe(__file__)} {node}", lambda: package_managers(node))


def package_managers(node: str) -> HostFiles:
    """They are laid out as a global install is, and are on every part of PATH, as Node is."""
    found = HostFiles()
    for directory in ON_PATH:
        found.link(f"{directory}/node", NODE)
    for name in _MANAGERS:
        for package in _candidates(found, node, name):
            if commands := _commands(package, name):
                _add_package(found, package, f"{_PACKAGES}/{name}")
                for command, script in commands.items():
                    for directory in (_BIN, *ON_PATH):
                        found.link(f"{directory}/{command}", f"{_PACKAGES}/{name}/{script}")
                break
    return found


def _candidates(found: HostFiles, node: str, name: str) -> Iterator[str]:
    """The real paths of directories that may be this package, the best first."""
    packages = os.path.join(os.path.dirname(os.path.dirname(node)), "lib/node_modules")
    found.watch(packages, *SYSTEM_BINS)
    # `npm link` leaves a link here that leads into a checkout.
    if is_within(own := os.path.realpath(f"{packages}/{name}"), packages):
        yield own
    for directory in SYSTEM_BINS:
        package = os.path.dirname(os.path.dirname(os.path.realpath(f"{directory}/{name}")))
        if is_installed(package):
            yield package


def _table(manifest: str, key: str) -> dict[str, Any]:
    """A part of a package.json, or with no key all of it. What cannot be read is empty."""
    try:
        whole = json.loads(Path(manifest).read_bytes())
        return dict(whole[key] if key else whole)
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _commands(package: str, name: str) -> dict[str, str]:
    """Each command's script. Corepack's stubs have none, since their package has another name."""
    manifest = f"{package}/package.json"
    commands = {
        command: posixpath.normpath(script)
        for command, script in _table(manifest, "bin").items()
        if re.fullmatch(r"\w[\w.-]*", command) and command != "node" and isinstance(script, str)
    }
    return commands if _table(manifest, "").get("name") == name and name in commands else {}


def _add_package(found: HostFiles, package: str, place: str) -> None:
    found.watch(f"{package}/package.json")
    add_directory(found, package, place, _MANUALS)
    # Debian keeps what npm needs in a directory of its own, where only Debian's Node looks.
    if os.path.basename(shared := os.path.dirname(package)) == "nodejs":
        found.watch(shared)
        _add_dependencies(found, shared, place)


def _add_dependencies(found: HostFiles, shared: str, top: str) -> None:
    waiting, seen = [top], {top}
    while waiting:
        place = waiting.pop()
        if not (manifest := found.files.get(f"{place}/package.json")):
            continue
        names = _table(manifest, "dependencies") | _table(manifest, "optionalDependencies")
        for name in filter(_PACKAGE_NAME.fullmatch, names):
            nested = (f"{each}/node_modules/{name}" for each in PurePosixPath(place, "_").parents)
            inside = next((each for each in nested if f"{each}/package.json" in found.files), "")
            if not inside and is_installed(source := os.path.realpath(f"{shared}/{name}")):
                add_directory(found, source, inside := f"{_PACKAGES}/{name}", _MANUALS)
            if inside not in seen:
                seen.add(inside)
                waiting.append(inside)
