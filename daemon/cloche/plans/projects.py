"""The projects of a world: which one a path belongs to, and the suites that each declares."""

import functools
import json
import posixpath
import re
from dataclasses import dataclass, replace
from typing import Any

from cloche.core.limits import MIB
from cloche.core.text import clean
from cloche.plans.commands import read_commands
from cloche.plans.programs import Unsupported, hides_tests, recognise, runs_tests
from cloche.plans.settings import Settings, parse_settings
from cloche.plans.suites import DIRECT, Suite, invalid
from cloche.runners.launching import runner_name
from cloche.store.trees import Mode, Tree, join
from cloche.v1 import dispatch_pb2 as pb
from cloche.worlds import globs

PROJECT_FILE_BYTES = MIB
CACHED_PROJECTS = 1_024

MARKERS = ("package.json", "cloche.toml")
_FILES = (*MARKERS, "pnpm-workspace.yaml", ".borp.yaml", ".borp.yml")
# When only the dependencies tell, the first of these wins.
_BY_DEPENDENCY = (pb.RUNNER_VITEST, pb.RUNNER_JEST, pb.RUNNER_MOCHA, pb.RUNNER_TAPE)


@dataclass(frozen=True, eq=False)
class Project:
    directory: str
    settings: Settings | None = None
    # What its test script runs.
    suites: tuple[Suite, ...] = ()
    # Why a part of that script cannot be followed.
    problem: str = ""
    installed: pb.Runner = pb.RUNNER_UNSPECIFIED
    # The globs of its workspace's packages.
    members: tuple[str, ...] = ()
    has_manifest: bool = False
    # `npm test` runs more tests than `suites`, such as through a shell script or `posttest`.
    partial: bool = False

    @property
    def declares_tests(self) -> bool:
        chosen = self.settings and (self.settings.runner or self.settings.files)
        return bool(self.suites or self.problem or chosen)

    def has_member(self, directory: str) -> bool:
        path = globs.relative(directory, self.directory)
        left_out = [each[1:] for each in self.members if each.startswith("!")]
        return globs.matches_exactly(self.members, path) and not globs.matches(left_out, path)


def _yaml_list(text: str, key: str) -> tuple[str, ...]:
    """A top-level list of strings, which is all that is needed of the two YAML files."""
    found = re.search(
        rf"^{key}:[ \t]*(?:\[([^\]]*)\]|((?:.*\n?)(?:[ \t#\r\n-].*\n?)*))", text, re.MULTILINE
    )
    if not found:
        return ()
    item = r"""(?:'([^'\n]*)'|"([^"\n]*)"|([^\s#,]\S*?)(?=,?(?:\s|$)))"""
    items = (
        re.findall(item, found[1]) if found[1] else re.findall(rf"(?m)^ *- +{item}", found[2] or "")
    )
    return tuple("".join(each) for each in items)


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _parse(directory: str, texts: dict[str, str]) -> Project:
    problem = ""
    try:
        manifest = _table(json.loads(texts.get("package.json", "{}")))
    except (ValueError, RecursionError) as error:
        manifest, problem = {}, f"it is not valid JSON ({error})"
    scripts = {
        name: clean(script).replace("\0", "")
        for name, script in _table(manifest.get("scripts")).items()
        if isinstance(script, str)
    }
    borp_files = _yaml_list(texts.get(".borp.yaml") or texts.get(".borp.yml", ""), "files")
    suites, partial = [], False
    try:
        for command in read_commands(scripts):
            partial |= hides_tests(command)
            try:
                suites.append(recognise(command, borp_files))
            except Unsupported as error:
                problem = str(error)
    except ValueError as error:
        problem = f"its test script cannot be read ({error})"
    for name in ("pretest", "posttest"):
        try:
            partial |= any(map(runs_tests, read_commands(scripts, name)))
        except ValueError:
            partial = True
    workspaces = manifest.get("workspaces")
    listed = _table(workspaces).get("packages", workspaces)
    members = [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []
    needed = _table(manifest.get("dependencies")) | _table(manifest.get("devDependencies"))
    settings = texts.get("cloche.toml")
    return Project(
        directory,
        None
        if settings is None
        else parse_settings(join(directory, "cloche.toml"), settings.encode()),
        tuple(dict.fromkeys(filter(None, suites))),
        problem,
        next(
            (each for each in _BY_DEPENDENCY if runner_name(each) in needed), pb.RUNNER_UNSPECIFIED
        ),
        (*members, *_yaml_list(texts.get("pnpm-workspace.yaml", ""), "packages")),
        "package.json" in texts,
        partial,
    )


_parsed: dict[tuple[str, ...], Project] = {}


def _read(tree: Tree, directory: str) -> Project:
    children = tree.children(directory)
    files = {}
    for name in _FILES:
        path = tree.resolve(join(directory, name)) if name in children else None
        if path and (entry := tree.entry(path)) and entry.mode is not Mode.DIRECTORY:
            if entry.size_bytes > PROJECT_FILE_BYTES:
                raise invalid(path, f"it is larger than {PROJECT_FILE_BYTES:,} bytes.")
            files[name] = path, entry.digest
    if not files:
        return Project(directory)
    key = (directory, *(name + digest for name, (_, digest) in files.items()))
    project = _parsed.get(key)
    if project is None:
        texts = {
            name: tree.read(path).decode("utf-8-sig", errors="replace")
            for name, (path, _) in files.items()
        }
        if len(_parsed) >= CACHED_PROJECTS:
            _parsed.clear()
        project = _parsed[key] = _parse(directory, texts)
    return project


class Projects:
    """The projects of one world, read as they are needed."""

    def __init__(self, tree: Tree, runner: pb.Runner) -> None:
        self._runner = runner
        self.at = functools.cache(functools.partial(_read, tree))
        self._owners: dict[tuple[str, str], Project] = {}
        self._suites: dict[Project, tuple[Suite, ...]] = {}

    def above(self, directory: str) -> list[Project]:
        """Those in the directories that hold this one, outermost first."""
        names = directory.split("/") if directory else []
        return [self.at("/".join(names[:depth])) for depth in range(len(names))]

    def is_member(self, project: Project) -> bool:
        above = self.above(project.directory) if project.has_manifest else []
        return any(each.members and each.has_member(project.directory) for each in above)

    def owner(self, directory: str, named: str) -> Project:
        """The project of a directory, reached from the one that the caller `named`.

        Below that, a package that is in no workspace is a fixture or an example, unless nothing
        around it declares tests.
        """
        if (directory, named) not in self._owners:
            owner = self.at("")
            for each in (*self.above(directory), self.at(directory))[1:]:
                if each.settings:
                    owner = each
                elif each.declares_tests or each.installed:
                    asked = globs.is_below(named, each.directory)
                    if not owner.declares_tests or (
                        each.declares_tests and (asked or self.is_member(each))
                    ):
                        owner = each
                elif not owner.declares_tests and self.is_member(each):
                    owner = each
            self._owners[directory, named] = owner
        return self._owners[directory, named]

    def owner_of_file(self, path: str, named: str | None = None) -> Project:
        directory = posixpath.dirname(path)
        return self.owner(directory, directory if named is None else named)

    def suites(self, project: Project) -> tuple[Suite, ...]:
        """How its files run: the caller decides, then cloche.toml, then package.json."""
        if project not in self._suites:
            self._suites[project] = self._configured(project)
        return self._suites[project]

    def is_chosen(self, project: Project) -> bool:
        """Whether the caller or cloche.toml names its runner."""
        return bool(self._runner or (project.settings and project.settings.runner))

    def check_followed(self, project: Project) -> None:
        if project.problem and not self.is_chosen(project):
            fix = "Choose with `--runner`, or set `runner` and `files` in cloche.toml."
            raise invalid(join(project.directory, "package.json"), f"{project.problem}. {fix}")

    def is_complete(self, project: Project) -> bool:
        """Whether `suites` leaves out nothing that the project counts as its tests."""
        if project.settings and project.settings.runner:
            return self._runner in (pb.RUNNER_UNSPECIFIED, project.settings.runner)
        return not (project.problem or project.partial) and all(
            self._runner in (suite.runner, 0) or suite.guessed for suite in project.suites
        )

    def _configured(self, project: Project) -> tuple[Suite, ...]:
        settings = project.settings or Settings()
        runner = self._runner or settings.runner
        suites = [suite for suite in project.suites if runner in (suite.runner, 0)]
        if not suites and runner in DIRECT:
            direct = [suite for suite in project.suites if suite.runner in DIRECT]
            suites = [replace(suite, runner=runner, runner_arguments=()) for suite in direct]
        fallback = Suite(
            runner or project.installed or pb.RUNNER_NODE, guessed=bool(project.problem)
        )
        suites = suites or [fallback]
        # A workspace's packages share the variables and Node arguments that are set above them.
        chain = [each.settings for each in self.above(project.directory) if each.settings]
        chain.append(settings)
        variables = tuple(pair for each in chain for pair in each.env)
        arguments = next((each.node_arguments for each in chain[::-1] if each.node_arguments), ())
        return tuple(
            replace(
                suite,
                node_arguments=arguments or suite.node_arguments,
                runner_arguments=settings.runner_arguments or suite.runner_arguments,
                variables=(*suite.variables, *variables),
                guessed=suite.guessed and not runner,
            )
            for suite in suites
        )
