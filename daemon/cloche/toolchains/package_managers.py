"""Finds npm, pnpm and Yarn for a Node: those installed with it, or else the host's."""

import json
import os
import posixpath
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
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

_MANAGERS = {"npm": ("npm", "npx"), "pnpm": ("pnpm", "pnpx"), "yarn": ("yarn", "yarnpkg")}
_BIN = posixpath.dirname(NODE)
_PACKAGES = f"{posixpath.dirname(_BIN)}/lib/node_modules"
# Without a line in its global settings, npm looks for its own updates. Debian's are in /etc.
_SETTINGS = (f"{posixpath.dirname(_BIN)}/etc/npmrc", "etc/npmrc")
# These are manuals, and Python code for compiling addons, which no sandbox can run.
_UNUSED = ("docs", "man", "node_modules/node-gyp/gyp")
_DEPENDENCIES = ("dependencies", "optionalDependencies")
_REQUIRED = re.compile(r"""^(?:var|let|const) .*= require\(['"]([\w@./-]+)['"]\)""", re.MULTILINE)
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")


def put_package_managers(store: Store, node: str) -> str:
    """Their manifest. Windows has none, since links to their commands would need a privilege."""
    if os.name != "posix":
        return ""
    node = os.path.realpath(node)
    return store.host_trees.put(f"{recipe(__file__)} {node}", lambda: package_managers(node))


def package_managers(node: str) -> HostFiles:
    """They are laid out as a global install is, and are on every part of PATH, as Node is."""
    found = HostFiles(texts=dict.fromkeys(_SETTINGS, b"update-notifier=false\n"))
    for directory in ON_PATH:
        found.link(f"{directory}/node", NODE)
    for name in _MANAGERS:
        for program in _candidates(found, node, name):
            if commands := _add_manager(found, program, name):
                for (command, place), directory in product(commands.items(), (_BIN, *ON_PATH)):
                    found.link(f"{directory}/{command}", place)
                break
    return found


def _candidates(found: HostFiles, node: str, name: str) -> Iterator[str]:
    """The real paths of this command, the best first."""
    beside = os.path.dirname(node)
    packages = os.path.join(os.path.dirname(beside), "lib/node_modules")
    found.watch(beside, packages, *SYSTEM_BINS)
    # `npm link` leaves a link here that leads into a checkout.
    own = os.path.realpath(f"{beside}/{name}")
    if os.path.basename(beside) == "bin" and is_within(own, packages):
        yield own
    yield from filter(is_installed, (os.path.realpath(f"{each}/{name}") for each in SYSTEM_BINS))


def _add_manager(found: HostFiles, program: str, name: str) -> dict[str, str]:
    """Returns the place of each of its commands, or nothing if it is no real install."""
    place = f"{_PACKAGES}/{name}"
    for package in map(str, Path(program).parents[:2]):
        scripts = _table(f"{package}/package.json", "bin")
        # Corepack's stubs would download the real one.
        if name in scripts and "corepack" not in scripts and os.path.isfile(program):
            _add_package(found, package, place)
            return {each: f"{place}/{scripts[each]}" for each in _MANAGERS[name] if each in scripts}
    return {}


def _table(manifest: str, key: str) -> dict[str, Any]:
    """One part of a package.json. What cannot be read is empty."""
    try:
        return dict(json.loads(Path(manifest).read_bytes())[key])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _add_package(found: HostFiles, package: str, place: str) -> None:
    found.watch(f"{package}/package.json")
    add_directory(found, package, place, _UNUSED)
    # Debian keeps what npm needs in a directory of its own, where only Debian's Node looks.
    if os.path.basename(shared := os.path.dirname(package)) == "nodejs":
        found.watch(shared)
        for name in _needed(shared, package):
            _add_shared(found, shared, name)


def _needed(shared: str, top: str) -> set[str]:
    """The packages of `shared` that `top` depends on, at any depth, as Debian's Node finds them."""
    waiting, seen, needed = [top], {top}, set()
    while waiting:
        package = Path(waiting.pop())
        nested = [f"{each}/node_modules" for each in (package, *package.parents)]
        directories = [*(each for each in nested if is_within(each, shared)), shared]
        for name in filter(_PACKAGE_NAME.fullmatch, _dependencies(package)):
            directory = next((each for each in directories if os.path.isdir(f"{each}/{name}")), "")
            if directory == shared:
                needed.add(name)
            if directory and (real := os.path.realpath(f"{directory}/{name}")) not in seen:
                seen.add(real)
                waiting.append(real)
    return needed


def _dependencies(package: Path) -> set[str]:
    """Debian's patches change what a package requires, and may leave its manifest as it was."""
    names = {name for key in _DEPENDENCIES for name in _table(f"{package}/package.json", key)}
    for script in filter(Path.is_file, package.glob("*.js")):
        names.update(_REQUIRED.findall(script.read_text("utf-8", "replace")))
    return names


def _add_shared(found: HostFiles, shared: str, name: str) -> None:
    without: tuple[str, ...] = _UNUSED
    # A package, or its whole scope, may borrow npm's `node_modules` through a link.
    for owner in {name, name.partition("/")[0]}:
        link = f"{shared}/{owner}/node_modules"
        if os.path.islink(link) and is_within(target := os.path.realpath(link), f"{shared}/npm"):
            found.link(link.replace(shared, _PACKAGES, 1), target.replace(shared, _PACKAGES, 1))
            without += ("node_modules",) if owner == name else ()
    if is_installed(package := os.path.realpath(f"{shared}/{name}")):
        add_directory(found, package, f"{_PACKAGES}/{name}", without)
