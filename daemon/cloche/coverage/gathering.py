"""Gathers the coverage of one run's files, and makes its totals, its lcov and its failures."""

import asyncio
from dataclasses import dataclass, field, replace

from cloche.core.groups import name_of
from cloche.core.lcov import Lcov
from cloche.core.limits import LIMITS
from cloche.core.text import clean, shorten
from cloche.core.verdict import CLEAN
from cloche.coverage.changes import add_unrun_changes
from cloche.coverage.tools import Answer, ask_tool, name_of_report
from cloche.execution.executor import Progress
from cloche.execution.trace import Trace
from cloche.plans.sandboxes import Sandboxes
from cloche.store.store import Store
from cloche.store.trees import join
from cloche.v1 import result_pb2 as pb
from cloche.v1.dispatch_pb2 import FrozenDispatch, Group
from cloche.worlds.packages import MANIFEST

_SHORT = "Coverage is below the project's thresholds."
_NO_REPORT = "The project's coverage tool gave no report."


@dataclass
class Covered:
    """What coverage adds to a result. The first two are only for `RunOptions.coverage`."""

    totals: pb.Coverage | None = None
    lcov: bytes = b""
    failed: list[pb.FileRun] = field(default_factory=list)


class Gathering:
    """Listens to the files of one operation."""

    def __init__(self, dispatch: FrozenDispatch) -> None:
        self._dispatch = dispatch
        self._records: dict[str, list[bytes]] = {}
        self._parts: dict[str, set[str]] = {}
        self._passed = set[str]()

    def following(self, progress: Progress) -> Progress:
        def finished(run: pb.FileRun, traced: Trace | None) -> None:
            name = run.summary.path
            if run.measured.is_covered:
                self._records[name] = list(run.measured.coverage)
                self._parts[name] = set(run.measured.parts)
            if run.summary.verdict in CLEAN:
                self._passed.add(name)
            progress.finished(run, traced)

        return replace(progress, finished=finished)

    async def conclude(self, sandboxes: Sandboxes) -> Covered:
        groups = [group for group in self._dispatch.groups if group.coverage]
        async with asyncio.TaskGroup() as tasks:
            ends = [tasks.create_task(self._of_group(sandboxes, group)) for group in groups]
        answers, covered = [end.result() for end in ends], Covered()
        for group, answer in zip(groups, answers, strict=True):
            if problem := self._problem(group, answer):
                name = name_of_report(group)
                taken = sum(run.summary.path.startswith(name) for run in covered.failed)
                name += f" #{taken + 1}" if taken else ""
                covered.failed.append(
                    _failed(name, group, problem, answer.output if answer else "")
                )
        if self._dispatch.options.coverage:
            texts = [text for answer in answers if answer for text in answer.lcov]
            covered.totals, covered.lcov = await asyncio.to_thread(
                self._sum, sandboxes.store, texts
            )
        return covered

    def _is_held(self, group: Group) -> bool:
        """A file that failed has stopped short, and has failed the run already."""
        return group.has_thresholds and self._passed.issuperset(map(name_of, group.files))

    async def _of_group(self, sandboxes: Sandboxes, group: Group) -> Answer | None:
        names = [name for name in map(name_of, group.files) if name in self._records]
        if not names or not (self._is_held(group) or self._dispatch.options.coverage):
            return None
        way = Group(**{f.name: value for f, value in group.ListFields() if f.name != "files"})
        way.has_thresholds = self._is_held(group)
        records = [record for name in names for record in self._records[name]]
        needed = set[str]().union(*(self._parts[name] for name in names))
        return await ask_tool(sandboxes, way, records, needed)

    def _problem(self, group: Group, answer: Answer | None) -> str:
        if answer and not answer.lcov:
            return _NO_REPORT
        if not self._is_held(group):
            return ""
        lacking = [name for name in map(name_of, group.files) if name not in self._records]
        if lacking:
            return f"The project's thresholds cannot be checked: {lacking[0]} gave no coverage."
        return _SHORT if answer and answer.is_short else ""

    def _sum(self, store: Store, texts: list[str]) -> tuple[pb.Coverage, bytes]:
        dispatch, lcov = self._dispatch, Lcov()
        for text in texts:
            lcov.add(text)
        for path in [path for path in lcov.sources if path.startswith(("/", "../"))]:
            del lcov.sources[path]
        totals, files = lcov.totals(), [file for g in dispatch.groups for file in g.files]
        unmeasured = [name for name in map(name_of, files) if name not in self._records]
        for name in unmeasured[: LIMITS.receipt_names]:
            totals.unmeasured.append(shorten(name, LIMITS.receipt_name_characters))
        if dispatch.HasField("base"):
            base, world = store.tree(dispatch.base.manifest), store.tree(dispatch.world.manifest)
            add_unrun_changes(totals, lcov, base, world, {file.path for file in files})
        return totals, clean(lcov.text()).encode()


def _failed(name: str, group: Group, problem: str, output: str) -> pb.FileRun:
    failure = pb.Failure(file=join(group.directory, MANIFEST), message=problem, output=output)
    summary = pb.FileSummary(path=name, verdict=pb.VERDICT_FAILED)
    return pb.FileRun(summary=summary, failures=[failure], output=output.encode())
