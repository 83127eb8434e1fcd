"""Runs one package's script with its runners answered, and keeps what that showed by its inputs."""

import asyncio
import functools
import json
import pickle
import re
from dataclasses import astuple, dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING, Any

from cloche.core.env import Env
from cloche.core.groups import Trees
from cloche.core.limits import LIMITS
from cloche.execution.trace import Trace
from cloche.plans import layers
from cloche.plans.processes import NO_STEPS, ProcessTree, RanStep
from cloche.plans.sandboxes import NeedsSteps, Sandboxes, Task
from cloche.reuse.flights import JoinedOutcome, Made
from cloche.reuse.keys import dispatch_key
from cloche.runners.commands import launch_command, take_script_events
from cloche.store.listings import put_listing
from cloche.store.store import Damaged, Missing, Store
from cloche.store.trees import Mode
from cloche.v1.dispatch_pb2 import Services
from cloche.worlds.globs import is_below
from cloche_sandbox.job import Limit, Outcome, Tracking

if TYPE_CHECKING:
    from cloche.plans.events import Start

UNOBSERVED = "this host cannot observe what a script does"

_NOT_FOUND = re.compile(
    rb"(?:sh: (?:line )?(?:\d+: )?|spawn(?:Sync)? )([\w.@+-]+)(?:: (?:command )?not found| ENOENT)"
)
# The layout of a stored `Recording`.
_FORMAT = 2
# These fields of a `Recording` travel as they are.
_PLAIN = ("checks", "skipped", "stopped_at", "whole", "wanting")


class Reach(Enum):
    """How far a script runs. The value is the `stop` of js/command.cjs."""

    # A probe, which ends at the first step.
    FIRST_STEP = "step"
    # A probe, in which steps are answered and not run.
    SURVEY = "survey"
    STEP_AFTER_CALL = "later"
    END = "never"

    @property
    def is_probe(self) -> bool:
        return self in (Reach.FIRST_STEP, Reach.SURVEY)


@dataclass(frozen=True)
class Script:
    """One package's script, and how to start it."""

    directory: str
    command: tuple[str, ...]
    variables: tuple[tuple[str, str], ...]
    run_checks: bool
    # The world that it starts on.
    trees: Trees
    # They follow from its directory.
    services: tuple[Services, ...] = field(default=(), compare=False)

    @property
    def way(self) -> tuple[object, ...]:
        """All that decides how it runs, apart from its world."""
        served = [each.SerializeToString(deterministic=True) for each in self.services]
        return self.directory, self.command, self.variables, self.run_checks, *served

    @property
    def name(self) -> str:
        text = " ".join(self.command)
        return f"{self.directory}: {text}" if self.directory else text


@dataclass(frozen=True)
class RecordedCall:
    """A start of a runner, and the world as it was then."""

    start: "Start"
    trees: Trees
    # The step that started it, if one did.
    wrapper: str = ""
    # The manifest of the services' data, if the script's steps used them.
    service_data: str = ""


@dataclass(frozen=True)
class Recording:
    """What one run of a script showed."""

    final: Trees
    calls: tuple[RecordedCall, ...] = ()
    steps: tuple[RanStep, ...] = ()
    checks: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    # The step at which it was ended.
    stopped_at: str = ""
    # Why the script must run whole.
    whole: str = ""
    # A program or a step that must be answered, if the script is to go on without it.
    wanting: str = ""
    # A recording that is reused has no trace, and an outcome only if it failed.
    outcome: Outcome | None = None
    trace: Trace | None = None
    # All of the outcome, which stands for the run of a script that starts no runner.
    ran: Outcome | None = None

    @property
    def failed(self) -> bool:
        outcome = self.outcome
        return bool(outcome and not self.stopped_at and (outcome.exit_code or outcome.limit))


async def record(
    sandboxes: Sandboxes, script: Script, reach: Reach, skip: frozenset[str], before: str = ""
) -> Recording:
    """Raises NeedsSteps, naming the step that an earlier probe stopped `before`."""
    key = _key(sandboxes, script, reach, skip)
    if reach.is_probe and (imported := await sandboxes.imported(key, script.trees)):
        return _unpacked(imported, script.trees)
    work = functools.partial(_recall_or_run, sandboxes, key, script, reach, skip, before)
    if not reach.is_probe and not sandboxes.stepping:
        # Before T1 no step runs, and none is waited for.
        return (await work()).value

    def move(made: Made[Recording]) -> Recording | None:
        theirs = made.value
        # A step that has no outcome shows as reused.
        outcome = theirs.outcome if theirs.failed else None
        ran = theirs.ran and JoinedOutcome(**vars(theirs.ran))
        with sandboxes.store.gate.passed():
            joined = replace(theirs, outcome=outcome, ran=ran)
            return _moved(sandboxes, joined, made.trees, script.trees)

    shown = "" if reach.is_probe else script.name
    return await sandboxes.once(key, script.trees, work, shown, move)


async def _recall_or_run(
    sandboxes: Sandboxes, key: str, script: Script, reach: Reach, skip: frozenset[str], before: str
) -> Made[Recording]:
    dispatch, is_probe = sandboxes.dispatch, reach.is_probe
    is_reusable = is_probe or sandboxes.image.profile.replay_safe
    # After T1, a probe is one that this request's admission has just made.
    is_recent = is_probe and sandboxes.stepping
    # A survey builds nothing, and only tells the arguments of a script that is replaced.
    may_recall = is_reusable and (not dispatch.fresh or is_recent or reach is Reach.SURVEY)
    if may_recall and (found := await asyncio.to_thread(_recall, sandboxes, key, script.trees)):
        return found
    if not is_probe and not sandboxes.stepping:
        raise NeedsSteps(f"{script.directory}: {before}" if script.directory else before)
    recording = await _run(sandboxes, script, reach, skip)
    # A failure is not reused, unless all that it shows is that a program is not installed.
    is_lacking = recording.failed and recording.wanting
    if is_reusable and recording.trace and (not recording.failed or is_lacking):
        outcome = recording.outcome if is_lacking else None
        kept = pickle.dumps(replace(recording, outcome=outcome, trace=None, ran=None))
        # A script can copy a value of `--env` into a command, and no cache may hold that.
        if sandboxes.env.masked(kept) == kept:
            sandboxes.records.add(key, script.trees, recording.trace.inputs, kept)
        packed = _packed(recording) if _may_travel(recording, script, reach) else b""
        # A profile's variables may be secrets too.
        if packed and Env(dict(sandboxes.image.profile.env)).masked(packed) == packed:
            sandboxes.carried.note(key, script.trees, recording.trace.inputs, packed)
    return Made(recording, script.trees, recording.trace.inputs if recording.trace else None)


def _may_travel(recording: Recording, script: Script, reach: Reach) -> bool:
    """What it wrote or printed cannot go with it. Of a survey, neither is used."""
    if reach is not Reach.FIRST_STEP:
        return reach is Reach.SURVEY
    layers_made = {recording.final, *(call.trees for call in recording.calls)} - {script.trees}
    return not (layers_made or recording.failed)


def _packed(recording: Recording) -> bytes:
    fields = {name: getattr(recording, name) for name in _PLAIN}
    fields["calls"] = [(call.start.model_dump(), call.wrapper) for call in recording.calls]
    fields["steps"] = list(map(astuple, recording.steps))
    return json.dumps(fields | {"failed": recording.failed}).encode()


def _unpacked(value: bytes, trees: Trees) -> Recording:
    from cloche.plans.events import Start

    fields = json.loads(value)
    plain: dict[str, Any] = {name: fields[name] for name in _PLAIN}
    plain |= {name: tuple(each) for name, each in plain.items() if isinstance(each, list)}
    calls = (RecordedCall(Start(**start), trees, wrapper) for start, wrapper in fields["calls"])
    steps = tuple(RanStep(*step) for step in fields["steps"])
    outcome = Outcome(1, None, b"", b"", 0, 0, 0, 0, None) if fields["failed"] else None
    return replace(Recording(trees, tuple(calls), steps, outcome=outcome), **plain)


async def earlier_calls(sandboxes: Sandboxes, script: Script) -> tuple[RecordedCall, ...]:
    """The calls that the script last made before any step, on the same inputs."""
    key = _key(sandboxes, script, Reach.FIRST_STEP, frozenset())
    found = await asyncio.to_thread(_recall, sandboxes, key, script.trees)
    return found.value.calls if found and not found.value.whole else ()


def _key(sandboxes: Sandboxes, script: Script, reach: Reach, skip: frozenset[str]) -> str:
    shared = dispatch_key(sandboxes.dispatch)
    return repr(("script", _FORMAT, shared, script.way, reach.value, sorted(skip)))


def _recall(sandboxes: Sandboxes, key: str, trees: Trees) -> Made[Recording] | None:
    with sandboxes.store.gate.passed():
        if not (found := sandboxes.records.find(key, trees)) or not found.value:
            return None
        sandboxes.inputs.append(found.inputs)
        recording = _moved(sandboxes, pickle.loads(found.value), found.trees, trees)
    return Made(recording, trees, found.inputs) if recording else None


def _moved(
    sandboxes: Sandboxes, recording: Recording, made_on: Trees, trees: Trees
) -> Recording | None:
    """With its layers over other trees, and kept. None if the store has lost one."""
    store = sandboxes.store

    @functools.cache
    def move(layer: Trees) -> Trees:
        if layer == made_on:
            return trees
        _check_stored(store, layer, made_on, store.evictions)
        store.keep((*layer, *made_on))
        sandboxes.kept.add(moved := layers.moved(store, layer, made_on, trees))
        return moved

    try:
        for data in {call.service_data for call in recording.calls} - {""}:
            _check_stored_data(store, data, store.evictions)
            sandboxes.kept.add([data])
        calls = tuple(replace(call, trees=move(call.trees)) for call in recording.calls)
        return replace(recording, calls=calls, final=move(recording.final))
    except (Damaged, Missing):
        return None


@functools.lru_cache(LIMITS.reuse_comparisons)
def _check_stored(store: Store, layer: Trees, made_on: Trees, _evictions: int) -> None:
    if not layers.is_stored(store, layer, made_on):
        raise Missing(layer[0])


@functools.lru_cache(LIMITS.reuse_comparisons)
def _check_stored_data(store: Store, manifest: str, _evictions: int) -> None:
    if not all(store.blobs.has(entry.digest) for _, entry in store.tree(manifest).walk()):
        raise Missing(manifest)


async def _run(
    sandboxes: Sandboxes, script: Script, reach: Reach, skip: frozenset[str]
) -> Recording:
    launch = functools.partial(
        launch_command,
        directory=script.directory,
        command=script.command,
        variables=dict(script.variables),
        run_checks=script.run_checks,
        planning=True,
        stop=reach.value,
        survey=reach is Reach.SURVEY,
        skip=sorted(skip),
    )

    def read(outcome: Outcome, traced: Trace | None) -> Recording:
        if reach is Reach.FIRST_STEP and _falls_short(sandboxes, outcome):
            return Recording(script.trees, stopped_at=script.name)
        recording = _read(sandboxes, script, outcome)
        is_small = len(outcome.report) + len(outcome.output) <= LIMITS.kept_outcome_bytes
        ran = (
            replace(outcome, written=None, history=None, volume=None)
            if is_small and not recording.calls
            else None
        )
        return replace(recording, outcome=_brief(outcome), trace=traced, ran=ran)

    async with sandboxes.store.scratch() as keep_in:
        tracking = {
            Reach.FIRST_STEP: Tracking(keep_in, NO_STEPS),
            Reach.SURVEY: Tracking(keep_in, NO_STEPS),
            Reach.STEP_AFTER_CALL: Tracking(keep_in, NO_STEPS, after_marks=1),
            Reach.END: Tracking(keep_in),
        }[reach]
        task = Task(script.trees, launch, read, tracking)
        if reach.is_probe:
            return await sandboxes.probe(task, LIMITS.script_probe_s)
        return await sandboxes.step(replace(task, services=script.services), script.name)


def _brief(outcome: Outcome) -> Outcome:
    """How it ended, with the start and the end of its output."""
    half = LIMITS.step_output_bytes // 2
    # A compiler's first errors matter most, and its last lines count them.
    head, tail = outcome.output[:half], outcome.output[half:]
    output = head + (b"\n[...]\n" if len(tail) > half else b"") + tail[-half:]
    return replace(
        outcome,
        output=output,
        report=b"",
        observations=None,
        written=None,
        history=None,
        volume=None,
    )


def _falls_short(sandboxes: Sandboxes, probe: Outcome) -> bool:
    """A shell can take its time with no step, or want a probe's missing host path or service."""
    if sandboxes.dispatch.recipes and probe.observations and probe.observations.dialled:
        return True
    paths = probe.observations.paths if probe.observations else ()
    host_paths = sandboxes.image.profile.read_only
    return probe.limit is Limit.TIME or any(is_below(p, h) for h in host_paths for p in paths)


def _read(sandboxes: Sandboxes, script: Script, whole_outcome: Outcome) -> Recording:
    # Its validator takes a tenth of a second to load, which a project with no script is spared.
    from cloche.plans.events import read_starts

    store = sandboxes.store
    try:
        outcome, events = take_script_events(whole_outcome)
        starts = read_starts(events)
    except ValueError:
        return Recording(script.trees, whole="what it reported cannot be read")
    history = outcome.history
    with store.gate.passed():
        writer = layers.LayerWriter(store, script.trees)
        final = script.trees if outcome.written is None else writer.trees(outcome.written)
        marked = [writer.trees(mark.world) for mark in history.marks] if history else []
        for trees in {final, *marked}:
            sandboxes.kept.add(trees)
        data = put_listing(store, outcome.volume) if outcome.volume else ""
        sandboxes.kept.add(filter(None, [data]))
        store.sync()
    missing = _NOT_FOUND.findall(outcome.output[-LIMITS.step_output_bytes :])
    recording = Recording(
        final,
        calls=tuple(
            RecordedCall(start, final, "", data) for start in starts if start.role == "call"
        ),
        steps=tuple(RanStep("", s.text, 0, True, False) for s in starts if s.role == "step"),
        checks=tuple(start.text for start in starts if start.role == "check"),
        skipped=tuple(start.text for start in starts if start.role == "skipped"),
        stopped_at=next((start.text for start in starts if start.stopped), ""),
        whole=UNOBSERVED,
        wanting=missing[-1].decode() if missing and outcome.exit_code else "",
    )
    if not history or not outcome.observations:
        return recording
    tree = ProcessTree(history, starts, outcome.observations.world)
    wanting = recording.wanting and tree.needing(recording.wanting)
    recording = replace(recording, steps=tuple(tree.steps()), wanting=wanting)
    if history.stopped_at is not None and not recording.stopped_at:
        program = history.processes[history.stopped_at].program
        recording = replace(recording, stopped_at=tree.text_of(history.stopped_at), wanting=program)

    by_name = {str(call.start.id): call.start for call in recording.calls}
    calls = []
    reasons = [f"`{s.text}` runs tests by itself" for s in starts if s.role == "tests"]
    for number, (mark, trees) in enumerate(zip(history.marks, marked, strict=True)):
        if start := by_name.pop(mark.name, None):
            calls.append(RecordedCall(start, trees, tree.wrapper(mark), data))
            reasons.append(tree.why_whole(number, mark, functools.partial(_mode, store, trees)))
            if start.altered:
                reasons.append(f"`{start.text}` has other limits, or fewer variables, than a file")
            if _mode(store, trees, start.directory) is None:
                reasons.append(f"`{start.text}` runs outside the source")
            if start.left_outside:
                reasons.append(f"it leaves {start.left_outside[0]} outside the checkout")
    if by_name and not recording.stopped_at:
        reasons.append("a runner was still starting when the script ended")
    return replace(recording, calls=tuple(calls), whole=next(filter(None, reasons), ""))


def _mode(store: Store, trees: Trees, path: str) -> Mode | None:
    tree = store.tree(trees[0])
    entry = None if (real := tree.resolve(path)) is None else tree.entry(real)
    return entry.mode if entry else None
