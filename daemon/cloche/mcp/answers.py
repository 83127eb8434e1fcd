"""Results and archive pages, cut to fit a small context. The classes are the tools' schemas."""

import json
from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic cannot read typing's before Python 3.12.

from cloche.core.proto_json import to_json
from cloche.core.text import shorten
from cloche.core.verdict import CLEAN
from cloche.v1 import result_pb2 as pb
from cloche.v1.archive_pb2 import ArchiveReadResponse

FAILURES_CHARACTERS = 6000
FIRST_FIELD_CHARACTERS = 700
LATER_FIELD_CHARACTERS = 200
FILES_SHOWN = 10


class Failure(TypedDict, total=False):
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


class Answer(TypedDict):
    verdict: str
    failures: NotRequired[list[Failure]]
    failures_not_shown: NotRequired[int]
    error: NotRequired[str]
    other_files_not_passed: NotRequired[dict[str, str]]
    counts: dict[str, int]
    operation_id: str
    world: NotRequired[str]
    archive: NotRequired[str]
    next: NotRequired[str]


class Page(TypedDict, total=False):
    files: list[dict[str, Any]]
    texts: list[dict[str, Any]]
    tests: list[dict[str, Any]]
    next_page_token: str


def running(operation_id: str) -> Answer:
    advice = "It is still running. Call get_result with this operation_id."
    return {"verdict": "RUNNING", "counts": {}, "operation_id": operation_id, "next": advice}


def answer(result: pb.Result) -> Answer:
    shown = _failures(result)
    explained = {failure["file"] for failure in shown}
    others = [
        file for file in result.files if file.verdict not in CLEAN and file.path not in explained
    ]
    reply: Answer = {
        "verdict": _name(result.verdict),
        "failures": shown,
        "counts": {"passed": 0, "failed": 0} | to_json(result.counts),
        "operation_id": result.operation_id,
        "world": result.world_digest[:12],
    }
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


def _failures(result: pb.Result) -> list[Failure]:
    """One with a place in the source leads, in detail. The rest follow briefly while they fit."""
    shown: list[Failure] = []
    room = FAILURES_CHARACTERS
    for failure in sorted(result.failures, key=lambda failure: not failure.line):
        entry = _failure(failure, in_detail=not shown)
        room -= len(json.dumps(entry, ensure_ascii=False))
        if shown and room < 0:
            break
        shown.append(entry)
    return shown


def _failure(failure: pb.Failure, *, in_detail: bool) -> Failure:
    limit = FIRST_FIELD_CHARACTERS if in_detail else LATER_FIELD_CHARACTERS
    entry: Failure = {"test": shorten(failure.test, limit), "file": failure.file}
    if failure.line:
        entry["line"] = failure.line
    for name in ("message", "expected", "actual", "hint"):
        if text := getattr(failure, name):
            entry[name] = shorten(text, limit)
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
