"""Signs the passes that a checkout's runs of commits made or reused.

Test code can forge passes, its own and those of the files that share its sandbox. So one goes out
only if all the code of the run that made it is in a commit, where it can be reviewed.
"""

import functools
import time
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from cloche.core.errors import Reason, Refusal
from cloche.core.groups import Trees, name_of, trees_of
from cloche.core.limits import LIMITS
from cloche.execution.inputs import EVERYTHING, NAMED_GIT, has
from cloche.execution.root_inputs import KNOWN_ROOT
from cloche.ledger.ledger import Ledger
from cloche.reuse import pass_files
from cloche.reuse.carried import CarriedProbes
from cloche.reuse.foreign import Foreign, Offers
from cloche.reuse.keys import command_key, file_keys
from cloche.reuse.passes import Passes
from cloche.reuse.records import Record
from cloche.reuse.survey import WHOLE_GIT
from cloche.store.store import Damaged, Missing
from cloche.v1 import passes_pb2 as pb
from cloche.v1.dispatch_pb2 import FrozenDispatch, Group, TestFile
from cloche.worlds.requested import RequestedWorlds

_PAGE = 100
_UNCOMMITTED = "made by a run that was not of a commit"
_WITH_ENV = "made with `--env`"
_HOLDS_SOURCE = "with coverage that holds source"
_LOST = "no longer stored whole"


@dataclass(frozen=True)
class Exports:
    """Writes files of passes."""

    ledger: Ledger
    worlds: RequestedWorlds
    foreign: Foreign

    def write(self, caller: str, directory: str) -> pb.ExportPassesResponse:
        """Blocks."""
        with self.worlds.commits_of(caller, directory) as (workspace, tree_of):
            export = _Export(self.ledger, self.foreign, functools.cache(tree_of))
            for dispatch in export.runs_in(caller, workspace):
                export.add(dispatch)
        file = export.packer.file()
        file.failed_unix_ms.update(export.failed_unix_ms)
        try:
            data = pass_files.encode(file, self.ledger.keys)
        except ValueError as error:
            message = f"The file is not written, because {error}. Run and export each shard apart."
            raise Refusal(Reason.TOO_MANY_FILES, message) from None
        return pb.ExportPassesResponse(
            file=data,
            passes=len(export.packer),
            left_out=Counter(export.left_out.values()),
            key_id=self.ledger.keys.key_id,
            failures=len(file.failed_unix_ms),
        )


class _Export:
    """One file, while it is put together."""

    def __init__(self, ledger: Ledger, foreign: Foreign, tree_of: Callable[[str], str]) -> None:
        self.packer = pass_files.Packer()
        self.failed_unix_ms: dict[str, int] = {}
        # These two are by a pass's key and the operation that made it.
        self.left_out: dict[tuple[str, str], str] = {}
        self._taken = set[tuple[str, str]]()
        self._ledger = ledger
        self._foreign = foreign
        self._tree_of = tree_of
        self._commit_of = functools.cache(self._find_commit)

    def runs_in(self, caller: str, workspace: str) -> Iterator[FrozenDispatch]:
        """The settled runs of its last few commits, newest first."""
        oldest_ms = (time.time() - self._foreign.records.age_s) * 1000
        before, commits = None, set[str]()
        for _ in range(LIMITS.searched_operations // _PAGE):
            page = self._ledger.operations(caller, before, _PAGE)
            for _, each in page:
                if each.workspace == workspace and (commit := self._commit_of(each.operation_id)):
                    commits.add(commit)
                    if len(commits) > LIMITS.exported_commits:
                        return
                    stored = self._ledger.operation(each.operation_id)
                    assert stored
                    yield stored.dispatch
            if not page or page[-1][1].prepared_unix_ms < oldest_ms:
                return
            before = page[-1][0]

    def add(self, dispatch: FrozenDispatch) -> None:
        groups = [(group, group.files) for group in dispatch.groups]
        keys, offers = file_keys(dispatch, groups), self._foreign.offers(dispatch, groups)
        with suppress(Refusal):  # Its toolchain or its profile is no longer stored.
            for group in dispatch.groups:
                trees = trees_of(dispatch, group)
                passes = (
                    (_for(group, each), record)
                    for file in group.files
                    if not file.never_reuse
                    for each, record in self._holding(keys[name_of(file)], file, trees, offers)
                )
                self._pack(passes, trees, offers)
            for each, record in CarriedProbes(self._foreign, dispatch).to_export():
                # Under some profiles a probe has another root than a test.
                if has(record.inputs, KNOWN_ROOT):
                    self._pack([(each, record)], record.trees, offers)

    def _pack(self, passes: Iterable[tuple[pb.Pass, Record]], trees: Trees, offers: Offers) -> None:
        named = (((each.key, each.operation_id or each.commit), each, r) for each, r in passes)
        new = {
            name: (each, travelling_inputs(record.inputs))
            for name, each, record in named
            if name not in self._taken
        }
        try:
            if new:
                surveying = self._foreign.imports.surveying
                self.packer.add([*new.values()], surveying, trees, offers.root)
            self._taken.update(new)
        except (Damaged, Missing):
            self.left_out |= {name: _LOST for name, (each, _) in new.items() if not each.probe}

    def _holding(
        self, key: str, file: TestFile, trees: Trees, offers: Offers
    ) -> list[tuple[pb.Pass, Record]]:
        """The caller's own passes, or else those that it imported. Shared ones are not its own."""
        records, name = self._foreign.records, name_of(file)
        earlier = records.load(key)
        if failed_s := [each.time_s for each in earlier if each.value is None]:
            self.failed_unix_ms[offers.keys[name]] = int(max(failed_s) * 1000)
        same = [each for each in earlier if not records.difference(each, trees)]
        if any(each.value is None for each in same):
            return []
        made = ((self._pass(key, offers.keys[name], each, offers.dispatch), each) for each in same)
        own = [(each, record) for each, record in made if each]
        imported = offers.imported(offers.keys[name], trees)
        return own or [each for each in imported if not isinstance(each, str)]

    def _pass(
        self, key: str, travelling_key: str, record: Record, dispatch: FrozenDispatch
    ) -> pb.Pass | None:
        run = Passes(self._foreign.cache).load(key, record.value or b"")
        if not (commit := self._commit_of(record.operation_id)):
            why = _UNCOMMITTED
        elif dispatch.options.env:
            # It could serve nobody else, and its tests' names may hold what a secret gave.
            why = _WITH_ENV
        elif not run or not has(record.inputs, KNOWN_ROOT):
            why = _LOST
        elif run.measured.is_covered and run.measured.parts:
            why = _HOLDS_SOURCE
        else:
            return pb.Pass(
                key=travelling_key,
                run=pass_files.records_of(run),
                passed_unix_ms=int(record.time_s * 1000),
                operation_id=record.operation_id,
                commit=commit,
                is_numbered=record.is_numbered,
            )
        self.left_out[travelling_key, record.operation_id] = why
        return None

    def _find_commit(self, operation_id: str) -> str:
        """The commit of this repo that a settled run was on, with nothing edited or included."""
        stored = self._ledger.operation(operation_id)
        if not stored or not stored.settled:
            return ""
        world = stored.prepared.dispatch.world
        is_clean = world.base_commit and self._tree_of(world.base_commit) == world.git_tree
        return world.base_commit if is_clean and not world.included else ""


def _for(group: Group, each: pb.Pass) -> pb.Pass:
    """With what lets a planner elsewhere take the command whole, without running it first."""
    if group.command and not group.report and not each.command_key:
        each.command_key = command_key(group.directory, group.command, group.files[0].digest)
        each.why_whole = group.why_whole
    return each


def travelling_inputs(inputs: bytes) -> bytes:
    """Two tokens together stand for all of `.git`, which an observation needs one for."""
    if has(inputs, EVERYTHING) and has(inputs, NAMED_GIT):
        return inputs + array("I", [WHOLE_GIT]).tobytes()
    return inputs
