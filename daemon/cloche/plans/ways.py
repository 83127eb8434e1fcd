"""How files run: what a runner makes of a recorded call, and which files that call has."""

import asyncio
import json
import re
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import cachetools

from cloche.core.errors import Reason, Refusal
from cloche.core.groups import Trees, world_trees
from cloche.core.limits import LIMITS
from cloche.core.records import sha256
from cloche.execution.inputs import UNSEEN
from cloche.execution.trace import Trace
from cloche.plans.names import outside, quoted
from cloche.plans.needs import Needs
from cloche.plans.pacing import aside
from cloche.plans.projects import Project, Projects
from cloche.plans.recording import RecordedCall
from cloche.plans.sandboxes import Sandboxes, Task
from cloche.reuse.flights import Made
from cloche.reuse.keys import dispatch_key
from cloche.runners.asking import before_the_rest
from cloche.runners.known import DEFAULT, RUNNERS
from cloche.runners.launching import launch
from cloche.runners.listing import Listing, read_listing
from cloche.runners.runner import THRESHOLDS, Call, Reading, Runner, Sharing
from cloche.store.nodes import EMPTY
from cloche.store.trees import Mode, Tree, join
from cloche.v1 import dispatch_pb2 as pb
from cloche.worlds import globs, yarn
from cloche_sandbox.job import Outcome

_BY_NAME = {runner.name: runner for runner in RUNNERS.values()}
_readings = cachetools.LRUCache[str, tuple[Tree, Reading]](LIMITS.cached_projects)
_readings_lock = threading.Lock()


@dataclass(frozen=True)
class Way:
    """One way to run files. Those that run the same way are a group."""

    kind: pb.Runner
    directory: str
    trees: Trees
    node_arguments: tuple[str, ...] = ()
    runner_arguments: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    # It runs only some of the tests in its files.
    filtered: bool = False
    coverage_tool: tuple[str, ...] = ()
    # Its files are all those of this call, whose thresholds are held against them.
    thresholds_of: str = ""
    service_data: str = ""

    @property
    def runner(self) -> Runner:
        return RUNNERS[self.kind]

    def by(self, runner: Runner) -> "Way":
        return (
            self if runner is self.runner else replace(self, kind=runner.kind, runner_arguments=())
        )


class Ways:
    """The ways of one request."""

    def __init__(self, sandboxes: Sandboxes, projects: Projects, needs: Needs) -> None:
        self._needs = needs
        self._sandboxes = sandboxes
        self.projects = projects
        self._store = sandboxes.store
        self._listings: dict[Way, asyncio.Future[Listing]] = {}
        self._independent: set[Way] = set()
        major, minor = re.findall(r"\d+", sandboxes.dispatch.node_version)[:2]
        self.node_version = int(major), int(minor)

    def close(self) -> None:
        for listing in self._listings.values():
            listing.cancel()

    async def of_call(self, call: RecordedCall) -> tuple[Way, Reading]:
        start = call.start
        if start.runner not in _BY_NAME or self.source(call.trees).resolve(start.directory) is None:
            message = f"`{start.text}` starts a runner outside the checkout. Keep it inside."
            raise Refusal(Reason.PROJECT_INVALID, message)
        runner = _BY_NAME[start.runner]
        reading = self._remembered(call) or await asyncio.to_thread(self._read, runner, call)
        variables = tuple(sorted({**start.variables, **reading.variables}.items()))
        arguments = reading.node_arguments, reading.runner_arguments
        way = Way(runner.kind, start.directory, call.trees, *arguments, variables, reading.filtered)
        if start.coverage_tool and reading.coverage_tool:
            reading = replace(reading, whole=reading.whole or "two tools measure its coverage")
        tool = start.coverage_tool or reading.coverage_tool
        way = replace(way, coverage_tool=tool, service_data=call.service_data)
        reading = replace(reading, has_thresholds=start.has_thresholds or reading.has_thresholds)
        return self._configured(way), reading

    def with_thresholds(self, way: Way, call: str) -> Way:
        holding = replace(way, thresholds_of=call)
        if way in self._independent:
            self._independent.add(holding)
        return holding

    def usual(self, project: Project, runner: Runner | None) -> Way:
        """For a project whose script does not say."""
        kind = (runner or project.installed or DEFAULT).kind
        return self._configured(Way(kind, project.directory, world_trees(self._sandboxes.dispatch)))

    def by_import(self, way: Way, project: Project, path: str) -> Way:
        """Where nothing else tells a file's runner, what the file loads does."""
        source = self.source(way.trees).read(path)
        for runner in reversed(RUNNERS.values()):
            if runner.library and re.search(rf"""['"]{runner.library}['"]""".encode(), source):
                return way.by(runner)
        return way.by(project.installed) if project.installed and way.runner is DEFAULT else way

    async def files(self, way: Way, reading: Reading) -> Listing:
        if (words := self._sandboxes.dispatch.options.runner_arguments) and not reading.whole:
            reading = replace(reading, whole=self.read_words(way.runner, words).whole)
        last_reason = THRESHOLDS if reading.has_thresholds else ""
        if reading.files is not None:
            return Listing(reading.files, reading.whole or last_reason)
        if way not in self._listings:
            self._listings[way] = asyncio.ensure_future(self._ask_runner(way))
        files, whole, problem, is_independent = await self._listings[way]
        if is_independent:
            self._independent.add(way)
        files, lost = await aside(len(files), lambda: _in_source(self.source(way.trees), files))
        return Listing(files, reading.whole or lost or whole or last_reason, problem)

    def read_words(self, runner: Runner, words: Sequence[str]) -> Reading:
        """What a runner makes of arguments that the caller adds to its calls."""
        program, needed = next(iter(runner.programs.items()), ("", ""))
        arguments, tree = (*filter(None, [needed]), *words), self._store.tree(EMPTY)
        return runner.read(Call(program, (), arguments, "", {}, tree, self.node_version))

    def is_installed(self, way: Way) -> bool:
        name = f"node_modules/{way.runner.package}"
        trees = [self._store.tree(each) for each in way.trees]
        places = (each.directory for each in self.projects.around(way.directory))
        return (
            not way.runner.package
            or any(tree.entry(join(place, name)) for place in places for tree in trees)
            or way.runner.package in yarn.needs_of(trees[1], way.directory)
        )

    def is_started_by(self, way: Way, package: str) -> bool:
        """Whether a call's own package is the copy of its runner that a split run would load."""
        own, others = way.runner.package, way.runner.launchers
        return not (own and package) or (package in (own, *others) and self.is_installed(way))

    def group(self, way: Way) -> pb.Group:
        """A group without files. Refused when its runner is not installed."""
        if not self.is_installed(way):
            raise Refusal(
                Reason.RUNNER_MISSING,
                f"The tests in {quoted(way.directory or '.')} need {way.runner.name}, which is in "
                "no node_modules. Install the project's dependencies, or choose another runner "
                "with `--runner`.",
            )
        is_layered = way.trees != world_trees(self._sandboxes.dispatch)
        source, installed, git = way.trees
        trees = self._store.tree(source), self._store.tree(installed)
        return pb.Group(
            directory=way.directory,
            runner=way.kind,
            node_arguments=way.node_arguments,
            runner_arguments=way.runner_arguments,
            variables=yarn.with_hook(*trees, way.directory, dict(way.variables)),
            layer=pb.Layer(source=source, dependencies=installed, git=git) if is_layered else None,
            coverage_tool=way.coverage_tool,
            has_thresholds=bool(way.thresholds_of),
            service_data=way.service_data,
            isolate=way.runner.sharing is Sharing.REALM and self._isolates(way),
        )

    def _isolates(self, way: Way) -> bool:
        said = (each.isolate for each in self.projects.settings_for(way.directory)[::-1])
        return next((each for each in said if each is not None), way in self._independent)

    def source(self, trees: Trees) -> Tree:
        return self._store.tree(trees[0])

    def _configured(self, way: Way) -> Way:
        """A workspace's packages share the variables and Node arguments that are set above them."""
        chain = self.projects.settings_for(way.directory)
        if not chain:
            return way
        own = self.projects.owner(way.directory, way.directory).settings
        asked = self._sandboxes.env.values
        variables = self._needs.variables(way.directory) | dict(way.variables)
        variables |= {name: v for each in chain for name, v in each.env if name not in asked}
        node = next((each.node_arguments for each in chain[::-1] if each.node_arguments), ())
        words = own.runner_arguments if own else ()
        way = replace(
            way,
            node_arguments=node or way.node_arguments,
            runner_arguments=words or way.runner_arguments,
            variables=tuple(sorted(variables.items())),
        )
        return replace(way, filtered=way.filtered or self._read_as_set(way, EMPTY).filtered)

    def usual_files(self, way: Way) -> Reading:
        """The files with the usual names, for a runner that finds none by itself. Blocks."""
        reading = self._read_as_set(replace(way, runner_arguments=()), way.trees[0])
        return replace(reading, files=tuple(followed(self.source(way.trees), reading.files or ())))

    def _read_as_set(self, way: Way, manifest: str) -> Reading:
        program = next(iter(way.runner.programs), "")
        words = way.node_arguments, way.runner_arguments
        tree, variables = self._store.tree(manifest), dict(way.variables)
        return way.runner.read(
            Call(program, *words, way.directory, variables, tree, self.node_version)
        )

    def _remembered(self, call: RecordedCall) -> Reading | None:
        """Finding a call's files walks the world, which an edit to a module need not repeat."""
        with _readings_lock:
            known = _readings.get(self._reading_key(call))
        if not known:
            return None
        for count, (path, old, new) in enumerate(known[0].diff(self.source(call.trees))):
            is_edit = old and new and old.mode is new.mode is Mode.FILE and globs.is_script(path)
            if not is_edit or count == LIMITS.view_changes:
                return None
        return known[1]

    def _read(self, runner: Runner, call: RecordedCall) -> Reading:
        start, tree = call.start, self.source(call.trees)
        words = start.node_arguments, start.arguments
        reading = runner.read(
            Call(start.program, *words, start.directory, start.variables, tree, self.node_version)
        )
        if reading.files:
            files, lost = _in_source(tree, reading.files)
            reading = replace(reading, files=files, whole=reading.whole or lost)
        with _readings_lock:
            _readings[self._reading_key(call)] = tree, reading
        return reading

    def _reading_key(self, call: RecordedCall) -> str:
        return repr((id(self._store), self._store.evictions, self.node_version, call.start))

    async def _ask_runner(self, way: Way) -> Listing:
        sandboxes, group = self._sandboxes, self.group(way)
        group.ClearField("layer")
        group.ClearField("service_data")
        added = sandboxes.dispatch.options.runner_arguments
        group.runner_arguments[:] = before_the_rest(group.runner_arguments, added)
        digest = sha256(group.SerializeToString(deterministic=True))
        key = f"listing:{dispatch_key(sandboxes.dispatch)}:{digest}"
        if imported := await sandboxes.imported(key, way.trees):
            return _listing_in(imported)
        return await sandboxes.once(key, way.trees, lambda: self._listing(key, way.trees, group))

    async def _listing(self, key: str, trees: Trees, group: pb.Group) -> Made[Listing]:
        sandboxes = self._sandboxes
        if not sandboxes.dispatch.fresh:
            found = await asyncio.to_thread(sandboxes.records.find, key, trees)
            if found and found.value:
                sandboxes.inputs.append(found.inputs)
                return Made(_listing_in(found.value), trees, found.inputs)

        def read(outcome: Outcome, traced: Trace | None) -> Made[Listing]:
            inputs = traced.inputs if traced else UNSEEN
            if not (listing := read_listing(outcome)).problem:
                sandboxes.records.add(key, trees, inputs, value := json.dumps(listing).encode())
                sandboxes.carried.note(key, trees, inputs, value)
            return Made(listing, trees, inputs)

        task = Task(trees, lambda image: launch(image.root, group, []), read)
        return await sandboxes.probe(task, LIMITS.probe_s)


def _listing_in(value: bytes) -> Listing:
    files, *rest = json.loads(value)
    return Listing(tuple(files), *rest)


def followed(tree: Tree, paths: Iterable[str]) -> list[str]:
    """The files that these paths lead to. One that leads out of the world is refused."""
    files = {}
    for path in paths:
        if target := _file_at(tree, path):
            files[target] = path
        elif tree.resolve(path) is None:
            raise outside(path)
    return list(files)


def _in_source(tree: Tree, paths: Iterable[str]) -> tuple[tuple[str, ...], str]:
    """The files that a runner's paths lead to, and why it runs whole if one leads to none."""
    targets = {path: _file_at(tree, path) for path in paths}
    lost = next((path for path, target in targets.items() if not target), "")
    why = lost and f"{quoted(lost)} is no file of the source"
    return tuple(dict.fromkeys(filter(None, targets.values()))), why


def _file_at(tree: Tree, path: str) -> str | None:
    entry = tree.entry(path)
    target = path if entry and entry.mode is not Mode.LINK else tree.resolve(path)
    entry = tree.entry(target) if target else None
    return target if entry and entry.mode is not Mode.DIRECTORY else None
