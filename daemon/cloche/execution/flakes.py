"""Tells which tests have both passed and failed, over several runs of one file."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from cloche.core.limits import LIMITS
from cloche.core.verdict import CLEAN
from cloche.v1 import result_pb2 as pb

_Item = TypeVar("_Item", pb.Failure, pb.TestRecord)


class History:
    """How a file's tests have ended on the same inputs. The name "" stands for the file itself."""

    def __init__(self) -> None:
        self._failures: dict[str, pb.Failure] = {}
        self._passed = set[str]()
        # Every test has passed, and so have the hooks, which have no records of their own.
        self.all_passed = False

    def add(self, run: pb.FileRun) -> None:
        for failure in (*run.failures, *run.flaky):
            if failure.test not in self._failures:
                self._failures[failure.test] = copy = pb.Failure()
                copy.CopyFrom(failure)
        self._passed |= _passed_in(run)
        self._passed |= {each.test for each in (*run.failures, *run.flaky) if each.flaky}
        self.all_passed |= run.summary.verdict in CLEAN

    def mark(self, run: pb.FileRun) -> None:
        """Says in a run that was added which of its tests are flaky."""
        failing = {failure.test for failure in run.failures}
        flaky = {name for name in self._failures if self.all_passed or name in self._passed}
        for failure in run.failures:
            failure.flaky = failure.test in flaky
        del run.flaky[:]
        run.flaky.extend(self._failures[name] for name in sorted(flaky - failing))
        for failure in run.flaky:
            failure.flaky = True
        run.counts.flaky = len(flaky)

    def encode(self) -> bytes:
        """The failures and the names that passed each get half of the room."""
        passed = (pb.TestRecord(name=name, status=pb.TEST_STATUS_PASSED) for name in self._passed)
        verdict = pb.VERDICT_PASSED if self.all_passed else pb.VERDICT_FAILED
        stored = pb.FileRun(summary=pb.FileSummary(verdict=verdict))
        stored.flaky.extend(_fitting(self._failures.values()))
        stored.tests.extend(_fitting(passed))
        return stored.SerializeToString()

    def add_encoded(self, data: bytes) -> None:
        self.add(pb.FileRun.FromString(data))


def _fitting(items: Iterable[_Item]) -> Iterator[_Item]:
    room_bytes = LIMITS.flake_history_bytes // 2
    for item in items:
        if (room_bytes := room_bytes - item.ByteSize()) < 0:
            return
        yield item


def _passed_in(run: pb.FileRun) -> set[str]:
    """Two tests can have one name, and then it has passed only if both have."""
    passed = {test.name for test in run.tests if test.status == pb.TEST_STATUS_PASSED}
    failed = {test.name for test in run.tests if test.status == pb.TEST_STATUS_FAILED}
    return passed - failed - {failure.test for failure in run.failures}
