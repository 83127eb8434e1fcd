"""Takes out of a test's sandbox the files that the caller asked for."""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cloche.core.limits import LIMITS, MIB
from cloche.core.snapshots import is_snapshot, may_be_a_snapshot
from cloche.core.text import clean
from cloche.store.trees import Mode, Tree, join
from cloche.v1 import result_pb2 as pb
from cloche.v1.dispatch_pb2 import RunOptions
from cloche.worlds import globs
from cloche_sandbox.host import Sandbox
from cloche_sandbox.job import Admit, Job, KeptFile, Listing, Outcome, Tracking

TOO_MUCH = (
    f"a run keeps at most {LIMITS.kept_bytes // MIB} MiB, in {LIMITS.kept_files:,} files."
    " Ask for less at a time"
)
NO_SNAPSHOT = (
    "it is no *.snap, *.snapshot or selected test file."
    " If you want it, fetch it with --output and --output-dir"
)


@dataclass(frozen=True)
class KeptOutcome(Outcome):
    """An outcome with the bytes of the files that were wanted."""

    kept: tuple[pb.KeptFile, ...] = ()
    # These match `Group.report_files`.
    reports: tuple[pb.KeptFile, ...] = ()


@dataclass(frozen=True)
class Keeper:
    """Runs one job, and reads what is wanted of the files that it wrote."""

    options: RunOptions
    # The job runs on this world.
    tree: Tree
    # These test files may gain inline snapshots. For a whole command, None stands for any.
    tests: Container[str] | None
    temporary: Path
    report_files: Sequence[str] = ()

    async def run(self, sandbox: Sandbox, job: Job, admit: Admit) -> Outcome:
        if not (keeps_files(self.options) or self.report_files):
            return await sandbox.run(job, admit)
        directory = tempfile.TemporaryDirectory(dir=self.temporary, ignore_cleanup_errors=True)
        try:
            tracking = replace(job.tracking or Tracking(""), keep_in=directory.name)
            outcome = await sandbox.run(replace(job, tracking=tracking), admit)
            kept = await asyncio.to_thread(tuple, self._read(outcome.written or {}))
            # Reports have a room of their own, so that no output crowds them out.
            reader = replace(self, options=RunOptions(outputs=self.report_files))
            listing = outcome.written if self.report_files else None
            reports = await asyncio.to_thread(tuple, reader._read(listing or {}))
        finally:
            await asyncio.shield(asyncio.to_thread(directory.cleanup))
        return replace(KeptOutcome(**vars(outcome)), written=None, kept=kept, reports=reports)

    def _purposes(self, path: str, *, is_removed: bool) -> Iterator["pb.Purpose"]:
        if not is_removed and globs.matches(self.options.outputs, path):
            yield pb.PURPOSE_OUTPUT
        # One that cannot be taken is named, or its test would go on failing with no reason given.
        is_likely = not is_removed and (self.tree.entry(path) or may_be_a_snapshot(path))
        if self.options.update_snapshots and (is_snapshot(path) or is_likely):
            yield pb.PURPOSE_SNAPSHOT

    def _read(self, listing: Listing) -> Iterator[pb.KeptFile]:
        room_bytes, room = LIMITS.kept_bytes, LIMITS.kept_files
        for path, found in written_files(listing, self.tree) if listing else ():
            for purpose in self._purposes(path, is_removed=found is None):
                kept = pb.KeptFile(path=clean(path), purpose=purpose, removed=found is None)
                if kept.path != path:
                    kept.refusal = "its name is not UTF-8"
                elif found and found.kind == "link":
                    kept.refusal = "it is a link"
                elif not room or (found and os.path.getsize(found.source) > room_bytes):
                    kept.refusal = TOO_MUCH
                elif found:
                    kept.content = Path(found.source).read_bytes()
                    if purpose == pb.PURPOSE_SNAPSHOT and self._is_as_given(kept):
                        continue
                    is_taken = is_snapshot(path) or self.tests is None or path in self.tests
                    if purpose == pb.PURPOSE_SNAPSHOT and not is_taken:
                        kept.content, kept.refusal = b"", NO_SNAPSHOT
                yield kept
                if not room:
                    return
                room_bytes, room = room_bytes - len(kept.content), room - 1

    def _is_as_given(self, kept: pb.KeptFile) -> bool:
        entry = self.tree.entry(kept.path)
        return entry is not None and entry.digest == hashlib.sha256(kept.content).hexdigest()


def reports_in(outcome: Outcome) -> Sequence[pb.KeptFile]:
    return outcome.reports if isinstance(outcome, KeptOutcome) else ()


def keeps_files(options: RunOptions) -> bool:
    return bool(options.outputs or options.update_snapshots)


def written_files(
    listing: Listing, tree: Tree, directory: str = ""
) -> Iterator[tuple[str, KeptFile | None]]:
    """Each file or link that a job wrote, and with None each file that it removed."""
    for name, found in sorted(listing.items()):
        if isinstance(found, dict):
            yield from written_files(found, tree, join(directory, name))
        elif found:
            yield join(directory, name), found
    given = tree.children(directory) if globs.is_directory(tree, directory) else {}
    for name in sorted(given.keys() - listing.keys()):
        if given[name].mode is Mode.DIRECTORY:
            yield from written_files({}, tree, join(directory, name))
        else:
            yield join(directory, name), None
