"""Decides which files a request runs, and how: the groups of its frozen dispatch."""

import asyncio
from dataclasses import dataclass

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.text import clean
from cloche.plans import names
from cloche.plans.discovery import Discovery, Found, Probe
from cloche.plans.projects import Project, Projects
from cloche.plans.suites import DIRECT, Suite
from cloche.v1 import dispatch_pb2 as pb
from cloche.v1.service_pb2 import DispatchRequest
from cloche.worlds import globs
from cloche.worlds.checkouts import Snapshot

__all__ = ["Probe", "Selection", "select"]


@dataclass(frozen=True)
class Selection:
    groups: list[pb.Group]
    whole_suite: bool


def _check_count(count: int) -> None:
    if count > LIMITS.test_files:
        raise Refusal(
            Reason.TOO_MANY_FILES,
            f"A run takes at most {LIMITS.test_files:,} test files, and this one has {count:,}. "
            "Split it into several.",
        )


class _Selector:
    def __init__(self, request: DispatchRequest, snapshot: Snapshot, root: str, probe: Probe):
        self._rev = request.rev
        self._snapshot = snapshot
        self._tree = snapshot.source
        self._projects = Projects(self._tree, request.runner)
        self._discovery = Discovery(snapshot, self._projects, root, probe)
        self._found: Found = {}
        self._from_root = False

    async def add_file(self, name: str) -> None:
        path = names.literal_file(self._snapshot, name, self._rev)
        if path in self._found:
            message = f"{names.quoted(name)} is listed twice, or is a link to a listed file."
            raise Refusal(Reason.FILE_DUPLICATED, f"{message} List each file once.")
        await self._add(path)

    async def add_pattern(self, pattern: str) -> None:
        path = names.resolved(self._snapshot, pattern)
        if globs.is_directory(self._tree, path):
            if not await self.discover(path):
                for match in await self._usual_names(pattern, path):
                    await self._add(match)
        elif self._tree.entry(path):
            await self._add(path)
        else:
            for match in await self._matches(pattern, path):
                await self._add(match)
        _check_count(len(self._found))

    async def discover(self, directory: str) -> bool:
        found = await self._discovery.below(directory)
        self._from_root |= not directory and bool(found)
        self._found.update(found)
        _check_count(len(self._found))
        return bool(found)

    async def _usual_names(self, pattern: str, directory: str) -> list[str]:
        """For a directory in which the project's own configuration finds nothing."""
        paths = await asyncio.to_thread(lambda: list(globs.files_below(self._tree, directory)))
        if files := self._discovery.followed(filter(globs.has_default_name, paths)):
            return files
        problem = f"No test file was found in {names.quoted(pattern)}."
        raise Refusal(Reason.PATTERN_UNMATCHED, f"{problem} Name its files, or use a glob.")

    async def _matches(self, pattern: str, path: str) -> list[str]:
        absent = names.absent(self._snapshot, pattern, path, self._rev)
        if absent.reason is Reason.FILE_IGNORED or not globs.is_glob(pattern):
            raise absent
        start = names.from_root(self._snapshot, pattern)
        matches = await asyncio.to_thread(globs.expand, self._tree, *start)
        if matches is None:
            raise names.outside(pattern)
        _check_count(len(matches))
        if files := self._discovery.followed(matches):
            return files
        raise Refusal(
            Reason.PATTERN_UNMATCHED,
            f"{names.quoted(pattern)} matches no file in the world. Check the pattern, and add "
            "ignored files with `--include`.",
        )

    async def _add(self, path: str) -> None:
        if path not in self._found:
            project = self._projects.owner_of_file(path)
            self._found[path] = project, await self._discovery.suite_of(project, path)

    def _directory(self, project: Project, suite: Suite) -> str:
        """The caller's place, unless the suite's configuration ties it to its project's."""
        place = self._snapshot.place
        options = any(
            name.startswith("NODE_") and name != "NODE_ENV" for name, _ in suite.variables
        )
        tied = suite.runner not in DIRECT or suite.node_arguments or suite.directory or options
        if (
            not tied
            and globs.is_directory(self._tree, place)
            and self._projects.owner(place, place) is project
            and not self._projects.is_member(project)
        ):
            return place
        return self._discovery.directory(project, suite)

    def selection(self) -> Selection:
        groups: dict[tuple[Project, Suite], pb.Group] = {}
        for path, way in sorted(self._found.items()):
            if clean(path) != path:
                message = f"The name {names.quoted(path)} is not UTF-8, so Node cannot load it."
                raise Refusal(Reason.PROJECT_INVALID, f"{message} Rename the file.")
            if way not in groups:
                groups[way] = self._discovery.group(way[1], self._directory(*way))
            entry = self._tree.entry(path)
            assert entry is not None
            groups[way].files.add(path=path, digest=entry.digest)
        whole = self._from_root and self._discovery.complete
        return Selection([*groups.values()], whole and not any(each.filtered for _, each in groups))


async def select(
    request: DispatchRequest, snapshot: Snapshot, root: str, probe: Probe
) -> Selection:
    _check_count(len(request.files))
    _check_count(len(request.patterns))
    selector = _Selector(request, snapshot, root, probe)
    for name in request.files:
        await selector.add_file(name)
    for pattern in dict.fromkeys(request.patterns):
        await selector.add_pattern(pattern)
    if not request.files and not request.patterns:
        await selector.discover(snapshot.place)
    return selector.selection()
