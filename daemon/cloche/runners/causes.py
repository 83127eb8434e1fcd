"""Puts into words why a file or a command did not pass, where no test says so."""

import re

from cloche.runners.places import uncoloured
from cloche.runners.proof import Evidence
from cloche.runners.report import NAME_CHARACTERS, FileReport, bounded
from cloche.v1 import result_pb2 as pb
from cloche_sandbox.job import Limit, Outcome

OUTPUT_TAIL_BYTES = 4_096

# These are Linux's numbers, whatever the host, since the outcome may come from a fleet worker.
_SIGNALS = {1: "HUP", 2: "INT", 3: "QUIT", 4: "ILL", 5: "TRAP", 6: "ABRT", 9: "KILL", 11: "SEGV"}
_SIGNALS |= {13: "PIPE", 15: "TERM"}
_UNSETTLED_AWAIT = 13
_PARENT = re.compile(r"\d+ subtests? failed")
_ERROR_LINE = re.compile(
    r"^ ?(?:Exception during run: |✖ |[ℹ#] (?=Error))?"  # noqa: RUF001
    r"(?:\w*Error\b|(?:FATAL )?ERROR|not ok |\S*node: ).*",
    re.MULTILINE,
)


def output_tail(outcome: Outcome) -> str:
    return uncoloured(outcome.output[-OUTPUT_TAIL_BYTES:].decode(errors="replace"))


def fault(subject: str, cause: str, file: FileReport) -> pb.Failure:
    running = bounded(" > ".join(file.running), NAME_CHARACTERS)
    during = f' (while "{running}" was running)' if running else ""
    stack = file.exit_call[1] if file.exit_call else ""
    return pb.Failure(message=bounded(f"{subject} {cause}{during}"), stack=stack)


def reported_failures(file: FileReport, shared: list[pb.Failure]) -> list[pb.Failure]:
    failures = [*file.failures, *shared]
    # A parent that failed through its subtests adds nothing to them.
    failures += [
        each for each in file.consequences if not (failures and _PARENT.match(each.message))
    ]
    if not failures and any(test.status == pb.TEST_STATUS_FAILED for test in file.tests):
        failures.append(fault(file.path or "The run", "has a failing test", file))
    return failures


def limit_cause(limit: Limit, seen: Evidence) -> str:
    file = seen.file
    if limit is not Limit.TIME:
        return f"hit the {limit} limit"
    seconds = seen.outcome.wall_s if file.expired_ms is None else file.expired_ms / 1000
    cause = f"ran past its time limit, after {seconds:.1f} s"
    if file.tests and not file.running:
        cause += ", with no test running: a hook, server, timer or child process kept it alive"
    return cause


def with_error_line(cause: str, outcome: Outcome) -> str:
    said = _ERROR_LINE.search(output_tail(outcome))
    return f"{cause}: {said[0].strip()}" if said else cause


def exit_cause(seen: Evidence) -> str:
    file, report = seen.file, seen.report
    code = seen.exit_code or report.end_code or 0
    if call := file.exit_call or report.shared.exit_call:
        cause = f"called {call[0]} before its natural end"
    elif (report.end_code is None or file.died) and code - 128 in _SIGNALS:
        cause = f"was ended by SIG{_SIGNALS[code - 128]}"
    elif code == _UNSETTLED_AWAIT:
        cause = f"exited with code {code}, as Node does when a top-level await never settles"
    elif code:
        cause = f"exited with code {code}"
    else:
        cause = "ended without proof that it reached its natural end"
    return with_error_line(cause, seen.outcome) if code else cause
