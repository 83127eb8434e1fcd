"""Fills in a `FileRun`, in the ways that files and whole commands have in common."""

from collections import Counter

from cloche.runners.report import FileReport
from cloche.v1 import result_pb2 as pb
from cloche_sandbox.job import Limit, Outcome


def add_tests(run: pb.FileRun, file: FileReport, path: str) -> None:
    for test in file.tests:
        test.file = path
    run.tests.extend(file.tests)


def add_only_test(run: pb.FileRun, path: str, outcome: Outcome) -> None:
    """What has no tests of its own is one test, named as it is."""
    status = pb.TEST_STATUS_FAILED if run.failures else pb.TEST_STATUS_PASSED
    wall_ms = round(outcome.wall_s * 1000)
    run.tests.add(file=path, name=run.summary.path, status=status, duration_ms=wall_ms)


def conclude(run: pb.FileRun, limit: Limit | None) -> None:
    """Sets the counts and the verdict, from the tests, the failures and the limit behind them."""
    counts = Counter(test.status for test in run.tests)
    run.counts.passed = counts[pb.TEST_STATUS_PASSED]
    run.counts.failed = counts[pb.TEST_STATUS_FAILED]
    run.counts.skipped = counts[pb.TEST_STATUS_SKIPPED]
    run.counts.todo = counts[pb.TEST_STATUS_TODO]
    if limit:
        timed_out = limit is Limit.TIME
        run.summary.verdict = pb.VERDICT_TIMED_OUT if timed_out else pb.VERDICT_RESOURCE_EXHAUSTED
        run.summary.limit = limit
    elif run.failures:
        run.summary.verdict = pb.VERDICT_FAILED
    else:
        run.summary.verdict = pb.VERDICT_PASSED if run.counts.passed else pb.VERDICT_NO_TESTS


def add_usage(run: pb.FileRun, outcome: Outcome, duration_ms: int | None, sharers: int) -> None:
    wall_ms = round(outcome.wall_s * 1000) if duration_ms is None else duration_ms
    run.summary.duration_ms = run.usage.wall_ms = wall_ms
    run.usage.cpu_ms = round(outcome.cpu_s * 1000 / sharers)
    run.usage.peak_memory_kib = outcome.peak_memory_bytes // 1024
