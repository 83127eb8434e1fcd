"""Reads the events of js/report.cjs, which docs/runners.md describes.

Tests can write to that channel, so nothing is assumed.
"""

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
# The group matches the events of which nothing is kept for long.
_EVENT = re.compile(rb'^\["(leave",\d+\]$|enter",\d\d?,")?.*', re.MULTILINE)

STATUSES = {
    "passed": pb.TEST_STATUS_PASSED,
    "failed": pb.TEST_STATUS_FAILED,
    "skipped": pb.TEST_STATUS_SKIPPED,
    "todo": pb.TEST_STATUS_TODO,
}


@dataclass
class FileReport:
    """What was reported of one test file."""

    # It is empty for what belongs to no file.
    path: str = ""
    tests: list[pb.TestRecord] = field(default_factory=list)
    failures: list[pb.Failure] = field(default_factory=list)
    # These follow from other failures, as a parent's does from its subtest's.
    consequences: list[pb.Failure] = field(default_factory=list)
    # The runner may forgive these errors, such as one in a skipped test.
    excused: list[pb.Failure] = field(default_factory=list)
    # This names the test that has started and not ended, after its parents.
    running: list[str] = field(default_factory=list)
    # This holds the call that ended the process early, and its stack.
    exit_call: tuple[str, str] | None = None
    # The rest is for a file in a batch. Its duration is known once the runner has finished it.
    started: bool = False
    duration_ms: int | None = None
    # The runner died in it with this exit code, or was stopped in it after this long.
    died: int | None = None
    expired_ms: int | None = None

    @property
    def has_failed(self) -> bool:
        return bool(self.failures) or self.died is not None or self.expired_ms is not None


@dataclass
class CallReport:
    """One start of a runner inside a command that runs whole."""

    text: str
    exit_code: int | None = None


@dataclass
class Report:
    """What one sandbox reported."""

    files: list[FileReport]
    # A batch or a command reported this outside any file.
    shared: FileReport = field(default_factory=FileReport)
    # The program saw the world at this path.
    world: str = ""
    # This is the exit code at the natural end, before exit handlers ran, or None without one.
    end_code: int | None = None
    # A listing answers with the runner's files, and with why it must run whole, if it must.
    found: list[str] | None = None
    whole: str = ""
    independent: bool = False
    # Each marker in the output starts that of a file, or with "" the shared output. In order.
    markers: dict[bytes, str] = field(default_factory=dict)
    calls: list[CallReport] = field(default_factory=list)
    # One of those calls was to a version whose tests Cloche may not see.
    unchecked: bool = False
    # Reading stopped at a limit, since an event takes far more memory here than in the report.
    too_large: bool = False
    # Under `--bail`, the batch was ended after a failure.
    bailed: bool = False


def bounded(text: str, characters: int = TEXT_CHARACTERS) -> str:
    return clean(shorten(text, characters))


def _number(value: int) -> int:
    return min(max(int(value), 0), _UINT32)


class _Reader:
    """Reads the report of one file that has a process to itself."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.report = Report([FileReport(path) for path in paths])
        # Events are about this file.
        self.file = self.report.files[0] if paths else self.report.shared
        self._room_bytes = LIMITS.report_memory_bytes
        # A message of its own would cost each record an arena, many times its size.
        self._kept = pb.FileRun()

    def read(self, data: bytes) -> Report:
        for found in _EVENT.finditer(data):
            size_bytes = found.end() - found.start()
            if not found[1]:
                self._room_bytes -= (
                    size_bytes * LIMITS.report_copies + LIMITS.report_event_overhead_bytes
                )
            if self._room_bytes < 0 or size_bytes > LIMITS.report_event_bytes:
                self.report.too_large = True
                break
            line = found[0].decode(errors="replace")
            try:
                event = json.loads(line)
            except (ValueError, RecursionError):
                event = []
            if not self.take(event):
                self._refuse(line)
        return self.report

    def _refuse(self, line: str) -> None:
        """An event that cannot be read may have told of a failure, so it is one."""
        self._room_bytes -= LIMITS.report_failure_overhead_bytes
        message = (
            "Cloche does not know this event, so the run proves nothing. Tests must leave file "
            f"descriptor 3 alone: {bounded(line, 200)}"
        )
        self.file.failures.append(self._kept.failures.add(message=message))

    def take(self, event: list[object]) -> bool:
        """Notes one event, and tells whether it was known."""
        file, report = self.file, self.report
        match event:
            case ["enter", int(depth), str(name)]:
                file.running[_number(depth) :] = [bounded(name, NAME_CHARACTERS)]
            case ["leave", int(depth), *_]:
                del file.running[_number(depth) :]
            case ["test", str(status), str(name), int(milliseconds)] if status in STATUSES:
                record = self._kept.tests.add(
                    name=bounded(name, NAME_CHARACTERS),
                    status=STATUSES[status],
                    duration_ms=_number(milliseconds),
                )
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
                *more,
            ]:
                failure = self._kept.failures.add(
                    test=bounded(name, NAME_CHARACTERS),
                    message=bounded(message),
                    stack=bounded(stack, 2 * TEXT_CHARACTERS),
                    expected=bounded(expected),
                    actual=bounded(actual),
                    line=_number(line),
                    column=_number(column),
                    project=bounded(str(more[0]), NAME_CHARACTERS) if more else "",
                )
                # Each gets its lines of source later.
                self._room_bytes -= LIMITS.report_failure_overhead_bytes
                kinds = {"failure": file.failures, "consequence": file.consequences}
                kinds.get(kind, file.excused).append(failure)
            case ["head", str(), *_]:
                pass
            case ["world", str(world), *_]:
                report.world = report.world or bounded(world)
            case ["end", int(code), *_]:
                report.end_code = code
            case ["exit", str(call), str(stack)]:
                file.exit_call = bounded(call, NAME_CHARACTERS), bounded(stack)
            case _:
                return False
        return True


class _BatchReader(_Reader):
    """Reads the report of files that take turns in one sandbox, or of a listing."""

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(paths)
        self.file = self.report.shared
        self._by_path = {file.path: file for file in self.report.files}

    def relative(self, path: str) -> str:
        world = self.report.world
        return (path.replace("\\", "/") if "\\" in world else path).removeprefix(
            world.replace("\\", "/") + "/"
        )

    def named(self, path: str) -> FileReport:
        return self._by_path.get(self.relative(path), self.report.shared)

    def take(self, event: list[object]) -> bool:
        match event:
            case ["begin" | "file", str(path), *_]:
                self.file = self.named(path)
                self.file.started = True
            case ["rest" | "file", None, *_]:
                self.file = self.report.shared
            case ["again", *_]:
                self.file.tests.clear()
            case ["done", str(path), int(milliseconds)]:
                self.named(path).duration_ms = _number(milliseconds)
            case ["died", int(code), *_]:
                self.file.died = code
            case ["expired", int(milliseconds), *_]:
                self.file.expired_ms = _number(milliseconds)
            case ["output", str(marker), str() | None as owner]:
                owned = self.named(owner) if owner else self.report.shared
                self.report.markers[clean(marker).encode()] = owned.path
            case ["found", list(paths), str(whole)] if all(isinstance(p, str) for p in paths):
                self.report.found, self.report.whole = paths, bounded(whole, NAME_CHARACTERS)
            case ["independent", *_]:
                self.report.independent = True
            case ["bailed", *_]:
                self.report.bailed = True
            case ["pid", int(), *_]:
                # Only js/batch.cjs needs it, and a listing runs without that.
                pass
            case _:
                return super().take(event)
        return True


class _CommandReader(_BatchReader):
    """Reads the report of a whole command, whose processes each report as a batch does."""

    def __init__(self) -> None:
        super().__init__(())
        self._process: int | str = ""
        self._current: dict[int | str, FileReport] = {}
        # A file that two processes run must be proven by each.
        self._runs: dict[tuple[int | str, str], FileReport] = {}
        self._calls: dict[int | str, CallReport] = {}

    def named(self, path: str) -> FileReport:
        key = self._process, path
        if key not in self._runs:
            self._room_bytes -= LIMITS.report_failure_overhead_bytes
            self._runs[key] = FileReport(bounded(self.relative(path), NAME_CHARACTERS))
            self.report.files.append(self._runs[key])
        return self._runs[key]

    def take(self, event: list[object]) -> bool:
        match event:
            case ["process", int() | str() as process, *_]:
                self._current[self._process] = self.file
                self._process, self.file = process, self._current.get(process, self.report.shared)
            case ["call", int() | str() as call, str(text)]:
                self._calls[call] = CallReport(bounded(text, NAME_CHARACTERS))
                self.report.calls.append(self._calls[call])
            case ["returned", int() | str() as call, int(code)] if call in self._calls:
                self._calls[call].exit_code = code
            case ["unchecked", *_]:
                self.report.unchecked = True
            case ["expired", int(milliseconds), *_]:
                self.report.shared.expired_ms = _number(milliseconds)
            case _:
                return super().take(event)
        return True


def read_report(data: bytes, paths: Sequence[str], *, batched: bool) -> Report:
    report = (_BatchReader if batched else _Reader)(paths).read(data)
    if report.shared.failures or report.too_large:
        report.found = None
    return report


def read_command_report(data: bytes) -> Report:
    return _CommandReader().read(data)
