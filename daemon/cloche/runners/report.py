"""Reads the events of js/report.cjs. Tests can write to that channel, so nothing is assumed."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from cloche.core.limits import LIMITS
from cloche.core.text import clean, shorten
from cloche.v1 import result_pb2 as pb

NAME_CHARACTERS = 1_000
TEXT_CHARACTERS = 8_192
_UINT32 = 2**32 - 1
_EVENT = re.compile(rb'^\[".*', re.MULTILINE)

_STATUSES = {
    "passed": pb.TEST_STATUS_PASSED,
    "failed": pb.TEST_STATUS_FAILED,
    "skipped": pb.TEST_STATUS_SKIPPED,
    "todo": pb.TEST_STATUS_TODO,
}


@dataclass
class FileReport:
    tests: list[pb.TestRecord] = field(default_factory=list)
    failures: list[pb.Failure] = field(default_factory=list)
    # Failures that follow from others, such as a parent's from its subtest's.
    consequences: list[pb.Failure] = field(default_factory=list)
    # Errors that the runner may forgive, such as one in a skipped test.
    excused: list[pb.Failure] = field(default_factory=list)
    # The test that has started and not ended, after its parents.
    running: list[str] = field(default_factory=list)
    # The call that ended the process early, and its stack.
    exit_call: tuple[str, str] | None = None
    # The rest is for a file in a batch. Its duration is known once the runner has finished it.
    started: bool = False
    duration_ms: int | None = None
    # The runner died in it with this exit code, or was stopped in it after this long.
    died: int | None = None
    expired_ms: int | None = None


@dataclass
class Report:
    files: list[FileReport]
    # What a batch reported outside any file.
    shared: FileReport = field(default_factory=FileReport)
    # Where the program saw the world.
    world: str = ""
    # The exit code at the natural end, before exit handlers ran. None without a natural end.
    end_code: int | None = None
    # The answer to a probe.
    found: list[str] | None = None
    # Reading stopped at a limit, since an event takes far more memory here than in the report.
    too_large: bool = False


def bounded(text: str, characters: int = TEXT_CHARACTERS) -> str:
    return clean(shorten(text, characters))


def _number(value: int) -> int:
    return min(max(int(value), 0), _UINT32)


def read_report(data: bytes, paths: Sequence[str], *, batched: bool) -> Report:
    report = Report([FileReport() for _ in paths])
    by_path = dict(zip(paths, report.files, strict=True))

    def named(path: str) -> FileReport:
        return by_path.get(path.removeprefix(f"{report.world}/"), report.shared)

    file = report.shared if batched else report.files[0]
    # A message of its own would cost each record an arena, many times its size.
    kept = pb.FileRun()
    room_bytes = LIMITS.report_memory_bytes
    for found in _EVENT.finditer(data):
        size_bytes = found.end() - found.start()
        room_bytes -= size_bytes + LIMITS.report_event_overhead_bytes
        if room_bytes < 0 or size_bytes > LIMITS.report_event_bytes:
            report.too_large = True
            break
        try:
            event = json.loads(found[0].decode(errors="replace"))
        except (ValueError, RecursionError):
            continue
        match event:
            case ["enter", int(depth), str(name)]:
                file.running[_number(depth) :] = [name]
            case ["leave", int(depth), *_]:
                del file.running[_number(depth) :]
            case ["test", str(status), str(name), int(milliseconds)] if status in _STATUSES:
                record = kept.tests.add(status=_STATUSES[status], duration_ms=_number(milliseconds))
                record.name = bounded(name, NAME_CHARACTERS)
                file.tests.append(record)
            case [
                "failure" | "consequence" | "excused" as kind,
                str(name),
                str(message),
                str(stack),
                str(expected),
                str(actual),
                int(line),
                int(column),
            ]:
                failure = kept.failures.add(
                    test=bounded(name, NAME_CHARACTERS),
                    message=bounded(message),
                    stack=bounded(stack, 2 * TEXT_CHARACTERS),
                    expected=bounded(expected),
                    actual=bounded(actual),
                    line=_number(line),
                    column=_number(column),
                )
                # Each gets its lines of source later.
                room_bytes -= LIMITS.report_failure_overhead_bytes
                kinds = {"failure": file.failures, "consequence": file.consequences}
                kinds.get(kind, file.excused).append(failure)
            case ["begin" | "file", str(path), *_] if batched:
                file = named(path)
                file.started = True
            case ["rest" | "file", None, *_] if batched:
                file = report.shared
            case ["again", *_] if batched:
                file.tests.clear()
            case ["done", str(path), int(milliseconds)] if batched:
                named(path).duration_ms = _number(milliseconds)
            case ["died", int(code), *_] if batched:
                file.died = code
            case ["expired", int(milliseconds), *_] if batched:
                file.expired_ms = _number(milliseconds)
            case ["world", str(world), *_]:
                report.world = report.world or bounded(world)
            case ["end", int(code), *_]:
                report.end_code = code
            case ["exit", str(call), str(stack)]:
                file.exit_call = bounded(call, NAME_CHARACTERS), bounded(stack)
            case ["found", list(paths)]:
                report.found = [path for path in paths if isinstance(path, str)]
    return report
