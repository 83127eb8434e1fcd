"""Compares the tests of a run with those of its base commit. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from google.protobuf.message import Message

from cloche.core.limits import LIMITS
from cloche.core.result_json import json_size
from cloche.core.text import shorten
from cloche.core.verdict import CLEAN
from cloche.v1 import result_pb2 as pb

# A test is known by its file and its name. Several can share both, so they are counted.
Test = tuple[str, str]
_M = TypeVar("_M", bound=Message)
_RAN = (pb.TEST_STATUS_PASSED, pb.TEST_STATUS_FAILED)


def listed(items: Iterable[_M]) -> list[_M]:
    """The first few, which leave a result its room for failures."""
    kept: list[_M] = []
    room = LIMITS.listed_bytes
    for item in items:
        if (room := room - json_size(item)) < 0 or len(kept) == LIMITS.receipt_names:
            break
        kept.append(item)
    return kept


class _Tests:
    """The tests of one side."""

    def __init__(self) -> None:
        self.declared = Counter[Test]()
        self.ran = Counter[Test]()
        # A run is a file, or a command with all of its files.
        self.runs_of = defaultdict[str, set[str]](set)

    def add(self, run_name: str, records: Iterable[pb.TestRecord]) -> None:
        for record in records:
            self.runs_of[record.file].add(run_name)
            # The archive has a nameless failed record for each fault of a file.
            if record.name or record.status != pb.TEST_STATUS_FAILED:
                self.declared[record.file, record.name] += 1
                self.ran[record.file, record.name] += record.status in _RAN


class Comparer:
    """Takes the base's archive first, and then each file of the run as it ends."""

    def __init__(
        self,
        about: pb.Comparison,
        blocks: Iterable[tuple[str, pb.FileRun]],
        is_deleted: Callable[[str], bool],
    ) -> None:
        self._about = about
        self._before, self._now = _Tests(), _Tests()
        self._failed_before = Counter[Test]()
        self._failed = set[Test]()
        self._ended = set[str]()
        # These stopped early, so a test that they lack may yet be there.
        self._cut_short = set[str]()
        for name, block in blocks:
            self._before.add(name, block.tests)
            self._failed_before.update((each.file, each.test) for each in block.failures)
        self._deleted = set(filter(is_deleted, self._before.runs_of))

    def mark(self, run: pb.FileRun) -> None:
        """Says of each failure whether the base has it too."""
        name = run.summary.path
        self._now.add(name, run.tests)
        self._ended.add(name)
        failing = Counter((t.file, t.name) for t in run.tests if t.status == pb.TEST_STATUS_FAILED)
        run.counts.failed_before = (failing & self._failed_before).total()
        self._failed.update(failing)
        seen = Counter[Test]()
        for failure in run.failures:
            seen[test := (failure.file, failure.test)] += 1
            failure.failed_before = seen[test] <= self._failed_before[test]
        if run.summary.verdict not in CLEAN and (not failing or seen.keys() - failing.keys()):
            self._cut_short.add(name)

    def comparison(self, *, is_partial: bool) -> pb.Comparison:
        """In a partial run, a file that did not run may be in the suite all the same."""
        before, now = self._before, self._now
        missing = before.declared - now.declared
        # A test that has moved to another file is still there.
        moved = Counter(name for _, name in (now.ran - before.declared).elements())
        removed = []
        for file, name in sorted(missing.elements()):
            runs = before.runs_of[file] | now.runs_of[file]
            if runs & self._cut_short or self._is_below_a_failure(file, name):
                continue
            if is_partial and not runs & self._ended and file not in self._deleted:
                continue
            if moved[name]:
                moved[name] -= 1
            else:
                removed.append((file, name))
        skipped = sorted(((before.ran - now.ran) - missing).elements())
        still_there = (runs for file, runs in before.runs_of.items() if file not in self._deleted)
        due = {name for runs in still_there for name in runs}
        comparison = pb.Comparison(
            files=len(due),
            files_run=len(due & self._ended),
            removed=listed(map(_named, removed)),
            removed_count=len(removed),
            newly_skipped=listed(map(_named, skipped)),
            newly_skipped_count=len(skipped),
        )
        comparison.MergeFrom(self._about)
        return comparison

    def _is_below_a_failure(self, file: str, name: str) -> bool:
        """A test that throws declares no more subtests."""
        while name := name.rpartition(" > ")[0]:
            if (file, name) in self._failed:
                return True
        return False


def _named(test: Test) -> pb.Comparison.Test:
    file, name = (shorten(text, LIMITS.receipt_name_characters) for text in test)
    return pb.Comparison.Test(file=file, name=name)
