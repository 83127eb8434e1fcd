"""What the options of a run do to one sandbox's job, and to the runs that come out of it."""

from collections.abc import Mapping, Sequence

from cloche.core.env import GROUP_TEXTS, Env
from cloche.core.verdict import CLEAN
from cloche.execution.written import KeptOutcome
from cloche.runners.asking import FLAGS, needing_a_runner
from cloche.v1 import result_pb2 as pb
from cloche.v1.dispatch_pb2 import Group, RunOptions
from cloche_sandbox.job import Outcome


def revealed(group: Group, env: Env) -> Group:
    """The group as its script made it, with the values that the plan only names."""
    if not env:
        return group
    shown = Group(**{f.name: value for f, value in group.ListFields() if f.name != "files"})
    env.reveal(shown, *GROUP_TEXTS)
    return shown


def check_taken(
    run: pb.FileRun, options: RunOptions, outcome: Outcome, events: Sequence[Mapping[str, object]]
) -> None:
    """Fails a whole command in which a call ignored an option, or no call could take it."""
    if not (names := needing_a_runner(options)):
        return
    calls = outcome.report.count(b'\n["call",')
    took = sum(event.get("role") == "took" for event in events)
    if took < max(calls, 1) and (calls or run.summary.verdict in CLEAN):
        message = (
            f"This command runs whole, and Cloche could not give {FLAGS[names[0]]} to each runner"
            " in it. Name the test files, or leave the option out."
        )
        run.failures.add(file=run.summary.path, message=message)
        if run.summary.verdict in CLEAN:
            run.summary.verdict = pb.VERDICT_FAILED


def add_kept(runs: Sequence[pb.FileRun], outcome: Outcome) -> None:
    """What the files of one sandbox wrote goes with the first that did not pass, or the first."""
    if isinstance(outcome, KeptOutcome):
        keeper = next((run for run in runs if run.failures), runs[0])
        # A failure's attachment may have been asked for too.
        asked_for = {each.path for each in outcome.kept if each.purpose == pb.PURPOSE_OUTPUT}
        attached = [each for each in keeper.kept if each.path not in asked_for]
        del keeper.kept[:]
        keeper.kept.extend([*attached, *outcome.kept])
