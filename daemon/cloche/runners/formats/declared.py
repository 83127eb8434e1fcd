"""Adds the tests of the report that `cloche.toml` declares to those of a whole command."""

import json
import posixpath
import re
from base64 import b64decode
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cloche.runners.formats.findings import Finding, Unreadable, check_count
from cloche.runners.formats.junit import read_junit, read_printed_junit
from cloche.runners.formats.tap import read_tap
from cloche.runners.report import STATUSES, Report, bounded, read_command_report
from cloche.store.trees import Mode, Tree
from cloche.v1 import dispatch_pb2
from cloche.v1 import result_pb2 as pb
from cloche_sandbox.job import Outcome

# For each format, what reads it from standard output, and what reads it from a file.
FORMATS = {"tap": (read_tap, read_tap), "junit": (read_printed_junit, read_junit)}

_PRINTED = re.compile(rb'^\["printed","([\w+/]*)=*",null\]\n?', re.MULTILINE)
_FRAME = re.compile(r"^\s+at .*\n?", re.MULTILINE)


def take_printed(outcome: Outcome) -> tuple[Outcome, bytes]:
    """Parts the command's standard output, which js/printed.cjs copies, from its events."""
    # A part that a test forged may have any length.
    whole = (each for each in _PRINTED.findall(outcome.report) if len(each) % 4 != 1)
    printed = b"".join(b64decode(each + b"==") for each in whole)
    return replace(outcome, report=_PRINTED.sub(b"", outcome.report)), printed


def add_declared(
    report: Report,
    group: dispatch_pb2.Group,
    printed: bytes,
    written: Sequence[pb.KeptFile],
    tree: Tree,
) -> None:
    """A report that is missing or cannot be read proves nothing, and so is a failure."""
    try:
        findings = _read(group, printed, written)
    except Unreadable as problem:
        # A command that failed has a better explanation of its own.
        findings = [] if report.end_code else [Finding("", message=str(problem))]
    events = _events(_not_yet_known(findings, report), group, report.world, tree)
    declared = read_command_report("\n".join(map(json.dumps, events)).encode())
    report.files += declared.files
    report.too_large |= declared.too_large


def _read(
    group: dispatch_pb2.Group, printed: bytes, written: Sequence[pb.KeptFile]
) -> list[Finding]:
    from_output, from_file = FORMATS[group.report]
    said = f'cloche.toml has `report = "{group.report}"`, but'
    if group.report_files and not written:
        raise Unreadable(f"{said} the command wrote nothing that matches `report_files`.")
    findings: list[Finding] = []
    source = "the command's standard output"
    try:
        if not group.report_files:
            return from_output(printed)
        for each in written:
            source = each.path
            if each.refusal:
                raise Unreadable(each.refusal)
            findings += from_file(each.content)
            check_count(len(findings))
    except Unreadable as problem:
        raise Unreadable(f"{said} {source} cannot be read as that, because {problem}.") from None
    return findings


def _not_yet_known(findings: Sequence[Finding], report: Report) -> Iterator[Finding]:
    """A runner that Cloche knows has reported its own tests, and may be in the report too."""
    tests = (test for file in (*report.files, report.shared) for test in file.tests)
    known = Counter((test.name.rpartition(" > ")[2], test.status) for test in tests)
    for each in findings:
        key = each.name.rpartition(" > ")[2], STATUSES.get(each.status, pb.TEST_STATUS_UNSPECIFIED)
        if known[key]:
            known[key] -= 1
        else:
            yield each


def _events(
    findings: Iterator[Finding], group: dispatch_pb2.Group, world: str, tree: Tree
) -> Iterator[list[object]]:
    """As a runner would send them, so that they are held to the same bounds."""
    named = None
    for each in findings:
        if each.file != named:
            path = _in_world(named := each.file, group.directory, world, tree)
            yield ["file", path]
            yield ["done", path, 0]
        if each.status:
            yield ["test", each.status, each.name, each.duration_ms]
        if each.status in ("", "failed"):
            text = bounded(each.message)
            stack = "".join(_FRAME.findall(text))
            yield ["failure", each.name, _FRAME.sub("", text).rstrip(), stack, "", "", 0, 0]


def _in_world(file: str, directory: str, world: str, tree: Tree) -> str:
    """Empty for what is no file of the world."""
    path = posixpath.normpath(posixpath.join(world, directory, bounded(file)))
    entry = tree.entry(inside := path.removeprefix(f"{world}/")) if path != world else None
    return inside if entry and entry.mode is not Mode.DIRECTORY else ""
