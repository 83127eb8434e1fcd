"""The positive-proof rule: a file passes only if it is known to have ended well."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cloche.execution.runners.places import Places, uncoloured
from cloche.execution.runners.report import (
    NAME_CHARACTERS,
    FileReport,
    Report,
    bounded,
    read_report,
)
from cloche.v1 import dispatch_pb2
from cloche.v1 import result_pb2 as pb
from cloche_sandbox.job import Limit, Outcome

if TYPE_CHECKING:
    from cloche.store.trees import Tree

OUTPUT_TAIL_BYTES = 4_096

BATCHED = (dispatch_pb2.RUNNER_JEST, dispatch_pb2.RUNNER_VITEST)

# Linux's numbers, whatever the host: the outcome may come from a fleet worker.
_SIGNALS = {1: "HUP", 2: "INT", 3: "QUIT", 4: "ILL", 5: "TRAP", 6: "ABRT", 9: "KILL", 11: "SEGV"}
_SIGNALS |= {13: "PIPE", 15: "TERM"}
_UNSETTLED_AWAIT = 13
_ABORTED = 128 + 6
_ERROR_LINE = re.compile(r"^(?:\w*Error\b|FATAL ERROR|not ok |\S*node: ).*", re.MULTILINE)
_HEAP_FULL = re.compile(rb"^FATAL ERROR: [^\n]{0,200}out of memory", re.MULTILINE)


def output_tail(outcome: Outcome) -> str:
    return uncoloured(outcome.output[-OUTPUT_TAIL_BYTES:].decode(errors="replace"))


def _limit(outcome: Outcome) -> Limit | None:
    # V8 gives up at its own heap limit, which can be below the profile's.
    if outcome.limit is None and outcome.exit_code == _ABORTED:
        return (
            Limit.MEMORY if _HEAP_FULL.search(outcome.output[-16 * OUTPUT_TAIL_BYTES :]) else None
        )
    return outcome.limit


def _limit_cause(limit: Limit, file: FileReport, outcome: Outcome) -> str:
    if limit is not Limit.TIME:
        return f"hit the {limit} limit"
    cause = f"ran past its time limit, after {outcome.wall_s:.1f} s"
    if file.tests and not file.running:
        cause += ", with no test running: a hook, server, timer or child process kept it alive"
    return cause


def _exit_cause(report: Report, outcome: Outcome) -> str:
    code = outcome.exit_code or report.end_code or 0
    if report.exit_call:
        return f"called {report.exit_call[0]} before its natural end"
    if report.end_code is None and code - 128 in _SIGNALS:
        cause = f"was ended by SIG{_SIGNALS[code - 128]}"
    elif code == _UNSETTLED_AWAIT:
        cause = f"exited with code {code}: a top-level await never settled"
    elif code:
        cause = f"exited with code {code}"
    else:
        cause = "exited without proof that it reached its natural end"
    said = _ERROR_LINE.search(output_tail(outcome))
    return f"{cause}: {said[0]}" if said else cause


def _fault(path: str, cause: str, file: FileReport, stack: str = "") -> pb.Failure:
    running = bounded(" > ".join(file.running), NAME_CHARACTERS)
    during = f' (while "{running}" was running)' if running else ""
    return pb.Failure(message=bounded(f"{path} {cause}{during}"), stack=stack)


def _copy(failure: pb.Failure) -> pb.Failure:
    copy = pb.Failure()
    copy.CopyFrom(failure)
    return copy


def _failures(
    runner: dispatch_pb2.Runner, path: str, file: FileReport, report: Report, outcome: Outcome
) -> list[pb.Failure]:
    """Why the file did not pass within its limits. Empty is the proof that it did."""
    failures = [*file.failures, *map(_copy, report.shared.failures)]
    # A parent that failed only through its subtests adds nothing to them.
    failures += [
        each for each in file.consequences if not failures or "subtest" not in each.message
    ]
    if not failures and any(test.status == pb.TEST_STATUS_FAILED for test in file.tests):
        failures.append(_fault(path, "has a failing test", file))
    clean_exit = outcome.exit_code == 0 and not report.end_code
    if runner == dispatch_pb2.RUNNER_SCRIPT:
        proven, explained = clean_exit and bool(report.world), bool(failures)
    elif runner in BATCHED:
        # A failure in one file sets the exit code of its whole batch.
        blamed = any(each.failures for each in report.files)
        proven = file.duration_ms is not None and (
            (report.end_code is not None and (clean_exit or blamed))
            or any(each.duration_ms is None and each.started for each in report.files)
        )
        explained = any(not each.test for each in failures)
    else:
        proven = clean_exit and report.end_code is not None
        crashed = any(not each.test for each in failures) and not report.exit_call
        explained = crashed or (bool(failures) and report.end_code is not None)
    if not proven and not explained:
        cause = _exit_cause(report, outcome)
        if runner in BATCHED and not file.started:
            cause = f"did not run: its runner {cause}"
        stack = report.exit_call[1] if report.exit_call else ""
        failures += [*file.excused, _fault(path, cause, file, stack)]
    return failures


def _judge_file(
    runner: dispatch_pb2.Runner, path: str, file: FileReport, report: Report, outcome: Outcome
) -> pb.FileRun:
    run = pb.FileRun()
    run.summary.path = path
    failures = _failures(runner, path, file, report, outcome)
    limit = _limit(outcome)
    stopped = limit in (Limit.TIME, Limit.REPORT) and runner not in BATCHED
    # In a batch, a limit belongs to the files that had not finished.
    unfinished = file.duration_ms is None or all(
        each.duration_ms is not None for each in report.files
    )
    if limit and (failures or stopped) and unfinished:
        timed_out = limit is Limit.TIME
        run.summary.verdict = pb.VERDICT_TIMED_OUT if timed_out else pb.VERDICT_RESOURCE_EXHAUSTED
        run.summary.limit = limit
        failures = [_fault(path, _limit_cause(limit, file, outcome), file), *file.failures]
    elif failures:
        run.summary.verdict = pb.VERDICT_FAILED
    wall_ms = round(outcome.wall_s * 1000)
    run.summary.duration_ms = wall_ms if file.duration_ms is None else file.duration_ms
    if runner == dispatch_pb2.RUNNER_SCRIPT:
        status = pb.TEST_STATUS_FAILED if failures else pb.TEST_STATUS_PASSED
        file.tests = [pb.TestRecord(name=path, status=status, duration_ms=wall_ms)]
    for test in file.tests:
        test.file = path
    run.tests.extend(file.tests)
    run.failures.extend(failures)
    counts = Counter(test.status for test in file.tests)
    run.counts.passed = counts[pb.TEST_STATUS_PASSED]
    run.counts.failed = counts[pb.TEST_STATUS_FAILED]
    run.counts.skipped = counts[pb.TEST_STATUS_SKIPPED]
    run.counts.todo = counts[pb.TEST_STATUS_TODO]
    if not failures:
        run.summary.verdict = pb.VERDICT_PASSED if run.counts.passed else pb.VERDICT_NO_TESTS
    return run


def judge(
    group: dispatch_pb2.Group, files: Sequence[dispatch_pb2.TestFile], outcome: Outcome, tree: Tree
) -> list[pb.FileRun]:
    """How each file of one sandbox ended."""
    report = read_report(outcome.report, len(files))
    runs = []
    for file, reported in zip(files, report.files, strict=True):
        run = _judge_file(group.runner, file.path, reported, report, outcome)
        if run.failures:
            places, tail = Places(file.path, report.world, tree), output_tail(outcome)
            for failure in run.failures:
                places.locate(failure, tail)
            run.failures[0].output = tail
        run.usage.wall_ms = run.summary.duration_ms
        run.usage.cpu_ms = round(outcome.cpu_s * 1000 / len(files))
        run.usage.peak_memory_kib = outcome.peak_memory_bytes // 1024
        runs.append(run)
    # A batch has one output, kept once: with its first file that did not pass.
    keeper = next((run for run in runs if run.failures), runs[0])
    keeper.output = outcome.output
    keeper.output_omitted_bytes = outcome.output_omitted_bytes
    return runs
