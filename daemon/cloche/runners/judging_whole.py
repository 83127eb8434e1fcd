"""Turns the outcome of a command that ran whole into one verdict."""

from collections.abc import Sequence
from dataclasses import replace

from cloche.core.groups import name_of
from cloche.runners import file_runs
from cloche.runners.causes import (
    exit_cause,
    fault,
    limit_cause,
    output_tail,
    reported_failures,
    with_error_line,
)
from cloche.runners.formats.declared import add_declared, take_printed
from cloche.runners.places import Places
from cloche.runners.proof import FILE_IN_A_COMMAND, STOPPING, WHOLE_COMMAND, Evidence, is_proven
from cloche.runners.report import FileReport, read_command_report
from cloche.store.trees import Tree
from cloche.v1 import dispatch_pb2
from cloche.v1 import result_pb2 as pb
from cloche_sandbox.job import Limit, Outcome


def _file_failures(seen: Evidence, limit: Limit | None) -> list[pb.Failure]:
    file = seen.file
    failures = reported_failures(file, [])
    if is_proven(FILE_IN_A_COMMAND, seen) or (failures and not file.exit_call and not limit):
        return failures
    if limit:
        cause = "had not finished when the command was stopped"
    elif file.exit_call:
        cause = f"called {file.exit_call[0]} before its natural end"
    elif file.died:
        cause = exit_cause(seen)
    else:
        cause = "ended without proof that it reached its natural end"
    return [*failures, *file.excused, fault(file.path, cause, file)]


def _exit_failures(name: str, seen: Evidence) -> list[pb.Failure]:
    """A runner's exit code counts, whatever the script did with it."""
    for call in seen.report.calls:
        if call.exit_code != 0:
            cause = f"exited with code {call.exit_code}" if call.exit_code else "never ended"
            return [fault(f"`{call.text}`", with_error_line(cause, seen.outcome), seen.file)]
    return [] if is_proven(WHOLE_COMMAND, seen) else [fault(name, exit_cause(seen), seen.file)]


def judge_command(
    group: dispatch_pb2.Group,
    entry: dispatch_pb2.TestFile,
    outcome: Outcome,
    tree: Tree,
    reports: Sequence[pb.KeptFile] = (),
) -> pb.FileRun:
    outcome, printed = take_printed(outcome) if group.report else (outcome, b"")
    report = read_command_report(outcome.report)
    if group.report:
        add_declared(report, group, printed, reports, tree)
    if report.too_large:
        outcome = replace(outcome, limit=Limit.REPORT)
    name, seen = name_of(entry), Evidence(report.shared, report, outcome)
    limit, tail = seen.limit, output_tail(outcome)
    stopped = limit if limit in STOPPING else None
    by_file: list[tuple[FileReport, list[pb.Failure]]] = [
        (file, _file_failures(Evidence(file, report, outcome), stopped)) for file in report.files
    ]
    own = reported_failures(report.shared, [])
    if not own and not stopped and not any(failures for _, failures in by_file):
        own = _exit_failures(name, seen)
    by_file.append((report.shared, own))
    if not stopped and not any(failures for _, failures in by_file):
        limit = None
    if limit:
        by_file.insert(0, (FileReport(), [fault(name, limit_cause(limit, seen), report.shared)]))

    run = pb.FileRun(summary=pb.FileSummary(path=name), output=outcome.output)
    run.output_omitted_bytes = outcome.output_omitted_bytes
    for file, failures in by_file:
        path = file.path or entry.path
        file_runs.add_tests(run, file, path)
        if failures:
            places = Places(path, group.directory, report.world, tree)
            for failure in failures:
                places.locate(failure, tail)
            run.failures.extend(failures)
    # After a test's failure, the end of the output is the runner's own account of it.
    if unexplained := next((each for each in run.failures if not each.test), None):
        unexplained.output = tail
    if (report.unchecked or not report.calls) and not run.tests and not group.report:
        file_runs.add_only_test(run, entry.path, outcome)
    file_runs.conclude(run, limit)
    file_runs.add_usage(run, outcome, None, 1)
    return run
