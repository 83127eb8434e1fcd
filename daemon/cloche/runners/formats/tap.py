"""Reads TAP, versions 12 to 14. Several documents may follow each other, among other output."""

import io
import re
from dataclasses import dataclass, field

from cloche.runners.formats.findings import Finding, Unreadable, check_count
from cloche.runners.places import uncoloured
from cloche.runners.report import NAME_CHARACTERS, TEXT_CHARACTERS

_INDENT = re.compile(r"(?: {4}){0,32}")
_POINT = re.compile(r"(not )?ok(?: +(\d{1,9}))?(?: +(.*))?")
_DIRECTIVE = re.compile(r"(?:^|\s)#\s{0,8}(?:(skip|todo)|time=)", re.IGNORECASE)
_PLAN = re.compile(r"1\.\.(\d{1,9})(?:\s*#.*)?")
_VERSION = re.compile(r"TAP version \d+")
_BAIL_OUT = re.compile(r"bail out!", re.IGNORECASE)
_DURATION = re.compile(r"(?:# time=|^ *duration_ms: )(\d{1,9})")
_ESCAPE = re.compile(r"\\([\\#])")
_STATUSES = {"skip": "skipped", "todo": "todo"}


@dataclass
class _Stream:
    """A document, or the subtests of one of its points."""

    findings: list[Finding] = field(default_factory=list)
    planned: int | None = None
    count: int = 0
    numbers: set[int] = field(default_factory=set)
    # This point ended with a brace, so its subtests follow it.
    opened: Finding | None = None

    def fault(self) -> str:
        if self.planned is None or self.planned == self.count:
            is_beyond = self.planned is not None and max(self.numbers, default=0) > self.planned
            return "A test's number is not in the plan." if is_beyond else ""
        return f"The plan is for {self.planned} tests, and {self.count} ran."


class _Reader:
    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.documents = 0
        self._streams: list[_Stream] = []
        self._count = 0
        # What follows a point tells more of it. A block of YAML has this indentation.
        self._last: Finding | None = None
        self._block = ""

    def take(self, line: str) -> None:
        if self._block and (line.startswith(self._block) or not line):
            text = line.removeprefix(self._block)
            if text == "...":
                self._block, self._last = "", None
            return self._explain(text)
        self._block = ""
        indent = _INDENT.match(line)
        text = line[indent.end() :] if indent else line
        depth = (len(line) - len(text)) // 4
        if point := _POINT.fullmatch(text):
            self._point(depth, bool(point[1]), int(point[2] or 0), point[3] or "")
        elif plan := _PLAN.fullmatch(text):
            if not depth and self._streams and self._streams[0].planned is not None:
                self.end()
            self._stream(depth).planned, self._last = int(plan[1]), None
        elif _VERSION.fullmatch(line):
            self.end()
            self._stream(0)
        elif _BAIL_OUT.match(text):
            self._add(self._stream(0), Finding("", message=text))
        elif text == "}" and depth < len(self._streams):
            self._close_brace(depth)
        elif text == "  ---" and self._last:
            self._block = line.removesuffix("---")
        elif line.startswith((" ", "\t")):
            self._explain(line)
        return None

    def end(self) -> None:
        """Ends the current document, if there is one."""
        if not self._streams:
            return
        self._close_brace(0)
        orphans, root = self._take_below(0), self._streams.pop()
        fault = "The TAP has no plan, so it may be cut short." if root.planned is None else ""
        self.findings += [*root.findings, *orphans]
        if fault := fault or root.fault():
            self.findings.append(Finding("", message=fault))
        self.documents += 1
        check_count(self._count + self.documents)

    def _stream(self, depth: int) -> _Stream:
        self._streams += (_Stream() for _ in range(len(self._streams), depth + 1))
        return self._streams[depth]

    def _add(self, stream: _Stream, finding: Finding) -> None:
        self._count += 1
        check_count(self._count)
        stream.findings.append(finding)

    def _explain(self, text: str) -> None:
        if not (last := self._last):
            return
        if duration := _DURATION.match(text):
            last.duration_ms = int(duration[1])
        elif last.status == "failed" and len(last.message) < TEXT_CHARACTERS:
            last.message += f"\n{text}"

    def _point(self, depth: int, has_failed: bool, number: int, rest: str) -> None:
        root = self._stream(0)
        if not depth and number == 1 and root.planned == root.count:
            self.end()
        stream = self._stream(depth)
        self._close_brace(depth)
        directive = _DIRECTIVE.search(rest)
        name = rest[: directive.start()] if directive else rest.removesuffix(" {")
        name = _ESCAPE.sub(r"\1", name.removeprefix("- ").strip())[:NAME_CHARACTERS]
        excuse = _STATUSES.get((directive[1] or "").lower()) if directive else None
        stream.count += 1
        name = name or f"test {number or stream.count}"
        point = self._last = Finding(name, excuse or ("failed" if has_failed else "passed"), name)
        if duration := _DURATION.search(rest):
            point.duration_ms = int(duration[1])
        if number in stream.numbers:
            self._add(stream, Finding(name, message=f"Two tests have the number {number}."))
        if number:
            stream.numbers.add(number)
        if rest.endswith(" {"):
            stream.opened = point
        else:
            self._settle(depth, point)

    def _close_brace(self, depth: int) -> None:
        stream = self._streams[depth]
        if point := stream.opened:
            stream.opened = None
            self._settle(depth, point)

    def _take_below(self, depth: int) -> list[Finding]:
        """Ends the streams that are deeper. Their parent's point stands in for a missing plan."""
        below: list[Finding] = []
        for deeper in range(len(self._streams) - 1, depth, -1):
            self._close_brace(deeper)
            stream = self._streams.pop()
            faults = [Finding("", message=fault)] if (fault := stream.fault()) else []
            below = [*stream.findings, *below, *faults]
        return below

    def _settle(self, depth: int, point: Finding) -> None:
        """A point with subtests is no test itself, and adds a failure only if they have none."""
        below, stream = self._take_below(depth), self._streams[depth]
        if point.status in _STATUSES.values() or not below:
            return self._add(stream, point)
        for each in below:
            each.name = " > ".join(filter(None, [point.name, each.name]))[:NAME_CHARACTERS]
        stream.findings += below
        if point.status == "failed" and all(each.status not in ("", "failed") for each in below):
            self._add(stream, point)
        return None


def read_tap(data: bytes) -> list[Finding]:
    reader = _Reader()
    for line in io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace"):
        reader.take(uncoloured(line).rstrip())
    reader.end()
    if not reader.documents:
        raise Unreadable("it has no plan and no test")
    return reader.findings
