"""Finds npm, pnpm and Yarn for a Node: those installed with it, or else the host's."""

import json
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from cloche.store.host_trees import HostFiles
from cloche.toolchains.host_files import (
    ON_PATH,
    SYSTEM_BINS,
    add_directory,
    is_installed,
    is_within,
)
from cloche.toolchains.images import NODE

MANAGERS = ("npm", "pnpm", "yarn")
_BIN = posixpath.dirname(NODE)
_PACKAGES = f"{posixpath.dirname(_BIN)}/lib/node_modules"
_MANUALS = ("docs", "man")


def package_managers(node: str) -> HostFiles:
    """They are laid out as a global install is, and are on every part of PATH, as Node is."""
    found = HostFiles()
    for directory in ON_PATH:
        found.link(f"{directory}/node", NODE)
    for name in MANAGERS:
        for package in _candidates(found, node, name):
            if commands := _commands(package, name):
                found.watch(f"{package}/package.json")
                add_directory(found, package, f"{_PACKAGES}/{name}", _MANUALS)
                for command, script in commands.items():
                    for directory in (_BIN, *ON_PATH):
                        found.link(f"{directory}/{command}", f"{_PACKAGES}/{name}/{script}")
                break
    return found


def _candidates(found: HostFiles, node: str, name: str) -> Iterator[str]:
    """The real paths of directories that may be this package, the best first."""
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(node)))
    found.watch(f"{prefix}/lib/node_modules", *SYSTEM_BINS)
    # `npm link` leaves a link here that leads into a checkout.
    if is_within(own := os.path.realpath(f"{prefix}/lib/node_modules/{name}"), f"{prefix}/lib"):
        yield own
    for directory in SYSTEM_BINS:
        package = os.path.dirname(os.path.dirname(os.path.realpath(f"{directory}/{name}")))
        if is_installed(package):
            yield package


def _commands(package: str, name: str) -> dict[str, str]:
    """Each command's script. Corepack's stubs have none, since their package has another name."""
    try:
        manifest = json.loads(Path(package, "package.json").read_bytes())
        commands = {command: posixpath.normpath(path) for command, path in manifest["bin"].items()}
        return commands if manifest["name"] == name and name in commands else {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}
