"""Turns the outcome of one sandbox into a verdict for each of its files."""

from collections.abc import Sequence
from dataclasses import replace

from cloche.core.groups import name_of
from cloche.runners import file_runs
from cloche.runners.attachments import take_attachments
from cloche.runners.causes import exit_cause, fault, limit_cause, output_tail, reported_failures
from cloche.runners.judging_whole import judge_command
from cloche.runners.known import BY_EXIT_CODE, RUNNERS
from cloche.runners.outputs import SHARED, Outputs
from cloche.runners.places import Places, without_own_frames
from cloche.runners.proof import STOPPING, Evidence, is_proven, rule_of
from cloche.runners.report import read_report
from cloche.runners.runner import Runner, Sharing
from cloche.store.trees import Tree
from cloche.v1 import dispatch_pb2
from cloche.v1 import result_pb2 as pb
from cloche_sandbox.job import Limit, Outcome


def _failures(runner: Runner, seen: Evidence) -> list[pb.Failure]:
    """Why the file did not pass. Having no reason is the proof that it did."""
    file, report = seen.file, seen.report
    batched = runner.sharing is not Sharing.NOTHING
    failures = reported_failures(file, report.shared.failures)
    thrown = (*file.failures, *report.shared.failures)
    crashed = any(not each.test for each in thrown) and not file.exit_call
    ended = file.duration_ms is not None if batched else report.end_code is not None
    if is_proven(rule_of(runner), seen) or crashed or (failures and ended):
        return failures
    cause = exit_cause(seen)
    if batched and not file.started:
        unknown = "does not count it as a test file" if report.end_code == 0 else cause
        cause = f"did not run: its runner {unknown}"
    return [*failures, *file.excused, fault(file.path, cause, file)]


def _judge_file(runner: Runner, name: str, seen: Evidence) -> pb.FileRun:
    file, failures, limit = seen.file, _failures(runner, seen), seen.limit
    # A limit that the file lived through explains its failures, but makes none.
    if not failures and limit not in STOPPING:
        limit = None
    if limit:
        failures = [fault(file.path, limit_cause(limit, seen), file), *file.failures]
    run = pb.FileRun(summary=pb.FileSummary(path=name), failures=failures)
    if runner is BY_EXIT_CODE:
        file_runs.add_only_test(run, file.path, seen.outcome)
    else:
        file_runs.add_tests(run, file, file.path)
    file_runs.conclude(run, limit)
    return run


def judge(
    group: dispatch_pb2.Group,
    files: Sequence[dispatch_pb2.TestFile],
    outcome: Outcome,
    tree: Tree,
    reports: Sequence[pb.KeptFile] = (),
) -> list[pb.FileRun]:
    """How each file of one sandbox ended. A whole command is one file, and may write `reports`."""
    outcome, attached = take_attachments(outcome)
    if group.command:
        runs = [judge_command(group, files[0], outcome, tree, reports)]
    else:
        runs = _judge_files(group, files, outcome, tree)
    if failed := next((run for run in runs if run.failures), None):
        failed.kept.extend(attached)
    return runs


def _judge_files(
    group: dispatch_pb2.Group, files: Sequence[dispatch_pb2.TestFile], outcome: Outcome, tree: Tree
) -> list[pb.FileRun]:
    runner = RUNNERS[group.runner]
    paths = [file.path for file in files]
    report = read_report(outcome.report, paths, batched=runner.sharing is not Sharing.NOTHING)
    if report.too_large:
        outcome = replace(outcome, limit=Limit.REPORT)
    outputs = Outputs(outcome, report.markers)
    runs = []
    pairs = list(zip(files, report.files, strict=True))
    if report.bailed and any(each.has_failed for each in report.files):
        pairs = [pair for pair in pairs if pair[1].has_failed or pair[1].duration_ms is not None]
        paths = [file.path for file, _ in pairs]
    for file, reported in pairs:
        # What the runner wrote between files explains only what no finished file does.
        explained = reported.duration_ms is not None and reported.failures and len(files) > 1
        said = replace(
            outcome, output=outputs.of({file.path} if explained else {file.path, SHARED})
        )
        run = _judge_file(runner, name_of(file), Evidence(reported, report, said))
        if run.failures:
            places, tail = Places(file.path, group.directory, report.world, tree), output_tail(said)
            for failure in run.failures:
                places.locate(failure, tail)
            run.failures[0].output = without_own_frames(tail)
        file_runs.add_usage(run, outcome, reported.duration_ms, len(files))
        runs.append(run)
    # The shared output is kept once, with the first file that did not pass.
    keeper = next((run for run in runs if run.failures), runs[0])
    for path, run in zip(paths, runs, strict=True):
        owners = {path, SHARED} if run is keeper else {path}
        run.output = outputs.of(owners)
        run.output_omitted_bytes = (
            outcome.output_omitted_bytes if outputs.cut_short in owners else 0
        )
    return runs
