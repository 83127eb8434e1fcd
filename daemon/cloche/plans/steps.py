"""A script's steps in a plan, and what a failed one adds to the result."""

from collections.abc import Iterator

from cloche.core.limits import LIMITS
from cloche.core.text import clean
from cloche.execution.hints import hint
from cloche.plans.recording import Recording, Script
from cloche.plans.sandboxes import Sandboxes
from cloche.runners.places import uncoloured
from cloche.store.trees import join
from cloche.v1 import result_pb2
from cloche.v1.dispatch_pb2 import FrozenDispatch, Step
from cloche.worlds.packages import MANIFEST
from cloche_sandbox.job import Limit


def steps_of(recording: Recording, calls: int | None = None) -> list[Step]:
    """Those that ran to their end, or only those before so many calls."""
    ran = recording.steps[:-1] if recording.stopped_at or recording.failed else recording.steps
    wanted = [step for step in ran if calls is None or step.calls_before < calls]
    return [
        Step(
            directory=clean(step.directory), command=step.text or "?", reused=not recording.outcome
        )
        for step in wanted[: LIMITS.listed_steps]
    ]


def failed_step(sandboxes: Sandboxes, script: Script, recording: Recording) -> Step:
    outcome = recording.outcome
    assert outcome
    # Steps may run side by side, and a shell can fail with none.
    last = recording.steps[-1].text if len(recording.steps) == 1 and not recording.wanting else ""
    step = Step(
        directory=script.directory,
        command=last or " ".join(script.command),
        exit_code=outcome.exit_code,
        limit=outcome.limit,
        output=uncoloured(outcome.output.decode(errors="replace")),
    )
    if recording.trace:
        run = _run_of(step, step.command)
        step.hint = hint(run, recording.trace, sandboxes.dispatch, sandboxes.image)
    return step


def failed_runs(dispatch: FrozenDispatch) -> Iterator[result_pb2.FileRun]:
    for step in dispatch.steps:
        if step.exit_code or step.limit:
            place = f"{step.directory}: " if step.directory else ""
            yield _run_of(step, f"{place}{step.command} (step)")


def _run_of(step: Step, name: str) -> result_pb2.FileRun:
    cause, verdict = f"exited with code {step.exit_code}", result_pb2.VERDICT_FAILED
    if step.limit == Limit.TIME:
        cause, verdict = "ran past its time limit", result_pb2.VERDICT_TIMED_OUT
    elif step.limit:
        cause, verdict = f"hit the {step.limit} limit", result_pb2.VERDICT_RESOURCE_EXHAUSTED
    failure = result_pb2.Failure(
        file=join(step.directory, MANIFEST),
        message=f"`{step.command}` {cause}.",
        output=step.output,
        hint=step.hint,
    )
    summary = result_pb2.FileSummary(path=name, verdict=verdict, limit=step.limit)
    return result_pb2.FileRun(summary=summary, failures=[failure], output=step.output.encode())
