"""The files of Yarn's Plug'n'Play, and what `yarn run` makes of them. No I/O."""

import json
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from cloche.store.nodes import Mode
from cloche.store.trees import Tree, join

HOOK, LOADER, TABLE, LOCKFILE = ".pnp.cjs", ".pnp.loader.mjs", ".pnp.data.json", "yarn.lock"
FOLDER, UNPLUGGED = ".yarn", "unplugged"
CACHE = f"{FOLDER}/cache"
# Each workspace has a directory below this one, with its `.bin` and its `_NEEDS`.
WORKSPACES, _NEEDS = f"{FOLDER}/cloche", ".needs"
FILES = frozenset({HOOK, LOADER, TABLE})
# These are no part of the source, whatever the repo's rules say.
IGNORED = (f"**/{WORKSPACES}/", f"**/{FOLDER}/{UNPLUGGED}/")

# The last two parts need no escaping, in JSON or in a string of JavaScript.
ARCHIVED = re.compile(
    r"(?P<archive>[^\0]*/(?P<name>[\w@+~.-]{1,250}\.zip))(?P<inside>/[\w@+~./-]*)"
)
# A package with peers has one such path for each set of them. The number stands for so many "..".
_VIRTUAL = re.compile(r"(?P<base>.*?)/__virtual__/(?P<key>[\w@+~.-]+)/(?P<up>\d{1,3})/(?P<rest>.*)")
_TABLE_START = re.compile(r'\{\s*"__info"')
_PROGRAM_NAME = re.compile(r"\w[\w@+.:-]{0,200}")
_HOOK_OPTIONS = re.compile(r'--require="[^"]*/\.pnp\.cjs"( --experimental-loader=\S*\.pnp\.\S*)?')
_REQUIRING = re.compile(r'(--require="|"--require=)[^"]*/\.pnp\.cjs"|--require=\S*/\.pnp\.cjs')
_NATIVE = re.compile(rb"\x7fELF|\xcf\xfa\xed\xfe|\xca\xfe\xba\xbe")
# A host's Yarn cannot run such a project, or would fetch the one that can. js/pnp.cjs names what
# stands in for it, in a variable that a task runner may drop. Vite asks two questions as it starts.
_YARN = f"""#!/bin/sh
basedir=${{0%/*}}
case $* in
'config get enableGlobalCache') echo false ;;
'config get cacheFolder') cd "ROOT" && echo "$PWD/{CACHE}" ;;
*) exec node "${{CLOCHE_YARN:-/opt/cloche/manager.cjs}}" '' yarn "$@" ;;
esac
"""


def unescaped(literal: str) -> str:
    """`.pnp.cjs` has its table as JSON in a string, whose lines each end in a backslash."""
    return re.sub(r"\\(?:\r?\n|([\\']))", r"\1", literal)


def real_location(location: str) -> str:
    if found := _VIRTUAL.fullmatch(location):
        return f"{found['base']}/{'../' * int(found['up'])}{found['rest']}"
    return location


def in_cache(location: str, archive: str) -> str:
    """What Yarn would have written for this location if the project had its own cache."""
    if found := _VIRTUAL.fullmatch(location):
        return f"./{FOLDER}/__virtual__/{found['key']}/0/cache/{archive}"
    return f"./{CACHE}/{archive}"


def is_native(program: bytes) -> bool:
    return bool(_NATIVE.match(program))


def has_table(hook: str) -> bool:
    return '"packageRegistryData"' in hook


def real_locator(locator: str) -> str:
    """A package with peers has a locator for each set of them, and one entry in the lockfile."""
    return re.sub(r"virtual:\w+#", "", locator)


def locators(table: str) -> tuple[set[str], dict[tuple[str, str], str]]:
    """Each package that is installed, as the lockfile names it. Another text has none.

    The second part has the one that each workspace's directory is given for each name.
    """
    try:
        state = _state(table)
        packages, direct = _packages(state), dict[tuple[str, str], str]()
        for root in state["dependencyTreeRoots"]:
            workspace = packages[root["name"], root["reference"]]
            place = posixpath.normpath(workspace["packageLocation"])
            direct |= {(place, n): real_locator("@".join(to)) for n, to in _given(workspace)}
        return {real_locator("@".join(each)) for each in packages if each[0]}, direct
    except (StopIteration, ValueError, LookupError, TypeError):
        return set(), {}


def _packages(state: Any) -> dict[tuple[str, ...], Any]:
    return {(name, r): each for name, all_ in state["packageRegistryData"] for r, each in all_}


def _given(package: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    for name, reference in package["packageDependencies"]:
        # A peer that nothing provides has no reference, and an alias has its real name too.
        if reference is not None:
            yield name, (name, reference) if isinstance(reference, str) else tuple(reference)


def _state(table: str) -> Any:
    return json.JSONDecoder().raw_decode(table, next(_TABLE_START.finditer(table)).start())[0]


def workspace_files(
    table: str, lockfile: str, runs_by_itself: Callable[[str], bool]
) -> list[tuple[str, Mode, str]]:
    """Each workspace's programs and needs, by path. What Yarn did not write gives none."""
    import yaml

    try:
        state = _state(table)
        # Few entries have programs, and a lockfile is long.
        parts = (each for each in lockfile.split("\n\n") if "\n  bin:\n" in each)
        entries = (e for part in parts for e in yaml.load(part, yaml.BaseLoader).values())
        programs = {entry["resolution"]: entry["bin"] for entry in entries}
        return list(_workspace_files(state, programs, runs_by_itself))
    except (StopIteration, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
        return []


def _workspace_files(
    state: Any, programs: Mapping[str, Mapping[str, str]], runs_by_itself: Callable[[str], bool]
) -> Iterator[tuple[str, Mode, str]]:
    packages = _packages(state)
    for root in state["dependencyTreeRoots"]:
        workspace = packages[root["name"], root["reference"]]
        directory = posixpath.normpath(f"{WORKSPACES}/{workspace['packageLocation']}")
        if not f"{directory}/".startswith(f"{WORKSPACES}/") or re.search(r"\0|/\.git\b", directory):
            continue
        needs = {}
        for name, locator in _given(workspace):
            location = packages[locator]["packageLocation"]
            resolution = real_locator(locator[1])
            is_member = resolution.startswith("workspace:")
            needs[name] = posixpath.normpath(real_location(location)) if is_member else ""
            for program, file in programs.get(f"{locator[0]}@{resolution}", {}).items():
                if _PROGRAM_NAME.fullmatch(program):
                    target = posixpath.normpath(location + file)
                    text = _starter(directory, target, is_native=runs_by_itself(target))
                    yield f"{directory}/.bin/{program}", Mode.EXECUTABLE, text
        yield f"{directory}/.bin/yarn", Mode.EXECUTABLE, _YARN.replace("ROOT", _root(directory))
        lines = (f"{name} {place}" for name, place in sorted(needs.items()))
        yield f"{directory}/{_NEEDS}", Mode.FILE, "\n".join(lines)


def _root(directory: str) -> str:
    """The project's root, as a program of this workspace finds it."""
    return "$basedir" + "/.." * (directory.count("/") + 2)


def _starter(directory: str, target: str, *, is_native: bool) -> str:
    """Its comment has the program's path in the project, for `yarn bin`."""
    command = f'{"" if is_native else "node "}"{_root(directory)}"/{shlex.quote(target)}'
    return f'#!/bin/sh\nbasedir=${{0%/*}}\n# {json.dumps(target)}\nexec {command} "$@"\n'


def _around(directory: str) -> Iterator[str]:
    while directory:
        yield directory
        directory = posixpath.dirname(directory)
    yield ""


def project_of(installed: Tree, directory: str) -> str | None:
    """The root of the Plug'n'Play project that a directory of the world belongs to."""
    for place in _around(directory):
        if installed.entry(join(place, WORKSPACES)):
            return place
        # A project inside it has an install of its own.
        if installed.children(join(place, "node_modules")):
            break
    return None


def needs_of(installed: Tree, directory: str) -> dict[str, str]:
    """The packages of the workspaces at and above a directory. A workspace has its own place."""
    if (project := project_of(installed, directory)) is None:
        return {}
    needs: dict[str, str] = {}
    for place in _around(directory.removeprefix(project).lstrip("/")):
        entry = installed.entry(path := join(project, f"{WORKSPACES}/{join(place, _NEEDS)}"))
        if entry and entry.mode is Mode.FILE:
            lines = os.fsdecode(installed.read(path)).split("\n")
            found = (line.partition(" ") for line in lines)
            needs = {n: to and posixpath.normpath(join(project, to)) for n, _, to in found} | needs
    return needs


def hook_in(options: str) -> str:
    """The part of NODE_OPTIONS that loads the hook, however it is quoted."""
    return found[0] if (found := _REQUIRING.search(options)) else ""


def is_only_hook(options: str) -> bool:
    """Whether NODE_OPTIONS has what `with_hook` adds, and nothing of the project's own."""
    return bool(_HOOK_OPTIONS.fullmatch(options))


def with_hook(
    source: Tree, installed: Tree, directory: str, variables: dict[str, str]
) -> dict[str, str]:
    """The variables, with what `yarn run` adds to NODE_OPTIONS in this directory."""
    project, own = project_of(installed, directory), variables.get("NODE_OPTIONS", "")
    if project is None or f"/{HOOK}" in own:
        return variables
    hook, loader = join(project, HOOK), join(project, LOADER)
    options = [f"--require={json.dumps(f'$CLOCHE_WORLD/{hook}', ensure_ascii=False)}"]
    if source.entry(loader) or installed.entry(loader):
        options.append(f"--experimental-loader=file://$CLOCHE_WORLD/{quote(loader)}")
    return variables | {"NODE_OPTIONS": " ".join((*options, own)).rstrip()}
