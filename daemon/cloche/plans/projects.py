"""The projects of a world: what each declares, and which one a path belongs to."""

import functools
import json
import posixpath
import re
import threading
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

import cachetools

from cloche.core.limits import LIMITS
from cloche.plans.settings import Settings, invalid, parse_settings
from cloche.runners.known import RUNNERS
from cloche.runners.runner import Runner
from cloche.store.trees import Mode, Tree, join
from cloche.worlds import globs
from cloche.worlds.packages import MANIFEST, PNPM_WORKSPACE, is_member, member_globs, table

SETTINGS = "cloche.toml"
USUAL_SCRIPT = "test"
_PLACEHOLDER = 'echo "Error: no test specified" && exit 1'


@dataclass(frozen=True, eq=False)
class Project:
    """What one directory's package.json, cloche.toml and pnpm-workspace.yaml say."""

    directory: str
    settings: Settings | None = None
    # Empty when it has no package.json.
    manifest_digest: str = ""
    scripts: frozenset[str] = frozenset()
    needs: frozenset[str] = frozenset()
    # The globs of its workspace's packages.
    members: tuple[str, ...] = ()
    # The name in its `packageManager`.
    manager: str = ""
    # Why its package.json cannot be read.
    problem: str = field(default="", repr=False)

    @property
    def manifest(self) -> str:
        return join(self.directory, MANIFEST)

    @property
    def replaces_script(self) -> bool:
        return bool(self.settings and (self.settings.runner or self.settings.files))

    @property
    def installed(self) -> Runner | None:
        """The runner among its dependencies."""
        return next((each for each in RUNNERS.values() if each.package in self.needs), None)

    def has_member(self, directory: str) -> bool:
        return is_member(self.members, self.directory, directory)


@cachetools.cached(
    cachetools.LRUCache(LIMITS.cached_projects),
    key=lambda _tree, directory, files: (directory, *files.items()),
    lock=threading.Lock(),
)
def _parse(tree: Tree, directory: str, files: Mapping[str, tuple[str, str]]) -> Project:
    """`files` has the path and the digest of each one that exists."""
    data = {name: tree.read(path) for name, (path, _) in files.items()}
    manifest, problem = {}, ""
    try:
        manifest = table(json.loads(data.get(MANIFEST, b"{}")))
    except (ValueError, RecursionError) as error:
        problem = f"it is not valid JSON ({error}). Mend it."
    scripts = table(manifest.get("scripts")).items()
    try:
        members = member_globs(manifest, data.get(PNPM_WORKSPACE, b""))
    except ValueError as error:
        raise invalid(join(directory, PNPM_WORKSPACE), f"not valid YAML: {error}") from None
    return Project(
        directory,
        parse_settings(join(directory, SETTINGS), data[SETTINGS]) if SETTINGS in data else None,
        files[MANIFEST][1] if MANIFEST in files else "",
        frozenset(
            n for n, text in scripts if isinstance(text, str) and text not in ("", _PLACEHOLDER)
        ),
        frozenset(table(manifest.get("dependencies")) | table(manifest.get("devDependencies")))
        - {""},
        members,
        str(manifest.get("packageManager", "")).partition("@")[0],
        problem,
    )


def _read(tree: Tree, directory: str) -> Project:
    children = tree.children(directory)
    files = {}
    for name in (MANIFEST, SETTINGS, PNPM_WORKSPACE):
        path = tree.resolve(join(directory, name)) if name in children else None
        if path and (entry := tree.entry(path)) and entry.mode is not Mode.DIRECTORY:
            if entry.size_bytes > LIMITS.project_file_bytes:
                raise invalid(path, f"it is larger than {LIMITS.project_file_bytes:,} bytes.")
            files[name] = path, entry.digest
    return _parse(tree, directory, files) if files else Project(directory)


class Projects:
    """The projects of one world, read as they are needed."""

    def __init__(self, tree: Tree, script: str) -> None:
        self.script = script or USUAL_SCRIPT
        self._tree = tree
        self.at = functools.cache(functools.partial(_read, tree))
        self.owner = functools.cache(self._owner)

    def around(self, directory: str) -> list[Project]:
        """Those in this directory and in the ones that hold it, outermost first."""
        names = directory.split("/") if directory else []
        return [self.at("/".join(names[:depth])) for depth in range(len(names) + 1)]

    def has_script(self, project: Project) -> bool:
        return self.script in project.scripts

    def declares_tests(self, project: Project) -> bool:
        return self.has_script(project) or project.replaces_script

    def is_member(self, project: Project) -> bool:
        above = self.around(project.directory)[:-1] if project.manifest_digest else []
        return any(each.members and each.has_member(project.directory) for each in above)

    def owner_of_file(self, path: str, named: str | None = None) -> Project:
        directory = posixpath.dirname(path)
        return self.owner(directory, directory if named is None else named)

    def below(self, directory: str) -> list[Project]:
        """The project of a directory, and those inside it that it does not cover. Blocks."""
        owners = {self.owner(directory, directory): None}
        for path in globs.files_below(self._tree, directory):
            if path.endswith((MANIFEST, SETTINGS)) and not re.search(r"(^|/)\.", path):
                owners[self.owner_of_file(path, directory)] = None
        return list(owners)

    def settings_for(self, directory: str) -> list[Settings]:
        """Outermost first."""
        return [each.settings for each in self.around(directory) if each.settings]

    def script_variables(self, directory: str, asked: Container[str]) -> dict[str, str]:
        """`env` for a command. NODE_OPTIONS are for the tests, and would be loaded into npm too."""
        pairs = (pair for each in self.settings_for(directory) for pair in each.env)
        return {name: v for name, v in pairs if name != "NODE_OPTIONS" and name not in asked}

    def is_excluded(self, path: str) -> bool:
        return any(
            each.settings
            and globs.matches(each.settings.exclude, globs.relative(path, each.directory))
            for each in self.around(posixpath.dirname(path))
        )

    def _owner(self, directory: str, named: str) -> Project:
        """The project of a directory, reached from the one that the caller `named`.

        A script speaks for all that is below it. Another package there is a member that it may
        run, a fixture or an example, unless the caller named a path in it.
        """
        owner, *inner = self.around(directory)
        for each in inner:
            if self.declares_tests(owner):
                is_own = self.has_script(each) and globs.is_below(named, each.directory)
            else:
                is_own = bool(
                    self.has_script(each) or each.settings or each.installed or self.is_member(each)
                )
            if is_own or each.replaces_script:
                owner = each
        return owner
