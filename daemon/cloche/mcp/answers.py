"""Results and archive pages, cut to fit a small context. The classes are the tools' schemas."""

import json
from collections.abc import Iterable
from itertools import accumulate, islice
from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic cannot read typing's before Python 3.12.

from cloche.client.kept import Delivery
from cloche.core.borrowed import whose
from cloche.core.failures import both_ends, grouped, is_of_command
from cloche.core.groups import name_of
from cloche.core.proto_json import to_json
from cloche.core.text import shorten
from cloche.core.verdict import CLEAN
from cloche.v1 import result_pb2 as pb
from cloche.v1.archive_pb2 import ArchiveReadResponse
from cloche.v1.service_pb2 import AdmitResponse

FAILURES_CHARACTERS = 6000
# Each list beside the failures has this much, and takes it from their room.
LIST_CHARACTERS = 600
OUTPUT_CHARACTERS = 1500
FIRST_FIELD_CHARACTERS = 700
LATER_FIELD_CHARACTERS = 200
COMMAND_OUTPUT_CHARACTERS = 3000
FILES_SHOWN = 10
PLANNED_SHOWN = 20


class Failure(TypedDict, total=False):
    """A test that failed, or with no `test`, a file, a build step or a command."""

    test: str
    file: str
    line: int
    message: str
    expected: str
    actual: str
    hint: str
    source: str
    stack: str
    output: str
    project: str
    flaky: bool
    failed_before: bool
    same_error_elsewhere: int


class Coverage(TypedDict, total=False):
    """Each total is "covered/all"."""

    lines: str
    functions: str
    branches: str
    unmeasured: list[str]
    unrun_changed_lines: int
    unrun_changes: list[str]


class Comparison(TypedDict, total=False):
    """How the tests differ from those of the `base` commit."""

    commit: str
    verdict: str
    removed_count: int
    removed: list[str]
    newly_skipped_count: int
    newly_skipped: list[str]
    ran_with_present: list[str]


class Answer(TypedDict):
    """A run's result. PASSED covers the project only when `whole_suite` is true."""

    verdict: str
    whole_suite: NotRequired[bool]
    not_run: NotRequired[list[str]]
    borrowed_dependencies: NotRequired[str]
    failures: NotRequired[list[Failure]]
    failures_not_shown: NotRequired[int]
    flaky: NotRequired[list[str]]
    output: NotRequired[str]
    coverage: NotRequired[Coverage]
    base: NotRequired[Comparison]
    snapshots: NotRequired[dict[str, list[str]]]
    error: NotRequired[str]
    other_files_not_passed: NotRequired[dict[str, str]]
    counts: dict[str, int]
    operation_id: str
    world: NotRequired[str]
    archive: NotRequired[str]
    next: NotRequired[str]


class Plan(TypedDict, total=False):
    """What a run would do. While there are `steps_to_run`, its files are not known."""

    steps_to_run: list[str]
    failed_steps: list[str]
    files: int
    files_to_reuse: int
    files_to_run: dict[str, str]
    whole_commands: dict[str, str]
    whole_suite: bool
    not_run: list[str]


class Page(TypedDict, total=False):
    """Part of an archive."""

    files: list[dict[str, Any]]
    texts: list[dict[str, Any]]
    tests: list[dict[str, Any]]
    next_page_token: str


def running(operation_id: str) -> Answer:
    advice = "It is still running. Call get_result with this operation_id."
    return {"verdict": "RUNNING", "counts": {}, "operation_id": operation_id, "next": advice}


def answer(result: pb.Result, snapshots: Delivery | None = None) -> Answer:
    reply: Answer = {
        "verdict": _name(result.verdict),
        "failures": [],
        "counts": {"passed": 0, "failed": 0} | to_json(result.counts),
        "operation_id": result.operation_id,
        "world": result.world_digest[:12],
    }
    bare = _size(reply)
    _add_asked(reply, result, snapshots)
    shown = reply["failures"] = _failures(result, FAILURES_CHARACTERS + bare - _size(reply))
    explained = {failure["file"] for failure in shown}
    others = [
        file for file in result.files if file.verdict not in CLEAN and file.path not in explained
    ]
    if result.HasField("whole_suite"):
        reply["whole_suite"] = result.whole_suite
    if result.not_run:
        reply["not_run"] = _some(result.not_run)
    if hidden := len(result.failures) - len(shown) + result.omitted.failures:
        reply["failures_not_shown"] = hidden
    if result.HasField("error"):
        reply["error"] = shorten(result.error.message, FIRST_FIELD_CHARACTERS)
    if others:
        reply["other_files_not_passed"] = {
            shorten(file.path, LATER_FIELD_CHARACTERS): _name(file.verdict)
            for file in others[:FILES_SHOWN]
        }
    if result.archives:
        reply["archive"] = result.archives[0].uri
        if shown:
            reply["next"] = "archive_read has the whole output (read) and every failure (query)."
    return reply


def _add_asked(reply: Answer, result: pb.Result, snapshots: Delivery | None) -> None:
    if borrowed := whose(result.borrowed_dependencies):
        reply["borrowed_dependencies"] = borrowed
    if result.flaky:
        reply["flaky"] = _brief(f"{_title(f.file, f.test)}: {f.message}" for f in result.flaky)
    if result.output:
        reply["output"] = result.output[-OUTPUT_CHARACTERS:]
    if result.HasField("coverage"):
        reply["coverage"] = _coverage(result.coverage)
    if result.HasField("base"):
        reply["base"] = _comparison(result.base)
    if snapshots:
        refused = (f"{path}: {why}" for path, why in snapshots.refused.items())
        reply["snapshots"] = {
            "written": _brief(snapshots.written),
            "removed": _brief(snapshots.removed),
            "refused": _brief(refused),
        }


def _coverage(coverage: pb.Coverage) -> Coverage:
    reply = Coverage()
    for name in ("lines", "functions", "branches"):
        if (total := getattr(coverage, name)).total or name == "lines":
            reply[name] = f"{total.covered}/{total.total}"
    if coverage.unmeasured:
        reply["unmeasured"] = _brief(coverage.unmeasured)
    if coverage.HasField("unrun_changed_lines"):
        reply["unrun_changed_lines"] = coverage.unrun_changed_lines
        reply["unrun_changes"] = _brief(f"{e.file}: {e.lines}" for e in coverage.unrun_changes)
    return reply


def _comparison(base: pb.Comparison) -> Comparison:
    reply = Comparison(commit=base.commit[:12])
    if base.verdict:
        reply["verdict"] = _name(base.verdict)
    if base.included:
        reply["ran_with_present"] = _brief(base.included)
    if base.removed_count:
        reply["removed_count"] = base.removed_count
        reply["removed"] = _brief(_title(each.file, each.name) for each in base.removed)
    if base.newly_skipped_count:
        reply["newly_skipped_count"] = base.newly_skipped_count
        reply["newly_skipped"] = _brief(_title(e.file, e.name) for e in base.newly_skipped)
    return reply


def _title(file: str, test: str) -> str:
    return f"{file} > {test}" if test else file


def _brief(texts: Iterable[str]) -> list[str]:
    """As many as fit, and then a count of the rest."""
    every = [shorten(text, LATER_FIELD_CHARACTERS) for text in texts]
    count = sum(size <= LIST_CHARACTERS for size in accumulate(map(_size, every)))
    return every if count == len(every) else [*every[:count], f"… {len(every) - count} more"]


def _size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False))


def plan(response: AdmitResponse) -> Plan:
    dispatch = response.dispatch
    if dispatch.HasField("unplanned"):
        return Plan(steps_to_run=_some(dispatch.unplanned.first_steps))
    to_run = {file.path: file.why for file in response.files if not file.reused_from}
    whole = {name_of(group.files[0]): group.why_whole for group in dispatch.groups if group.command}
    return Plan(
        failed_steps=_some(step.command for step in dispatch.steps if step.exit_code or step.limit),
        files=len(response.files),
        files_to_reuse=len(response.files) - len(to_run),
        files_to_run=dict(zip(_some(to_run), _some(to_run.values()), strict=True)),
        whole_commands=dict(zip(_some(whole), _some(whole.values()), strict=True)),
        whole_suite=dispatch.whole_suite,
        not_run=_some(dispatch.not_run),
    )


def _some(texts: Iterable[str]) -> list[str]:
    return [shorten(text, LATER_FIELD_CHARACTERS) for text in islice(texts, PLANNED_SHOWN)]


def page(response: ArchiveReadResponse) -> Page:
    reply = Page()
    if response.files:
        reply["files"] = [to_json(file) for file in response.files]
    for text in response.texts:
        # A page of output is bounded as a whole. Lines that a search found are not.
        kept = shorten(text.text, LATER_FIELD_CHARACTERS) if text.line else text.text
        reply.setdefault("texts", []).append(to_json(text) | {"text": kept})
    for test in response.tests:
        record = to_json(test.record)
        record["name"] = shorten(test.record.name, LATER_FIELD_CHARACTERS)
        if test.HasField("failure"):
            # A narrow query is how an agent asks for one failure in detail.
            record["failure"] = _failure(test.failure, in_detail=len(response.tests) == 1)
        reply.setdefault("tests", []).append(record)
    if response.next_page_token:
        reply["next_page_token"] = response.next_page_token
    return reply


def _failures(result: pb.Result, room: int) -> list[Failure]:
    """A new one with a place in the source leads, in detail. The rest are brief, while they fit."""
    shown: list[Failure] = []
    ranked = sorted(result.failures, key=lambda each: (each.failed_before, not each.line))
    for failure, *alike in grouped(ranked):
        entry = _failure(failure, in_detail=not shown)
        if alike:
            entry["same_error_elsewhere"] = len(alike)
        room -= _size(entry)
        if shown and room < 0:
            break
        shown.append(entry)
    return shown


def _failure(failure: pb.Failure, *, in_detail: bool) -> Failure:
    limit = FIRST_FIELD_CHARACTERS if in_detail else LATER_FIELD_CHARACTERS
    entry: Failure = {"test": shorten(failure.test, limit), "file": failure.file}
    if failure.line:
        entry["line"] = failure.line
    for name in ("message", "expected", "actual", "hint", "project"):
        if text := getattr(failure, name):
            entry[name] = shorten(text, limit)
    if failure.flaky:
        entry["flaky"] = True
    if failure.HasField("failed_before"):
        entry["failed_before"] = failure.failed_before
    if is_of_command(failure) and failure.output:
        # The message has only the exit code.
        room = COMMAND_OUTPUT_CHARACTERS if in_detail else FIRST_FIELD_CHARACTERS
        return entry | {"output": both_ends(failure.output, room)}
    if not in_detail:
        return entry
    if lines := failure.source.splitlines():
        numbered = (f"{number}| {line}" for number, line in enumerate(lines, failure.source_line))
        entry["source"] = shorten("\n".join(numbered), limit)
    if failure.stack:
        entry["stack"] = shorten(failure.stack, limit)
    if failure.output:
        entry["output"] = failure.output[-limit:]
    return entry


def _name(verdict: pb.Verdict) -> str:
    return pb.Verdict.Name(verdict).removeprefix("VERDICT_")
