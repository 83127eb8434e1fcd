"""Finds the test files of a project, by its globs or by asking its runner in a sandbox."""

import asyncio
import contextlib
import os
import posixpath
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace

from cloche.core.errors import Reason, Refusal
from cloche.core.text import clean
from cloche.plans.names import outside, quoted
from cloche.plans.projects import MARKERS, Project, Projects
from cloche.plans.suites import DIRECT, Suite, invalid
from cloche.runners.judging import output_tail
from cloche.runners.launching import launch, runner_name, typescript_probe
from cloche.runners.report import read_report
from cloche.store.trees import Mode, join
from cloche.v1 import dispatch_pb2 as pb
from cloche.worlds import globs
from cloche.worlds.checkouts import Snapshot
from cloche_sandbox.job import Boot, Outcome

Probe = Callable[[Boot, bytes], Awaitable[Outcome]]
# Test files, each with its project and the suite that runs it.
Found = dict[str, tuple[Project, Suite]]

CACHED_PROBES = 256

_TYPESCRIPT = (".ts", ".mts", ".cts")

_answers: dict[tuple[object, ...], list[str]] = {}


class Discovery:
    def __init__(self, snapshot: Snapshot, projects: Projects, root: str, probe: Probe) -> None:
        self._snapshot = snapshot
        self._tree = snapshot.source
        self._projects = projects
        self._root = root
        self._probe = probe
        self._listed: dict[tuple[Project, Suite], dict[str, None]] = {}
        # False once something that the project counts as a test was left out.
        self.complete = True

    def directory(self, project: Project, suite: Suite) -> str:
        if not suite.directory:
            return project.directory
        directory = self._tree.resolve(join(project.directory, suite.directory))
        if directory is None or not globs.is_directory(self._tree, directory):
            problem = (
                f"its test script enters {quoted(suite.directory)}, which is not in the world."
            )
            raise invalid(join(project.directory, "package.json"), problem)
        return directory

    def group(self, suite: Suite, directory: str) -> pb.Group:
        """A group without files. Refused when its runner is not installed."""
        arguments = []
        for word in suite.runner_arguments:
            pattern, files = self._as_shell_expands(suite, directory, word)
            if files and suite.runner != pb.RUNNER_MOCHA:
                arguments += [
                    clean(posixpath.relpath(f"/{file}", f"/{directory}")) for file in files
                ]
            else:
                arguments.append(pattern)
        if not self._is_installed(suite, directory):
            raise Refusal(
                Reason.RUNNER_MISSING,
                f"The tests in {quoted(directory or '.')} need {runner_name(suite.runner)}, which "
                "is in no node_modules. Install the project's dependencies, or choose another "
                "runner with `--runner`.",
            )
        return pb.Group(
            directory=directory,
            runner=suite.runner,
            node_arguments=suite.node_arguments,
            runner_arguments=arguments,
            variables=dict(suite.variables),
        )

    async def suite_of(self, project: Project, path: str) -> Suite:
        """The suite of a file that was named: the one that finds it, or else the first."""
        suites = self._projects.suites(project)
        usable = [
            suite for suite in suites if self._is_installed(suite, self.directory(project, suite))
        ]
        if len(usable) > 1:
            # Globs first, since they need no probe.
            for suite in sorted(usable, key=lambda suite: suite.runner not in DIRECT):
                with contextlib.suppress(Refusal):
                    if path in await self._files(project, suite):
                        return self._settled(project, suite, path)
        if usable or self._projects.is_chosen(project):
            return self._settled(project, (usable or suites)[0], path)
        return self._settled(project, replace(suites[0], guessed=True), path)

    async def below(self, directory: str) -> Found:
        """The tests below a directory, of its own project and of those inside it."""
        home = self._projects.owner(directory, directory)
        found: Found = {}
        if home.settings and home.settings.files:
            projects = [home]
        else:
            projects = await asyncio.to_thread(self._inside, home, directory)
        for project in projects:
            await self._add(found, project, directory)
        for project in {*self._projects.above(directory), self._projects.at(directory), *projects}:
            if project.settings and (exclude := project.settings.exclude):
                for path in [path for path in found if globs.is_below(path, project.directory)]:
                    if globs.matches(exclude, globs.relative(path, project.directory)):
                        del found[path]
        return found

    def _inside(self, home: Project, directory: str) -> list[Project]:
        owners = {home: None}
        for path in globs.files_below(self._tree, directory):
            if posixpath.basename(path) in MARKERS and not re.search(r"(^|/)\.", path):
                owners[self._projects.owner_of_file(path, directory)] = None
        return list(owners)

    async def _add(self, found: Found, project: Project, directory: str) -> None:
        self.complete &= self._projects.is_complete(project)
        if project.settings and project.settings.files:
            chosen = Suite(pb.RUNNER_NODE, project.settings.files)
            for path in await self._files(project, chosen):
                if globs.is_below(path, directory):
                    owner = self._projects.owner_of_file(path, directory)
                    found[path] = owner, await self.suite_of(owner, path)
            return
        self._projects.check_followed(project)
        for suite in self._projects.suites(project):
            # A workspace's root often installs the runner for its packages, and has no tests.
            if project.members and not project.declares_tests:
                own = await self._own(project, Suite(pb.RUNNER_NODE), directory)
                if not own:
                    continue
            paths = await self._own(project, suite, directory)
            suite = replace(suite, node_arguments=suite.node_arguments + suite.launcher_arguments)
            for path in paths:
                settled = self._settled(project, suite, path)
                if settled.guessed and settled.runner == pb.RUNNER_NODE:
                    self._check_declares_tests(project, path)
                # A file runs once, even if the script runs it in two ways.
                self.complete &= found.setdefault(path, (project, settled))[1] == settled

    async def _own(self, project: Project, suite: Suite, directory: str) -> list[str]:
        return [
            path
            for path in await self._files(project, suite)
            if globs.is_below(path, directory)
            and (
                not globs.is_below(path, project.directory)
                or self._projects.owner_of_file(path, directory) is project
            )
        ]

    def _settled(self, project: Project, suite: Suite, path: str) -> Suite:
        """Where the script does not tell a file's runner, what the file imports does."""
        if not suite.guessed:
            return suite
        source = self._tree.read(path)
        if re.search(rb"""['"]node:test['"]""", source):
            runner = pb.RUNNER_NODE
        elif re.search(rb"""['"]tape['"]""", source):
            runner = pb.RUNNER_TAPE
        elif project.installed and suite.runner == pb.RUNNER_NODE:
            runner = project.installed
        else:
            if not project.suites and not project.installed:
                self._projects.check_followed(project)
            return suite
        return (
            suite if runner == suite.runner else replace(suite, runner=runner, runner_arguments=())
        )

    def _check_declares_tests(self, project: Project, path: str) -> None:
        source = self._tree.read(path)
        if re.search(rb"assert|child_process|\brun\(", source) and not re.search(
            rb"""['"]node:test['"]\)\(|\b(test|it|describe|suite)(\.\w+)?\(""", source
        ):
            problem = (
                f"its test script runs {quoted(path)}, which declares no tests. To judge it by its "
                "exit code, pass `--runner script`. Or set `runner` and `files` in cloche.toml."
            )
            raise invalid(join(project.directory, "package.json"), problem)

    async def _files(self, project: Project, suite: Suite) -> dict[str, None]:
        if (project, suite) not in self._listed:
            directory = self.directory(project, suite)
            if suite.runner not in DIRECT:
                paths = await self._ask_runner(suite, directory)
            else:
                paths = await asyncio.to_thread(self._match, suite, directory)
                by_default = not suite.globs and not suite.node_arguments and not suite.variables
                typed = by_default and any(path.endswith(_TYPESCRIPT) for path in paths)
                if typed and not await self._strips_types():
                    paths = [path for path in paths if not path.endswith(_TYPESCRIPT)]
                    self.complete = False
            self._listed[project, suite] = dict.fromkeys(self.followed(paths))
        return self._listed[project, suite]

    def followed(self, paths: Iterable[str]) -> list[str]:
        """The files that these paths lead to."""
        files = []
        for path in paths:
            entry = self._tree.entry(path)
            target = path if entry and entry.mode is not Mode.LINK else self._tree.resolve(path)
            if target is None:
                raise outside(path)
            if (entry := self._tree.entry(target)) and entry.mode is not Mode.DIRECTORY:
                files.append(target)
        return files

    def _as_shell_expands(self, suite: Suite, directory: str, word: str) -> tuple[str, list[str]]:
        if word in suite.unquoted:
            return globs.as_shell_expands(self._tree, directory, word)
        return word, []

    def _match(self, suite: Suite, directory: str) -> list[str]:
        exclude = [*suite.exclude, *(each[1:] for each in suite.globs if each.startswith("!"))]
        wanted = [each for each in suite.globs if not each.startswith("!")]
        paths = [path for word in wanted or ["."] for path in self._named(suite, directory, word)]
        return [
            path for path in paths if not globs.matches(exclude, globs.relative(path, directory))
        ]

    def _named(self, suite: Suite, directory: str, word: str) -> Sequence[str]:
        path = self._tree.resolve(join(directory, word))
        if path is None or word.startswith("/"):
            raise outside(word)
        entry = self._tree.entry(path)
        if entry and entry.mode is not Mode.DIRECTORY:
            return [path]
        if suite.guessed or (suite.runner == pb.RUNNER_TAPE and word != "."):
            # `node test` and `tape test` resolve their argument as a module.
            for module in (f"{path}.js", join(path, "index.js")):
                if self._tree.entry(module):
                    return [module]
        if entry:
            files = list(globs.files_below(self._tree, path))
            named = [
                each for each in files if globs.has_default_name(globs.relative(each, directory))
            ]
            if named or word == ".":
                return named
            return [each for each in files if globs.is_script(globs.relative(each, path))]
        expanded = self._as_shell_expands(suite, directory, word)[1]
        if matches := expanded or globs.expand(self._tree, directory, word):
            return matches
        # A glob may match nothing, but not because its directory was left out of the world.
        base = globs.literal_part(path)
        ignored = os.path.lexists(os.path.join(self._snapshot.workspace, base))
        if self._tree.entry(base) or (globs.is_glob(word) and not ignored):
            return []
        raise Refusal(
            Reason.FILE_IGNORED if ignored else Reason.FILE_MISSING,
            f"The project's tests include {quoted(path)}, which is not in the world. If it is "
            "built, build it and add it with `--include`. Or set `files` in cloche.toml.",
        )

    def _is_installed(self, suite: Suite, directory: str) -> bool:
        if suite.runner in (pb.RUNNER_NODE, pb.RUNNER_SCRIPT):
            return True
        name = f"node_modules/{runner_name(suite.runner)}"
        places = (*self._projects.above(directory), self._projects.at(directory))
        trees = (self._snapshot.installed, self._tree)
        return any(tree.entry(join(each.directory, name)) for each in places for tree in trees)

    async def _strips_types(self) -> bool:
        boot = typescript_probe(self._root)
        if (boot,) not in _answers:
            _answers[boot,] = [(await self._probe(boot, b"")).report.decode(errors="replace")]
        return _answers[boot,] != ["false"]

    async def _ask_runner(self, suite: Suite, directory: str) -> list[str]:
        boot, message = launch(self._root, self.group(suite, directory), [])
        key = (self._tree.digest, self._snapshot.installed.digest, boot, message)
        if key not in _answers:
            outcome = await self._probe(boot, message)
            report = read_report(outcome.report, [], batched=True)
            if report.found is None or outcome.limit:
                said = [failure.message for failure in report.shared.failures]
                cause = f"It hit the {outcome.limit} limit." if outcome.limit else "\n".join(said)
                raise Refusal(
                    Reason.PROJECT_INVALID,
                    f"{runner_name(suite.runner)} could not list the tests in "
                    f"{quoted(directory or '.')}. If it needs an ignored file, add that with "
                    f"`--include`.\n{(cause or output_tail(outcome).strip())[:1500]}",
                )
            if len(_answers) >= CACHED_PROBES:
                _answers.clear()
            _answers[key] = [path.removeprefix(f"{report.world}/") for path in report.found]
        return _answers[key]
