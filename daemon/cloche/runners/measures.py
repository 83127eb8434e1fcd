"""What a job is asked to measure, and the events of js/spool.cjs that come back.

Tests can forge those, and so can spoil their own coverage or reuse, but no other file's.
"""

import base64
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cloche.core.limits import LIMITS
from cloche.core.records import sha256
from cloche.runners.asking import Launch
from cloche.runners.known import RUNNERS
from cloche.runners.launching import booting, launch
from cloche.runners.runner import Sharing
from cloche.v1.dispatch_pb2 import Group
from cloche.v1.result_pb2 import Measured, Module
from cloche.worlds.yarn import hook_in
from cloche_sandbox.job import Outcome

_EVENT = re.compile(rb'^\["measured",.*\n?', re.MULTILINE)
Event = list[object]


class Reported(NamedTuple):
    """What a coverage tool made of the records."""

    lcov: list[str]
    # A threshold was missed, and the output says which.
    is_short: bool


def _is_by_runner(group: Group) -> bool:
    return RUNNERS[group.runner].loads_modules and not group.command


def _with_measure(started: Launch, group: Group, **measure: object) -> Launch:
    message = json.loads(started[1])
    measure["by_runner"] = _is_by_runner(group)
    measure["is_batch"] = RUNNERS[group.runner].sharing is not Sharing.NOTHING and not group.command
    message.setdefault("options", {})["measure"] = measure
    return started[0], json.dumps(message).encode()


def measuring(started: Launch, group: Group) -> Launch:
    """Adds `job.options.measure`, which js/measure.cjs reads."""
    if group.coverage:
        return _with_measure(started, group, coverage=True)
    if group.until:
        return _with_measure(started, group, functions=True, until=list(group.until))
    return _with_measure(started, group, functions=True) if group.by_function else started


def launch_report(
    root: str, group: Group, records: Sequence[bytes], parts: Mapping[str, bytes]
) -> Launch:
    """A job in which the project's own tool adds up the records, and runs no test."""
    if _is_by_runner(group):
        started = launch(root, group, [])
    else:
        # The tool is a dependency, which may take Yarn's hook to load.
        hook = hook_in(group.variables.get("NODE_OPTIONS", ""))
        late = {"NODE_OPTIONS": hook} if hook else {}
        message = {"directory": group.directory, "files": [], "arguments": [], "variables": late}
        started = booting(root, "v8-report"), json.dumps(message).encode()
    report = {
        "records": [base64.b64encode(each).decode() for each in records],
        "parts": {digest: base64.b64encode(each).decode() for digest, each in parts.items()},
        "tool": list(group.coverage_tool),
        "has_thresholds": group.has_thresholds,
    }
    return _with_measure(started, group, report=report)


def take_events(outcome: Outcome) -> tuple[Outcome, list[Event]]:
    """Parts what was measured from what runners reported."""
    events = []
    for line in _EVENT.findall(outcome.report):
        try:
            events.append(json.loads(line)[1:])
        except (ValueError, RecursionError):
            continue
    return replace(outcome, report=_EVENT.sub(b"", outcome.report)), events


def unpacked(data: bytes) -> str:
    """Raises ValueError for what is damaged, or larger than a text may be."""
    inflater = zlib.decompressobj()
    try:
        text = inflater.decompress(data, LIMITS.measured_text_bytes)
    except zlib.error as error:
        raise ValueError(error) from None
    if not inflater.eof:
        raise ValueError("it is cut short, or too large")
    return text.decode()


def reported(events: Sequence[Event]) -> Reported | None:
    texts, is_short = [], False
    for event in events:
        match event:
            case ["lcov", str(data), bool(short)]:
                try:
                    texts.append(unpacked(base64.b64decode(data)))
                except ValueError:
                    return None
                is_short |= short
    return Reported(texts, is_short) if texts else None


def measured_files(events: Sequence[Event], paths: Sequence[str]) -> list[Measured]:
    """For each file of one sandbox. What cannot be read leaves them all unmeasured."""
    files = {path: Measured() for path in paths}
    try:
        parts = {sha256(data): data for data in _parts(events)}
        for event in events:
            match event:
                case ["coverage", str() | None as file, str(data), list(needed)]:
                    owners = _owners(files, file)
                    # Files of one realm are reused only together, so one can hold it for all.
                    for first in owners[:1]:
                        first.coverage.append(base64.b64decode(data))
                        first.parts.update({digest: parts[digest] for digest in needed})
                    for each in owners:
                        each.is_covered = True
                case ["modules", str() | None as file, list(modules)]:
                    for each in _owners(files, file):
                        each.modules.extend(Module(path=p, code=c, idle=i) for p, c, i in modules)
                        each.parts.update({code: parts[code] for _, code, _ in modules})
    except (ValueError, TypeError, KeyError):
        return [Measured() for _ in paths]
    return list(files.values())


def _parts(events: Sequence[Event]) -> Iterator[bytes]:
    for event in events:
        match event:
            case ["part", str(data)]:
                yield base64.b64decode(data)


def _owners(files: Mapping[str, Measured], file: str | None) -> list[Measured]:
    return [each for path, each in files.items() if file in (None, path)]
