"""Finds a project's tests: in its script's calls, in cloche.toml, or by the usual names."""

import asyncio
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from cloche.core.errors import Reason, Refusal
from cloche.plans.draft import Draft
from cloche.plans.names import outside, quoted
from cloche.plans.pacing import paced
from cloche.plans.projects import Project, Projects
from cloche.plans.recording import RecordedCall
from cloche.plans.sandboxes import Sandboxes
from cloche.plans.scripts import ScriptPlan, Scripts, check_has_children
from cloche.plans.settings import invalid
from cloche.plans.ways import Way, Ways, followed
from cloche.runners.known import BY_EXIT_CODE, DEFAULT, RUNNERS
from cloche.runners.runner import THRESHOLDS, Reading, Runner
from cloche.store.trees import Mode, join
from cloche.worlds import globs
from cloche.worlds.checkouts import Snapshot

Found = tuple[Way, Reading]


class Discovery:
    """Gives each project's part of a plan."""

    def __init__(
        self,
        sandboxes: Sandboxes,
        snapshot: Snapshot,
        projects: Projects,
        scripts: Scripts,
        ways: Ways,
    ) -> None:
        self._sandboxes = sandboxes
        self._snapshot = snapshot
        self._tree = snapshot.source
        self._projects = projects
        self._scripts = scripts
        self._ways = ways
        self._asked_runner = RUNNERS.get(sandboxes.dispatch.unplanned.runner)

    def runs_script(self, project: Project) -> bool:
        replaced = self._asked_runner or project.replaces_script
        return self._projects.has_script(project) and not replaced

    async def below(self, project: Project, directory: str, *, split: bool = False) -> Draft:
        """The project's tests below a directory. With `split`, no known runner runs whole."""
        if project.problem and not (self._asked_runner or project.replaces_script):
            raise invalid(project.manifest, project.problem)

        is_all = globs.is_below(project.directory, directory)

        def is_wanted(path: str) -> bool:
            owner = self._projects.owner_of_file(path, directory)
            # A call may run any package's files, unless that one's cloche.toml says how.
            is_own = owner is project or not globs.is_below(path, project.directory)
            is_own |= self._projects.has_script(project) and not owner.replaces_script
            return (
                is_own
                and (is_all or globs.is_below(path, directory))
                and not self._projects.is_excluded(path)
            )

        if not self.runs_script(project):
            return await self._without_script(project, directory, is_wanted)
        self._scripts.foresee(project, self._list)
        if is_all and not split and not await self._must_split(project):
            return await self._in_full(project, await self._scripts.in_full(project), is_wanted)
        plan = await self._scripts.until(project, _never)
        if is_all and not plan.calls and not plan.failed:
            return await self._in_full(project, await self._scripts.in_full(project), is_wanted)
        draft = Draft()
        draft.add_script(project, plan)
        for call in plan.calls:
            way, reading = await self._ways.of_call(call)
            files, whole = await self._listed(way, reading)
            draft.add_files(way, await asyncio.to_thread(_chosen, files, is_wanted))
            if is_all and not split and (why := whole or plan.could_differ):
                draft.leave_out([f"`{call.start.text}` in one piece, although {why}"])
        return draft

    async def named(self, project: Project, paths: Sequence[str], *, is_last: bool) -> Draft:
        """Those of these files that the project's calls have. The last project takes them all."""
        draft = Draft()
        if self.runs_script(project):

            async def covers(calls: tuple[RecordedCall, ...]) -> bool:
                found = [await self._ways.of_call(call) for call in calls]
                return len(await self._having(found, paths)) == len(paths)

            plan = await self._scripts.until(project, covers, lone_call_covers=is_last)
            draft.add_script(project, plan)
            found = [await self._ways.of_call(call) for call in plan.calls]
            if plan.failed:
                # What the failed step should have built is not there.
                paths, is_last = paths if found else (), False
        else:
            found = await self._replacements(project, draft)
        usable = [each for each in found if self._ways.is_installed(each[0])]
        having = {} if is_last and len(usable) == 1 else await self._having(usable, paths)
        async for path in paced(paths):
            for way in having.get(path) or (
                [self._other(project, usable, path)] if is_last else []
            ):
                draft.add_files(self._in_place(project, way), [path])
        return draft

    async def _list(self, call: RecordedCall) -> None:
        await self._ways.files(*await self._ways.of_call(call))

    async def _having(self, found: Sequence[Found], paths: Collection[str]) -> dict[str, list[Way]]:
        having: dict[str, list[Way]] = {}
        for way, reading in found:
            if self._ways.is_installed(way):
                for path in set((await self._ways.files(way, reading)).files).intersection(paths):
                    having.setdefault(path, []).append(way)
        return having

    def _other(self, project: Project, usable: Sequence[Found], path: str) -> Way:
        """The way of a named file that no call has."""
        if usable:
            return usable[0][0]
        way = self._ways.usual(project, chosen := self._chosen(project))
        return way if chosen else self._ways.by_import(way, project, path)

    async def _in_full(
        self, project: Project, plan: ScriptPlan, is_wanted: Callable[[str], bool]
    ) -> Draft:
        async def of_call(call: RecordedCall) -> Draft:
            draft, start = Draft(), call.start
            way, reading = await self._ways.of_call(call)
            if not self._ways.is_started_by(way, start.package):
                why = f"its runner comes from the package {start.package}"
                way, reading = way.by(BY_EXIT_CODE), Reading(files=(), whole=why)
            files, whole, problem, _ = await self._ways.files(way, reading)
            if reading.files is None and not files:
                # The runner knows whether that fails, and has the words for it.
                whole = "it cannot list its files" if problem else whole or "it finds no file"
            is_all = self._may_hold_thresholds(whole)
            if is_all and len(await asyncio.to_thread(_chosen, files, is_wanted)) == len(files):
                way, whole = self._ways.with_thresholds(way, start.text), ""
            if whole:
                check_has_children(self._sandboxes, f"`{start.text}` runs whole, because {whole}")
                name = f"{start.directory}: {start.text}" if start.directory else start.text
                draft.add_command(way, start.command, project, name, whole)
            else:
                draft.add_files(way, await asyncio.to_thread(_chosen, files, is_wanted))
            return draft

        draft = Draft()
        draft.add_script(project, plan)
        for part in await asyncio.gather(*map(of_call, plan.calls)):
            draft.merge(part)
        return draft

    async def _without_script(
        self, project: Project, directory: str, is_wanted: Callable[[str], bool]
    ) -> Draft:
        draft = Draft()
        if project.settings and project.settings.files:
            paths = await asyncio.to_thread(self._match, project.directory, project.settings.files)
            by_owner: dict[Project, list[str]] = {}
            async for path in paced(paths):
                if globs.is_below(path, directory) and not self._projects.is_excluded(path):
                    by_owner.setdefault(self._projects.owner_of_file(path, directory), []).append(
                        path
                    )
            for owner, own in by_owner.items():
                draft.merge(await self.named(owner, own, is_last=True))
            return draft
        for way, reading in await self._replacements(project, draft):
            if reading.files is None and way.runner.is_direct:
                reading = await asyncio.to_thread(self._ways.usual_files, way)
                draft.is_complete &= not reading.filtered
            # A workspace's root often installs the runner for its packages, and has no tests.
            elif project.members and not self._projects.declares_tests(project):
                usual = await asyncio.to_thread(self._ways.usual_files, way.by(DEFAULT))
                if not any(map(is_wanted, usual.files or ())):
                    continue
            files, whole = await self._listed(way, reading)
            wanted = await asyncio.to_thread(_chosen, files, is_wanted)
            if self._may_hold_thresholds(whole) and len(wanted) == len(files):
                way, whole = self._ways.with_thresholds(way, repr(reading.files)), ""
            draft.is_complete &= not (whole and (self._asked_runner or whole == THRESHOLDS))
            draft.add_files(self._in_place(project, way), wanted)
        return draft

    async def _replacements(self, project: Project, draft: Draft) -> list[Found]:
        """The ways of a project whose script does not run. They keep the script's arguments."""
        runner, found = self._chosen(project), []
        own = project.settings and project.settings.runner
        usual = {(project.installed or DEFAULT).kind}
        if self._projects.has_script(project):
            plan = await self._scripts.survey(project)
            draft.add_script(project, plan)
            calls = [(call, await self._ways.of_call(call)) for call in plan.calls]
            kept = [each for each in calls if runner in (None, each[1][0].runner)]
            if not kept and runner and runner.is_direct:
                kept = [each for each in calls if each[1][0].runner.is_direct]
            draft.leave_out(each[0].start.text for each in calls if each not in kept)
            found = [(way.by(runner or way.runner), reading) for _, (way, reading) in kept]
            usual = {way.runner.kind for _, (way, _) in kept} or usual
            # Split, the calls escape whatever judges them in the script.
            is_judged = plan.could_differ or any(call.wrapper for call in plan.calls)
            draft.is_complete &= not (is_judged and self._asked_runner)
        # Another runner proves a pass by another rule, which may be only the exit code.
        if asked := self._asked_runner:
            draft.is_complete &= ({own} if own else usual) == {asked.kind}
        return found or [(self._ways.usual(project, runner), Reading())]

    def _may_hold_thresholds(self, why_whole: str) -> bool:
        """They are for all of a call's files, which no shard has."""
        return why_whole == THRESHOLDS and not self._sandboxes.dispatch.options.shards

    async def _listed(self, way: Way, reading: Reading) -> tuple[tuple[str, ...], str]:
        files, whole, problem, _ = await self._ways.files(way, reading)
        if problem:
            raise Refusal(
                Reason.PROJECT_INVALID,
                f"{way.runner.name} could not list the tests in {quoted(way.directory or '.')}. "
                f"If it needs an ignored file, add that with `--include`.\n{problem[:1500]}",
            )
        return files, whole

    def _match(self, directory: str, patterns: Sequence[str]) -> list[str]:
        exclude = [each[1:] for each in patterns if each.startswith("!")]
        wanted = [each for each in patterns if not each.startswith("!")] or ["."]
        paths = [path for pattern in wanted for path in self._matches(directory, pattern)]
        kept = (
            path for path in paths if not globs.matches(exclude, globs.relative(path, directory))
        )
        return followed(self._tree, kept)

    def _matches(self, directory: str, pattern: str) -> Sequence[str]:
        tree = self._tree
        path = tree.resolve(join(directory, pattern))
        if path is None or pattern.startswith("/"):
            raise outside(pattern)
        if entry := tree.entry(path):
            if entry.mode is not Mode.DIRECTORY:
                return [path]
            files = list(globs.files_below(tree, path))
            usual = [
                each for each in files if globs.has_default_name(globs.relative(each, directory))
            ]
            if usual or pattern == ".":
                return usual
            return [each for each in files if globs.is_script(globs.relative(each, path))]
        if matches := globs.expand(tree, directory, pattern):
            return matches
        # A glob may match nothing, but not because its directory was left out of the world.
        base = globs.literal_part(path)
        ignored = os.path.lexists(os.path.join(self._snapshot.workspace, base))
        if tree.entry(base) or (globs.is_glob(pattern) and not ignored):
            return []
        raise Refusal(
            Reason.FILE_IGNORED if ignored else Reason.FILE_MISSING,
            f"`files` in cloche.toml has {quoted(path)}, which is not in the world. If it is "
            "built, remove `files`, so that the script runs, or add it with `--include`.",
        )

    def _chosen(self, project: Project) -> Runner | None:
        return self._asked_runner or (
            RUNNERS.get(project.settings.runner) if project.settings else None
        )

    async def _must_split(self, project: Project) -> bool:
        """Whether only a split run can honour cloche.toml, or the profile on this host."""
        sandboxes, chain = self._sandboxes, self._projects.settings_for(project.directory)
        if sandboxes.dispatch.unobserved and not sandboxes.image.profile.child_processes:
            return True
        for each in chain:
            if each.node_arguments or each.runner_arguments or "NODE_OPTIONS" in dict(each.env):
                return True
        if any(each.exclude for each in chain):
            for call in (await self._scripts.until(project, _never)).calls:
                listing = await self._ways.files(*await self._ways.of_call(call))
                if any(map(self._projects.is_excluded, listing.files)):
                    return True
        return False

    def _in_place(self, project: Project, way: Way) -> Way:
        """With no script, files run in the caller's directory unless something ties them."""
        place = self._snapshot.place
        options = any(name.startswith("NODE_") and name != "NODE_ENV" for name, _ in way.variables)
        is_tied = not way.runner.is_direct or way.node_arguments or options
        if (
            place == way.directory
            or is_tied
            or self._projects.has_script(project)
            or not globs.is_directory(self._tree, place)
            or self._projects.owner(place, place) is not project
            or self._projects.is_member(project)
        ):
            return way
        return replace(way, directory=place)


async def _never(_calls: tuple[RecordedCall, ...]) -> bool:
    return False


def _chosen(paths: Sequence[str], is_wanted: Callable[[str], bool]) -> list[str]:
    return list(filter(is_wanted, paths))
