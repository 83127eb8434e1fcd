"""From what a caller named to a plan: the files, directories and globs, or else the whole suite."""

import asyncio
import functools
import posixpath
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace

from cloche.core.errors import Reason, Refusal
from cloche.core.groups import name_of
from cloche.core.limits import LIMITS
from cloche.plans import names
from cloche.plans.asked import apply_options, mark_never_reused
from cloche.plans.discovery import Discovery
from cloche.plans.draft import Draft, Planned, check_count
from cloche.plans.needs import Needs
from cloche.plans.pacing import aside, paced
from cloche.plans.projects import USUAL_SCRIPT, Project, Projects
from cloche.plans.reach import Look, Reach, look_of
from cloche.plans.recording import RecordedCall
from cloche.plans.sandboxes import NeedsSteps, Sandboxes
from cloche.plans.scripts import Scripts
from cloche.plans.ways import Ways, followed
from cloche.runners.known import BY_EXIT_CODE
from cloche.store.trees import Tree
from cloche.v1.dispatch_pb2 import Plan
from cloche.worlds import globs
from cloche.worlds.checkouts import Snapshot


async def select(sandboxes: Sandboxes, snapshot: Snapshot) -> Planned:
    """The plan for `dispatch.unplanned`. Before T1, it may raise NeedsSteps."""
    projects = Projects(snapshot.source, sandboxes.dispatch.options.script)
    needs = Needs(sandboxes, projects)
    scripts = Scripts(sandboxes, projects, needs)
    ways = Ways(sandboxes, projects, needs)
    try:
        selector = _Selector(sandboxes, snapshot, projects, scripts, ways, needs)
        planned = await selector.plan()
        count = sum(len(group.files) for group in planned.plan.groups)
        # For a whole command, this searches the world.
        searched = LIMITS.world_files if any(g.command for g in planned.plan.groups) else count
        await aside(searched, lambda: mark_never_reused(planned.plan, projects, snapshot.source))
        given = planned, sandboxes.dispatch, ways, await selector.needless(planned.plan)
        return await aside(count, lambda: apply_options(*given))
    finally:
        ways.close()
        await scripts.close()


class _StepFailed(Exception):
    """The step that might have made a named file has failed, and that is the answer."""


class _Selector:
    def __init__(
        self,
        sandboxes: Sandboxes,
        snapshot: Snapshot,
        projects: Projects,
        scripts: Scripts,
        ways: Ways,
        needs: Needs,
    ) -> None:
        self._needs = needs
        self._sandboxes = sandboxes
        self._asked = sandboxes.dispatch.unplanned
        self._snapshot = snapshot
        self._projects = projects
        self._scripts = scripts
        self._ways = ways
        self._discovery = Discovery(sandboxes, snapshot, projects, scripts, self._ways)
        self._draft = Draft()
        self._named: dict[str, None] = {}
        self._from_root = False
        self._sources: list[str] = []
        # These files are in the draft only because they may read one of the sources.
        self._possible = set[str]()

    async def plan(self) -> Planned:
        asked = self._asked
        try:
            async for name in paced(asked.files):
                await self._add_file(name)
            async for pattern in paced(dict.fromkeys(asked.patterns)):
                await self._add_pattern(pattern)
                check_count(len(self._named))
            await self._add_readers()
            if not asked.files and not asked.patterns:
                await self._discover(self._snapshot.place)
                self._add_failed()
            await self._place_named()
        except _StepFailed:
            pass
        draft = self._draft
        return await aside(draft.count, lambda: self._finished(draft, from_root=self._from_root))

    def _finished(self, draft: Draft, *, from_root: bool) -> Planned:
        planned = draft.finish(self._ways, from_root=from_root)
        self._needs.mark(planned.plan)
        return planned

    async def needless(self, plan: Plan) -> set[str]:
        """The names of the files that were seen to have nothing of what was asked for."""
        is_narrow = self._sources or self._sandboxes.dispatch.options.name
        return await asyncio.to_thread(self._needless, plan) if is_narrow else set()

    def _needless(self, plan: Plan) -> set[str]:
        reach = Reach(self._sandboxes, plan)
        possible = {name_of(f) for g in plan.groups for f in g.files if f.path in self._possible}
        apart = possible.intersection(reach.apart_from(self._sources)) if possible else set()
        return apart.union(reach.without_name())

    async def _add_readers(self) -> None:
        """A named source file stands for the tests that read it."""
        tree, named, place = self._snapshot.source, self._named, self._snapshot.place
        looks = await aside(len(named), lambda: {path: look_of(tree, path) for path in named})
        looks = {path: look for path, look in looks.items() if look is not Look.TEST}
        if not looks or self._asked.runner == BY_EXIT_CODE.kind:
            return
        suite = await self._found_in(self._projects.owner(place, place).directory, split=True)
        if not suite or any(way.runner is BY_EXIT_CODE for way in suite.files):
            return
        tests = suite.paths
        looks = {path: look for path, look in looks.items() if path not in tests}

        def sources() -> list[str]:
            reach = Reach(self._sandboxes, self._finished(suite, from_root=False).plan)
            return [p for p, look in looks.items() if look is Look.SOURCE or reach.was_read(p)]

        self._sources = await asyncio.to_thread(sources) if looks else []
        if self._sources:
            for path in self._sources:
                del named[path]
            self._possible = tests - named.keys() - self._draft.paths
            self._from_root &= not self._possible
            self._draft.merge(suite)

    def _add_failed(self) -> None:
        """A file that failed when it was named may be in no call, or in one that runs whole."""
        source, place = self._snapshot.source, self._snapshot.place
        for path in self._asked.failed:
            if globs.is_below(path, place) and source.entry(path):
                self._named |= dict.fromkeys(followed(source, [path]))

    async def _add_file(self, name: str) -> None:
        path = names.resolved(self._snapshot, name)
        snapshot = await self._world_where(path, lambda tree: bool(tree.entry(path)))
        path = names.literal_file(snapshot, name, self._asked.rev)
        if path in self._named:
            message = f"{names.quoted(name)} is listed twice, or is a link to a listed file."
            raise Refusal(Reason.FILE_DUPLICATED, f"{message} List each file once.")
        self._named[path] = None

    async def _add_pattern(self, pattern: str) -> None:
        path = names.resolved(self._snapshot, pattern)
        start = names.from_root(self._snapshot, pattern)

        def expand(tree: Tree) -> list[str]:
            matches = globs.expand(tree, *start) if globs.is_glob(pattern) else []
            if matches is None:
                raise names.outside(pattern)
            check_count(len(matches))
            return matches

        snapshot = await self._world_where(
            path, lambda tree: bool(tree.entry(path) or expand(tree))
        )
        tree = snapshot.source
        if not globs.is_directory(tree, path):
            found = [path] if tree.entry(path) else await asyncio.to_thread(expand, tree)
        elif await self._discover(path):
            return
        else:
            # The project's own configuration finds nothing there.
            below = await asyncio.to_thread(lambda: list(globs.files_below(tree, path)))
            found = list(filter(globs.has_default_name, below))
        files = await aside(len(found), lambda: followed(tree, found))
        if not files:
            raise names.unmatched(snapshot, pattern, path, self._asked.rev)
        self._named |= dict.fromkeys(files)

    async def _world_where(self, path: str, is_found: Callable[[Tree], bool]) -> Snapshot:
        """The world, or the first layer that has what the caller named and the world lacks."""
        source = self._snapshot.source
        if source.entry(path) is not None or await asyncio.to_thread(is_found, source):
            return self._snapshot

        def having(calls: Iterable[RecordedCall]) -> Tree | None:
            layers = (self._ways.source(call.trees) for call in calls)
            return next((tree for tree in layers if tree != source and is_found(tree)), None)

        async def covers(calls: tuple[RecordedCall, ...]) -> bool:
            return bool(await asyncio.to_thread(having, calls))

        for project in filter(
            self._discovery.runs_script, self._candidates(globs.literal_part(path))
        ):
            plan = await self._scripts.until(project, covers)
            if tree := await asyncio.to_thread(having, plan.calls):
                return replace(self._snapshot, source=tree)
            if plan.failed:
                self._draft.add_script(project, plan)
                raise _StepFailed
        return self._snapshot

    def _candidates(self, directory: str) -> tuple[Project, ...]:
        """The projects that may run what is in a directory. The first that does decides how."""
        projects, place = self._projects, self._snapshot.place
        home, own = projects.owner(place, place), projects.owner(directory, directory)
        # A root's script may build a member, or set its variables, before it runs its tests.
        is_under_home = projects.is_member(own) and globs.is_below(own.directory, home.directory)
        asks_home = own is not home and is_under_home and not own.replaces_script
        return (home, own) if asks_home and self._discovery.runs_script(home) else (own,)

    async def _discover(self, directory: str) -> bool:
        found = await self._found_in(directory)
        self._from_root |= not directory
        self._draft.merge(found)
        return bool(found)

    async def _found_in(self, directory: str, *, split: bool = False) -> Draft:
        below = functools.partial(self._discovery.below, directory=directory, split=split)
        projects = self._projects
        home = projects.owner(directory, directory)
        inside = [home]
        if not (home.settings and home.settings.files):
            inside = await asyncio.to_thread(projects.below, directory)
        if projects.script != USUAL_SCRIPT:
            inside = self._with_script(inside)
        found = Draft()
        if home.directory != directory and (outer := self._candidates(directory)[:-1]):
            found = await below(outer[0])
        if not found:
            for part in await _all(map(below, inside)):
                found.merge(part)
        return found

    async def _place_named(self) -> None:
        chosen = self._draft.paths
        by_candidates: dict[tuple[Project, ...], list[str]] = {}
        candidates: dict[str, tuple[Project, ...]] = {}
        async for path in paced(sorted(self._named.keys() - chosen)):
            if (directory := posixpath.dirname(path)) not in candidates:
                candidates[directory] = self._candidates(directory)
            by_candidates.setdefault(candidates[directory], []).append(path)
        for part in await _all(self._place(*each) for each in by_candidates.items()):
            self._draft.merge(part)

    async def _place(self, candidates: Sequence[Project], paths: list[str]) -> Draft:
        draft = Draft()
        if self._projects.script != USUAL_SCRIPT:
            candidates = self._with_script(candidates)
        for project in candidates:
            part = await self._discovery.named(project, paths, is_last=project is candidates[-1])
            if part:
                draft.merge(part)
                placed = part.paths
                paths = [path for path in paths if path not in placed]
            if not paths or (part and not part.files):
                break
        return draft

    def _with_script(self, projects: Sequence[Project]) -> list[Project]:
        if having := list(filter(self._projects.has_script, projects)):
            return having
        known = ", ".join(map(names.quoted, sorted(projects[0].scripts))) or "none"
        problem = f"There is no script {names.quoted(self._projects.script)}."
        raise Refusal(Reason.PROJECT_INVALID, f"{problem} The package's scripts are: {known}.")


async def _all(parts: Iterable[Awaitable[Draft]]) -> list[Draft]:
    """Plans side by side. A refusal comes before the need for steps, since it needs no T1."""
    parts = list(parts)
    if len(parts) == 1:
        return [await parts[0]]
    ends = await asyncio.gather(*parts, return_exceptions=True)
    errors = [end for end in ends if isinstance(end, BaseException)]
    for error in errors:
        if not isinstance(error, NeedsSteps):
            raise error
    if errors:
        raise NeedsSteps(*dict.fromkeys(command for error in errors for command in error.args))
    return [end for end in ends if isinstance(end, Draft)]
