"""The positive-proof rule: a file passes only if it is known to have ended well."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from cloche.runners.places import Places, uncoloured
from cloche.runners.report import (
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

# These load all their files into one realm, where each can set up or upset the others.
TOGETHER = (dispatch_pb2.RUNNER_MOCHA, dispatch_pb2.RUNNER_TAPE)
BATCHED = (dispatch_pb2.RUNNER_JEST, dispatch_pb2.RUNNER_VITEST, *TOGETHER)

# Linux's numbers, whatever the host: the outcome may come from a fleet worker.
_SIGNALS = {1: "HUP", 2: "INT", 3: "QUIT", 4: "ILL", 5: "TRAP", 6: "ABRT", 9: "KILL", 11: "SEGV"}
_SIGNALS |= {13: "PIPE", 15: "TERM"}
_UNSETTLED_AWAIT = 13
_ABORTED = 128 + 6
# After these the report is not whole, however the process ended.
_STOPPING = (Limit.TIME, Limit.REPORT)
_PARENT = re.compile(r"\d+ subtests? failed")
_ERROR_LINE = re.compile(
    r"^ ?(?:Exception during run: |✖ )?(?:\w*Error\b|(?:FATAL )?ERROR|not ok |\S*node: ).*",
    re.MULTILINE,
)
_HEAP_FULL = re.compile(rb"^FATAL ERROR: [^\n]{0,200}out of memory", re.MULTILINE)


def output_tail(outcome: Outcome) -> str:
    return uncoloured(outcome.output[-OUTPUT_TAIL_BYTES:].decode(errors="replace"))


def _exit_code(file: FileReport, outcome: Outcome) -> int:
    return outcome.exit_code if file.died is None else file.died


def _limit(file: FileReport, report: Report, outcome: Outcome) -> Limit | None:
    if file.expired_ms is not None:
        return Limit.TIME
    # In a batch, a limit belongs to the files that had not finished.
    if file.duration_ms is not None and any(each.duration_ms is None for each in report.files):
        return None
    # V8 gives up at its own heap limit, which can be below the profile's.
    aborted = outcome.limit is None and _exit_code(file, outcome) == _ABORTED
    if aborted and _HEAP_FULL.search(outcome.output[-16 * OUTPUT_TAIL_BYTES :]):
        return Limit.MEMORY
    return outcome.limit


def _limit_cause(limit: Limit, file: FileReport, outcome: Outcome) -> str:
    if limit is not Limit.TIME:
        return f"hit the {limit} limit"
    seconds = outcome.wall_s if file.expired_ms is None else file.expired_ms / 1000
    cause = f"ran past its time limit, after {seconds:.1f} s"
    if file.tests and not file.running:
        cause += ", with no test running: a hook, server, timer or child process kept it alive"
    return cause


def _exit_cause(file: FileReport, report: Report, outcome: Outcome) -> str:
    code = _exit_code(file, outcome) or report.end_code or 0
    if call := file.exit_call or report.shared.exit_call:
        cause = f"called {call[0]} before its natural end"
    elif (report.end_code is None or file.died) and code - 128 in _SIGNALS:
        cause = f"was ended by SIG{_SIGNALS[code - 128]}"
    elif code == _UNSETTLED_AWAIT:
        cause = f"exited with code {code}, as Node does when a top-level await never settles"
    elif code:
        cause = f"exited with code {code}"
    else:
        cause = "ended without proof that it reached its natural end"
    said = code and _ERROR_LINE.search(output_tail(outcome))
    return f"{cause}: {said[0].strip()}" if said else cause


def _fault(path: str, cause: str, file: FileReport) -> pb.Failure:
    running = bounded(" > ".join(file.running), NAME_CHARACTERS)
    during = f' (while "{running}" was running)' if running else ""
    stack = file.exit_call[1] if file.exit_call else ""
    return pb.Failure(message=bounded(f"{path} {cause}{during}"), stack=stack)


def _is_proven(
    runner: dispatch_pb2.Runner, file: FileReport, report: Report, outcome: Outcome
) -> bool:
    """Whether the file is known to have reached a clean end."""
    if runner == dispatch_pb2.RUNNER_SCRIPT:
        return outcome.exit_code == 0 and bool(report.world) and not report.end_code
    ended = outcome.exit_code == 0 and report.end_code == 0
    if runner not in BATCHED:
        return ended and outcome.limit not in _STOPPING
    if file.duration_ms is None or file.died is not None or file.expired_ms is not None:
        return False
    if runner in TOGETHER:
        return ended and outcome.limit not in _STOPPING
    # A limit that stopped the batch in a later file is that file's.
    return ended or (outcome.limit is not None and _limit(file, report, outcome) is None)


def _failures(
    runner: dispatch_pb2.Runner, path: str, file: FileReport, report: Report, outcome: Outcome
) -> list[pb.Failure]:
    """Why the file did not pass. Empty is the proof that it did."""
    failures = [*file.failures, *report.shared.failures]
    crashed = any(not each.test for each in failures) and not file.exit_call
    # A parent that failed through its subtests adds nothing to them.
    failures += [
        each for each in file.consequences if not (failures and _PARENT.match(each.message))
    ]
    if not failures and any(test.status == pb.TEST_STATUS_FAILED for test in file.tests):
        failures.append(_fault(path, "has a failing test", file))
    ended = file.duration_ms is not None if runner in BATCHED else report.end_code is not None
    if _is_proven(runner, file, report, outcome) or crashed or (failures and ended):
        return failures
    cause = _exit_cause(file, report, outcome)
    if runner in BATCHED and not file.started:
        unknown = "does not count it as a test file" if report.end_code == 0 else cause
        cause = f"did not run: its runner {unknown}"
    return [*failures, *file.excused, _fault(path, cause, file)]


def _judge_file(
    runner: dispatch_pb2.Runner, path: str, file: FileReport, report: Report, outcome: Outcome
) -> pb.FileRun:
    run = pb.FileRun()
    run.summary.path = path
    failures = _failures(runner, path, file, report, outcome)
    limit = _limit(file, report, outcome)
    if limit and (failures or limit in _STOPPING):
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
    report = read_report(
        outcome.report, [file.path for file in files], batched=group.runner in BATCHED
    )
    if report.too_large:
        outcome = replace(outcome, limit=Limit.REPORT)
    runs = []
    for file, reported in zip(files, report.files, strict=True):
        run = _judge_file(group.runner, file.path, reported, report, outcome)
        if run.failures:
            places, tail = (
                Places(file.path, group.directory, report.world, tree),
                output_tail(outcome),
            )
            for failure in run.failures:
                places.locate(failure, tail)
            # In a batch, the end of the output is seldom that of a file that finished.
            if len(files) == 1 or reported.duration_ms is None:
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
