"""What the `package.json` files of a world ask an installer for, and where Node finds it."""

import functools
import json
import posixpath
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cachetools

from cloche.core.limits import LIMITS
from cloche.store.trees import Mode, Tree, join
from cloche.worlds import globs, yarn
from cloche.worlds.dependencies import INSTALLED_NAMES, NODE_MODULES, content_of

MANIFEST, PNPM_WORKSPACE = "package.json", "pnpm-workspace.yaml"
_NEEDED = ("dependencies", "devDependencies")
_ASKING = (
    *_NEEDED,
    *("optionalDependencies", "peerDependencies", "dependenciesMeta"),
    *("overrides", "resolutions", "pnpm", "workspaces"),
)


class Package(NamedTuple):
    """One directory's `package.json`, as an installer reads it."""

    directory: str
    name: str = ""
    # Each has a name and a range. The optional ones are not among them.
    needs: tuple[tuple[str, str], ...] = ()
    # This is equal for two that lead to the same install.
    asks: str = ""
    # These are the globs of its workspace's packages.
    members: tuple[str, ...] = ()
    # This is equal for two that have the same `bin`.
    programs: str = ""


def table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def member_globs(manifest: Mapping[str, Any], pnpm_workspace: bytes) -> tuple[str, ...]:
    """Raises ValueError when pnpm's file is not YAML."""
    workspaces = manifest.get("workspaces")
    lists = [table(workspaces).get("packages", workspaces)]
    if pnpm_workspace:
        import yaml

        try:
            lists.append(table(yaml.safe_load(pnpm_workspace)).get("packages"))
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(str(error)) from None
    return tuple(g for each in lists if isinstance(each, list) for g in each if isinstance(g, str))


def is_member(patterns: Sequence[str], workspace: str, directory: str) -> bool:
    path = globs.relative(directory, workspace)
    left_out = [each[1:] for each in patterns if each.startswith("!")]
    return globs.matches_exactly(patterns, path) and not globs.matches(left_out, path)


def json_at(tree: Tree, path: str) -> dict[str, Any]:
    """Empty when the file is absent, or is no JSON object."""
    try:
        return table(json.loads(content_of(tree, path) or b"{}"))
    except (ValueError, RecursionError):
        return {}


def _files_of_package(tree: Tree, directory: str) -> tuple[object, ...]:
    paths = (tree.resolve(join(directory, name)) for name in (MANIFEST, PNPM_WORKSPACE))
    return directory, *(path and tree.entry(path) for path in paths)


@cachetools.cached(
    cachetools.LRUCache(LIMITS.cached_projects), key=_files_of_package, lock=threading.Lock()
)
def package_at(tree: Tree, directory: str) -> Package:
    """What cannot be read asks for nothing. Planning says what is wrong with it."""
    manifest = json_at(tree, join(directory, MANIFEST))
    needs = {name: str(spec) for key in _NEEDED for name, spec in table(manifest.get(key)).items()}
    optional = table(manifest.get("optionalDependencies"))
    listed = content_of(tree, join(directory, PNPM_WORKSPACE), LIMITS.project_file_bytes)
    try:
        members = member_globs(manifest, listed or b"")
    except ValueError:
        members = ()
    return Package(
        directory,
        str(manifest.get("name", "")),
        tuple(need for need in needs.items() if need[0] not in optional),
        json.dumps([manifest.get(key) or None for key in _ASKING], sort_keys=True),
        members,
        json.dumps(manifest.get("bin"), sort_keys=True),
    )


@functools.lru_cache(LIMITS.remembered_installs)
def workspace_at(tree: Tree, project: str) -> tuple[Package, ...]:
    """A project's own package, and then its members."""
    top = package_at(tree, project)
    below = directories_with(tree, project, frozenset({MANIFEST})) if top.members else ()
    members = (each for each in below if each != project and is_member(top.members, project, each))
    return top, *(package_at(tree, each) for each in members)


@cachetools.cached(
    cachetools.LRUCache(LIMITS.searched_directories),
    key=lambda tree, directory, names: (directory, tree.entry(directory), names),
    lock=threading.Lock(),
)
def directories_with(tree: Tree, directory: str, names: frozenset[str]) -> tuple[str, ...]:
    """Those at or below one that hold one of the names, outermost first.

    It enters no install. After an edit it costs the directories that lead to that.
    """
    children = tree.children(directory)
    found = [] if names.isdisjoint(children) else [directory]
    for name, entry in children.items() if directory.count("/") < LIMITS.tree_depth else ():
        if entry.mode is Mode.DIRECTORY and name not in INSTALLED_NAMES:
            found += directories_with(tree, join(directory, name), names)
    return tuple(found)


def found_needs(world: Tree, package: Package) -> Iterator[tuple[str, str, str | None]]:
    """Each need's name and range, and where it is: "" if not in the world, None if nowhere."""
    plugged = yarn.needs_of(world, package.directory)
    for name, spec in package.needs:
        found = plugged[name] if name in plugged else _find(world, package.directory, name)
        yield name, spec, found


def _find(world: Tree, directory: str, name: str) -> str | None:
    while True:
        path = join(directory, f"{NODE_MODULES}/{name}")
        target = world.resolve(path)
        if target is not None and world.entry(target):
            return target
        # A link may lead to what is ignored, or out of the checkout, but not to a lost package.
        if world.entry(path) and NODE_MODULES not in (target or "").split("/"):
            return ""
        if not directory:
            return None
        directory = posixpath.dirname(directory)
