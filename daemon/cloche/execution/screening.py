"""Screens what tests gave before any of it is stored: secrets, and the files that they wrote."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from cloche.core.env import Env
from cloche.core.groups import Trees, name_of, trees_of, world_trees
from cloche.core.limits import LIMITS
from cloche.core.snapshots import is_snapshot, may_be_a_snapshot
from cloche.execution.executor import Executor, Progress, Work
from cloche.execution.trace import Trace
from cloche.execution.written import NO_SNAPSHOT, TOO_MUCH, keeps_files
from cloche.store.store import Store
from cloche.store.trees import Mode, Tree
from cloche.v1 import result_pb2 as pb
from cloche.worlds import globs

_FAILURE_TEXTS = ("test", "message", "expected", "actual", "stack", "source", "output", "hint")


class ScreeningExecutor:
    """Stands between the daemon and whatever ran the files, here or on a fleet."""

    def __init__(self, inner: Executor, store: Store) -> None:
        self._inner = inner
        self._store = store

    async def execute(self, work: Work, progress: Progress) -> None:
        is_asked = keeps_files(work.dispatch.options)
        screen = await asyncio.to_thread(_Screen, self._store, work) if is_asked else None
        room = _Room()

        def finished(run: pb.FileRun, traced: Trace | None) -> None:
            _mask(run, work.env)
            if work.env:
                _withhold_attachments(run, work.dispatch.options.outputs)
            if screen:
                screen.check(run)
            room.fit(run)
            progress.finished(run, traced)

        return await self._inner.execute(work, replace(progress, finished=finished))


def _mask(run: pb.FileRun, env: Env) -> None:
    if env:
        env.scrub(run, "output", "not_run")
        if run.HasField("error"):
            env.scrub(run.error, "message")
        for failure in (*run.failures, *run.flaky):
            env.scrub(failure, *_FAILURE_TEXTS)
        for test in run.tests:
            env.scrub(test, "name")


def _withhold_attachments(run: pb.FileRun, outputs: Sequence[str]) -> None:
    """A trace can hold a secret where no mask finds it, so it is kept only if it was asked for."""
    for kept in run.kept:
        if kept.purpose == pb.PURPOSE_OUTPUT and not globs.matches(outputs, kept.path):
            kept.refusal = "it may hold a value of --env. Ask for it with --output"


class _Room:
    """Holds one operation's kept files to their bounds."""

    def __init__(self) -> None:
        self._bytes, self._files = LIMITS.kept_bytes, LIMITS.kept_files

    def fit(self, run: pb.FileRun) -> None:
        # The first that does not fit is named.
        del run.kept[self._files + 1 :]
        for kept in run.kept:
            if not self._files or len(kept.content) > self._bytes:
                kept.refusal = TOO_MUCH
            if kept.refusal:
                kept.ClearField("content")
            self._bytes, self._files = self._bytes - len(kept.content), self._files - 1


class _Screen:
    """Holds one operation's snapshots to the frozen world."""

    def __init__(self, store: Store, work: Work) -> None:
        dispatch = work.dispatch
        self._included = dispatch.world.included
        self._world = store.tree(world_trees(dispatch)[0])
        self._trees: dict[str, Trees] = {
            name_of(file): trees_of(dispatch, group)
            for group, files in work.groups
            for file in files
        }
        self._sources = {each[0]: store.tree(each[0]) for each in set(self._trees.values())}
        self._selected = {
            f.path for group, files in work.groups if not group.command for f in files
        }
        self._commands = {name_of(files[0]) for group, files in work.groups if group.command}
        self._untaken = 0

    def check(self, run: pb.FileRun) -> None:
        name = run.summary.path
        source = self._sources[self._trees[name][0]]
        # The files of a whole command are those that its runner reported.
        tests = {test.file for test in run.tests} if name in self._commands else self._selected
        given = list(run.kept)
        del run.kept[:]
        for kept in given:
            is_update = kept.purpose == pb.PURPOSE_SNAPSHOT
            if is_update and not (is_snapshot(kept.path) or kept.path in tests):
                kept.refusal = NO_SNAPSHOT
                if not self._is_worth_naming(kept.path):
                    continue
            elif is_update:
                entry = self._world.entry(kept.path)
                kept.frozen_digest = entry.digest if entry and entry.mode != Mode.DIRECTORY else ""
                if self._is_built(kept.path, source):
                    kept.refusal = "it is in a built path. Update it where its source is"
            run.kept.append(kept)

    def _is_worth_naming(self, path: str) -> bool:
        is_known = bool(self._world.entry(path)) or may_be_a_snapshot(path)
        self._untaken += is_known
        return is_known and self._untaken <= LIMITS.untaken_files

    def _is_built(self, path: str, source: Tree) -> bool:
        """Whether it was included, or a step made it or a directory that leads to it."""
        if any(globs.is_below(path, each) for each in self._included):
            return True
        if source.entry(path) != self._world.entry(path):
            return True
        names = path.split("/")
        above = ("/".join(names[:depth]) for depth in range(1, len(names)))
        return any(source.entry(each) and not self._world.entry(each) for each in above)
