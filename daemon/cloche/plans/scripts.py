"""Decides how much of each package's script must run, and whether it is split or runs whole."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any

from cloche.core.errors import Reason, Refusal
from cloche.core.groups import Trees, world_trees
from cloche.core.limits import LIMITS
from cloche.plans import layers
from cloche.plans.needs import Needs
from cloche.plans.processes import FILE_TOOLS
from cloche.plans.projects import USUAL_SCRIPT, Project, Projects
from cloche.plans.recording import (
    UNOBSERVED,
    Reach,
    RecordedCall,
    Recording,
    Script,
    earlier_calls,
    record,
)
from cloche.plans.sandboxes import Sandboxes
from cloche.plans.steps import failed_step, steps_of
from cloche.reuse.keys import command_key, dispatch_key
from cloche.store.trees import join
from cloche.v1.dispatch_pb2 import Step
from cloche.worlds import yarn
from cloche_sandbox.job import Outcome

Covers = Callable[[tuple[RecordedCall, ...]], Awaitable[bool]]

NO_RUNNER = "it starts no runner that Cloche knows"
REPORTS = "cloche.toml says that it reports its own tests"
_LOCKFILES = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn"}
_NOTHING = frozenset[str]()


@dataclass(frozen=True)
class ScriptPlan:
    """What a run takes from one package's script."""

    script: Script
    calls: tuple[RecordedCall, ...] = ()
    steps: list[Step] = field(default_factory=list)
    checks: tuple[str, ...] = ()
    # What else is left out.
    skipped: tuple[str, ...] = ()
    # Why the script runs as one command. It then has no calls.
    whole: str = ""
    # How that command ended, where planning has run all of it.
    ran: Outcome | None = None
    # Why it would run whole, where it was split all the same.
    could_differ: str = ""

    @property
    def failed(self) -> bool:
        return any(step.exit_code or step.limit for step in self.steps)


class Scripts:
    """Plans the scripts of one request. Each recording is made once."""

    def __init__(self, sandboxes: Sandboxes, projects: Projects, needs: Needs) -> None:
        self._needs = needs
        self._sandboxes = sandboxes
        self._projects = projects
        self._world = world_trees(sandboxes.dispatch)
        self._tasks: dict[object, asyncio.Task[Any]] = {}

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        if self._tasks:
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def foresee(
        self, project: Project, prepare: Callable[[RecordedCall], Awaitable[object]]
    ) -> None:
        """While a script is planned afresh, prepares for the calls that it made last time."""

        async def prepare_each() -> None:
            for call in await earlier_calls(self._sandboxes, await self._script(project)):
                await prepare(call)

        if self._sandboxes.dispatch.fresh and not self._sandboxes.stepping:
            self._tasks[object()] = asyncio.create_task(prepare_each())

    async def in_full(self, project: Project) -> ScriptPlan:
        """All of the script: split where that cannot change its verdict, and otherwise whole."""
        script = await self._script(project)
        if project.settings and project.settings.report and self._projects.script == USUAL_SCRIPT:
            return self._whole(script, REPORTS)
        if self._sandboxes.dispatch.unobserved:
            return self._whole(script, UNOBSERVED)
        named = command_key(script.directory, script.command, project.manifest_digest)
        if why := self._known_whole(project, script) or await self._sandboxes.imported_whole(named):
            return self._whole(script, why)
        recording = await self._record(script, Reach.FIRST_STEP)
        if recording.whole == UNOBSERVED:
            return self._whole(script, UNOBSERVED)
        if recording.stopped_at or recording.failed:
            if not self._sandboxes.image.profile.replay_safe:
                return self._whole(script, "its steps may have effects, and so cannot run twice")
            if recording.stopped_at:
                recording = await self._record(script, Reach.END, before=recording.stopped_at)
        ran, why = None, recording.whole
        if not why and _is_own_test(recording):
            ran, why = recording.ran, NO_RUNNER
        # A script that failed with no runner may not have got as far as its own.
        known = "" if why == NO_RUNNER and recording.failed else why
        # A later plan would rest on an imported probe, and not name its key.
        if (known or self._sandboxes.dispatch.fresh) and not self._sandboxes.carried.key_ids:
            self._sandboxes.cache.put(
                "whole", {self._key(project, script): self._sandboxes.env.masked(known).encode()}
            )
        if why:
            return replace(self._whole(script, why), ran=ran)
        if recording.failed and recording.calls:
            return self._whole(script, "it fails after a runner, perhaps for want of its real run")
        return self._split(script, recording)

    async def until(
        self, project: Project, covers: Covers, *, lone_call_covers: bool = False
    ) -> ScriptPlan:
        """The script's calls, split whatever judges them, with no more steps than `covers` needs.

        With `lone_call_covers`, nobody is asked about a script that passed with only one call.
        """
        script = await self._script(project)
        if self._known_whole(project, script) == NO_RUNNER:
            return ScriptPlan(script)
        profile = self._sandboxes.image.profile
        reaches = [Reach.FIRST_STEP, *[Reach.STEP_AFTER_CALL] * profile.replay_safe, Reach.END]
        skip, before = _NOTHING, ""
        earlier: tuple[RecordedCall, ...] = ()
        while True:
            recording = await self._record(script, reaches[0], skip, before)
            if reaches[0] is Reach.END:
                _check_data_is_known(script, recording, len(earlier))
            recording = _with_data_of(earlier, recording)
            is_lone = len(recording.calls) == 1 and not (recording.stopped_at or recording.failed)
            if (is_lone and lone_call_covers) or (
                recording.calls and await covers(recording.calls)
            ):
                return self._split(script, recording, len(recording.calls))
            is_lacking = recording.wanting and not recording.stopped_at
            if recording.stopped_at and reaches[1:]:
                reaches, before, earlier = reaches[1:], recording.stopped_at, recording.calls
            elif (
                is_lacking and recording.wanting not in skip and len(skip) < LIMITS.skipped_programs
            ):
                skip |= {recording.wanting}
            elif _is_own_test(recording) or _failed_in_no_build(recording):
                return self._split(script, recording, len(recording.calls))
            else:
                return self._split(script, recording)

    async def survey(self, project: Project) -> ScriptPlan:
        """The calls of a script that something else replaces. None of its steps counts."""
        script = self._script_on(project, self._world, run_checks=False)
        # These would fail on the files that a step which was answered has not made.
        skip = FILE_TOOLS
        while True:
            recording = await self._record(script, Reach.SURVEY, skip)
            if (
                recording.wanting in {"", *skip}
                or len(skip - FILE_TOOLS) == LIMITS.skipped_programs
            ):
                break
            skip |= {recording.wanting}
        calls = tuple(replace(call, trees=self._world) for call in recording.calls)
        left_out = (*recording.skipped, *(step.text for step in recording.steps))
        if recording.failed or recording.stopped_at:
            left_out += (f"the rest of `{script.name}`",)
        return ScriptPlan(
            script, calls, [], recording.checks, left_out, could_differ=recording.whole
        )

    def _split(self, script: Script, recording: Recording, calls: int | None = None) -> ScriptPlan:
        """With `calls`, nothing that came after so many of them counts."""
        steps = steps_of(recording, calls)
        if recording.failed and calls is None:
            steps.append(failed_step(self._sandboxes, script, recording))
        rest = f"the rest of `{script.name}`" if recording.failed and calls is not None else ""
        wrappers = (call.wrapper for call in recording.calls)
        skipped = tuple(filter(None, (*recording.skipped, *wrappers, recording.stopped_at, rest)))
        return ScriptPlan(
            script, recording.calls, steps, recording.checks, skipped, could_differ=recording.whole
        )

    def _whole(self, script: Script, why: str) -> ScriptPlan:
        check_has_children(self._sandboxes, f"`{script.name}` runs whole, because {why}")
        return ScriptPlan(script, whole=why)

    def _key(self, project: Project, script: Script) -> str:
        return repr((dispatch_key(self._sandboxes.dispatch), script.way, project.manifest_digest))

    def _known_whole(self, project: Project, script: Script) -> str:
        """Running whole is never wrong, and to find out again would run its steps twice."""
        dispatch, cache = self._sandboxes.dispatch, self._sandboxes.cache
        if dispatch.fresh:
            return ""
        return (cache.get("whole", self._key(project, script)) or b"").decode()

    async def _record(
        self, script: Script, reach: Reach, skip: frozenset[str] = _NOTHING, before: str = ""
    ) -> Recording:
        if before:
            check_has_children(self._sandboxes, f"`{script.name}` has the step `{before}`")
        recording: Recording = await self._once(
            (script, reach, skip), lambda: record(self._sandboxes, script, reach, skip, before)
        )
        return recording

    async def _once(self, key: object, start: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(start())
        return await asyncio.shield(self._tasks[key])

    async def _script(self, project: Project, users: tuple[Project, ...] = ()) -> Script:
        """A member starts on what the members that it depends on have built."""
        sandboxes, trees = self._sandboxes, self._world
        profile = sandboxes.image.profile
        if profile.replay_safe and profile.child_processes and self._projects.is_member(project):
            users = (*users, project)
            needed = [each for each in self._siblings(project) if each not in users]
            built = await asyncio.gather(*(self._built(each, users) for each in needed))
            if any(each != trees for each in built):
                trees = await asyncio.to_thread(self._stack, built)
        return self._script_on(project, trees, run_checks=sandboxes.dispatch.options.checks)

    async def _built(self, project: Project, users: tuple[Project, ...]) -> Trees:
        async def build() -> Trees:
            script = await self._script(project, users)
            recording = await self._record(script, Reach.FIRST_STEP)
            if recording.stopped_at and not recording.calls:
                recording = await self._record(script, Reach.END, before=recording.stopped_at)
            return recording.calls[0].trees if recording.calls else recording.final

        # Within a cycle, what a member starts on depends on who asks.
        trees: Trees = await self._once((project, self._cycle(project, users)), build)
        return trees

    def _cycle(self, project: Project, users: tuple[Project, ...]) -> frozenset[Project]:
        """Those of `users` that this project depends on."""
        reached, rest = set[Project](), [project]
        while rest:
            found = set(self._siblings(rest.pop())) - reached
            reached |= found
            rest += found
        return frozenset(reached.intersection(users))

    def _stack(self, built: list[Trees]) -> Trees:
        store = self._sandboxes.store
        with store.gate.passed():
            self._sandboxes.kept.add(trees := layers.stacked(store, self._world, built))
        return trees

    def _siblings(self, project: Project) -> list[Project]:
        """The members with a script that its `node_modules` link to, or that Yarn gives it."""
        found = map(self._projects.at, self._linked(project))
        return [
            each for each in found if self._projects.has_script(each) and not each.replaces_script
        ]

    def _linked(self, project: Project) -> list[str]:
        source, installed, _ = map(self._sandboxes.store.tree, self._world)
        linked, given = [], yarn.needs_of(installed, project.directory)
        for name in sorted(project.needs):
            around = self._projects.around(project.directory)[::-1]
            paths = (join(each.directory, f"node_modules/{name}") for each in around)
            path = next(filter(installed.entry, paths), None)
            target = installed.resolve(path) if path else given.get(name)
            if target and "node_modules" not in target.split("/") and source.entry(target):
                linked.append(target)
        return linked

    def _script_on(self, project: Project, trees: Trees, *, run_checks: bool) -> Script:
        name = self._projects.script
        words = (name,) if name == USUAL_SCRIPT else ("run", name)
        variables, services = self._needs.of_script(project.directory)
        variables |= self._projects.script_variables(project.directory, self._sandboxes.env.values)
        if roots := [each for each in self._projects.around(project.directory) if each.members]:
            workspace = {"root": roots[-1].directory, "members": roots[-1].members}
            variables["CLOCHE_WORKSPACE"] = json.dumps(workspace)
        source, installed, _ = map(self._sandboxes.store.tree, self._world)
        variables = yarn.with_hook(source, installed, project.directory, variables)
        # Only Plug'n'Play gives a script NODE_OPTIONS, and js/manager.cjs then stands in for Yarn.
        command = ("yarn" if "NODE_OPTIONS" in variables else self._manager(project), *words)
        given = tuple(variables.items()), run_checks, trees, tuple(services)
        return Script(project.directory, command, *given)

    def _manager(self, project: Project) -> str:
        source = self._sandboxes.store.tree(self._world[0])
        for each in self._projects.around(project.directory)[::-1]:
            names = source.children(each.directory)
            # Yarn 2 and later fetch themselves, which takes the network.
            if ".yarnrc.yml" in names:
                return "npm"
            locked = (manager for name, manager in _LOCKFILES.items() if name in names)
            if manager := each.manager or next(locked, ""):
                return manager if manager in _LOCKFILES.values() else "npm"
        return "npm"


def check_has_children(sandboxes: Sandboxes, need: str) -> None:
    if not (profile := sandboxes.image.profile).child_processes:
        raise Refusal(
            Reason.PROJECT_INVALID,
            f'{need}, and the profile "{profile.name}" starts no child process. Use another '
            "profile, or choose the tests with `--runner` or in cloche.toml.",
        )


def _failed_in_no_build(recording: Recording) -> bool:
    """Whether it is a bare `exit 1`, or a wrapper failed for want of its runner's real run."""
    if not recording.failed or not recording.steps:
        return recording.failed and not recording.calls
    return recording.steps[-1].text in {call.wrapper for call in recording.calls}


def _check_data_is_known(script: Script, recording: Recording, known_calls: int) -> None:
    last = max((step.calls_before for step in recording.steps), default=0)
    for call in recording.calls[known_calls:last]:
        if call.service_data:
            raise Refusal(
                Reason.PROJECT_INVALID,
                f"In `{script.name}`, steps may change the services' data both before and after "
                f"`{call.start.text}`, so its files cannot run alone. Run the whole script, or "
                "give that runner and its own steps a script, and name it with `--script`.",
            )


def _with_data_of(earlier: tuple[RecordedCall, ...], recording: Recording) -> Recording:
    """Services are saved once, so only a shorter recording has them as its calls found them."""
    calls = list(recording.calls)
    for number, (old, new) in enumerate(zip(earlier, recording.calls, strict=False)):
        if (old.start.directory, old.start.text) == (new.start.directory, new.start.text):
            calls[number] = replace(new, service_data=old.service_data)
    return replace(recording, calls=tuple(calls))


def _is_own_test(recording: Recording) -> bool:
    """Whether a script that started no runner ended in a command that may be its test."""
    if recording.calls or recording.stopped_at:
        return False
    if not recording.failed:
        return any(step.may_test for step in recording.steps)
    last = recording.steps[-1] if recording.steps and not recording.wanting else None
    return bool(last and last.may_test and last.is_last)
