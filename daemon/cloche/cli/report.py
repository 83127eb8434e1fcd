"""A result as people read it: failures first, then one summary line."""

import re
from collections.abc import Iterator, Sequence

from cloche.cli.terminal import counted, duration, one_line, paint, plain
from cloche.core.borrowed import whose
from cloche.core.failures import both_ends, grouped, is_of_command
from cloche.core.verdict import CLEAN, UNOBSERVED
from cloche.v1 import result_pb2 as pb
from cloche.v1.dispatch_pb2 import Borrowed

OUTPUT_LINES = 20
STACK_LINES = 5
SHARERS_NAMED = 5
COMMAND_OUTPUT_CHARACTERS = 6000
NOT_RUN_CHARACTERS = 80
NOTHING_REUSED = (
    "Nothing is reused on this host, whose sandbox cannot see what tests read."
    " `cloche doctor` says why."
)

NOTHING_FOUND = "Found no test file. Name some, or list their globs in cloche.toml."

# Node's own diff would repeat ours, with the signs the other way round.
_NODES_DIFF = re.compile(r"\n\+ actual - expected.*|(?<=loosely deep-equal:)\n.*", re.DOTALL)
# jest's own is the better one, since it knows which parts its matcher looked at.
_HAS_DIFF = re.compile(
    r"^(- (Expected|Snapshot) +- \d|(Expected|Snapshot)[\w ]{0,20}: +\S)", re.MULTILINE
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def verdict_name(verdict: pb.Verdict) -> str:
    if verdict == pb.VERDICT_UNSPECIFIED:
        return "RUNNING"
    return pb.Verdict.Name(verdict).removeprefix("VERDICT_").replace("_", " ")


def verdict_colour(verdict: pb.Verdict) -> str:
    if verdict == pb.VERDICT_PASSED:
        return "green"
    undecided = (pb.VERDICT_UNSPECIFIED, pb.VERDICT_NO_TESTS, pb.VERDICT_CANCELLED)
    return "yellow" if verdict in undecided else "red"


def test_counts(counts: pb.Counts) -> str:
    others = ("failed", "flaky", "skipped", "todo")
    parts = [f"{number} {name}" for name in others if (number := getattr(counts, name))]
    if counts.failed_before:
        parts[0] += f" ({counts.failed_before} on the base too)"
    return ", ".join([f"{counts.passed} passed", *parts])


def file_line(file: pb.FileSummary) -> str:
    notes = [
        "reused" if file.reused_from else file.duration_ms and duration(file.duration_ms),
        file.joined and "joined",
        file.limit and f"{file.limit} limit",
        file.worker and f"on {file.worker}",
    ]
    detail = ", ".join(str(note) for note in notes if note)
    return one_line(
        f"{verdict_name(file.verdict).lower():<7} {file.path}{detail and f' ({detail})'}"
    )


def print_report(result: pb.Result, waited_ms: int | None = None, why_none: str = "") -> None:
    """`why_none` is shown if no file was selected."""
    print(*report_lines(result, why_none), summary_line(result, waited_ms), sep="\n", flush=True)


def report_lines(result: pb.Result, why_none: str = "") -> Iterator[str]:
    if result.output.strip():
        yield from quoted_output(result.output)
        yield ""
    for label, failures in (("FLAKY", result.flaky), ("FAIL", result.failures)):
        for first, *others in grouped(failures):
            yield from failure_lines(first, label)
            yield from _sharers(others)
            yield ""
    explained = {failure.file for failure in result.failures}
    if not result.omitted.failures:
        for file in result.files:
            if file.verdict not in CLEAN and file.path not in explained:
                yield paint(file_line(file), verdict_colour(file.verdict))
    if result.HasField("error"):
        yield paint(plain(f"{result.error.message} [{result.error.reason}]"), "red")
    if result.verdict == pb.VERDICT_NO_TESTS and not result.counts.files:
        yield why_none or NOTHING_FOUND
    if result.omitted.failures:
        yield f"… and {counted(result.omitted.failures, 'more failure')}."
        if result.archives:
            yield paint(f"All of them: cloche show {result.operation_id} --hydrate", "dim")
    if (result.failures or result.output.startswith("…")) and result.archives:
        yield paint(f"Whole output: cloche archive read {result.operation_id}", "dim")
    if result.HasField("base"):
        from cloche.cli.measures import comparison_lines

        yield from comparison_lines(result.base)
    if result.HasField("coverage"):
        from cloche.cli.measures import coverage_lines

        yield from coverage_lines(result.coverage)
    if any(file.why == UNOBSERVED for file in result.files):
        yield paint(NOTHING_REUSED, "dim")
    if not _fit_the_summary(result.not_run):
        yield from (paint(one_line(f"Not run: {command}"), "dim") for command in result.not_run)


def summary_line(result: pb.Result, waited_ms: int | None = None) -> str:
    """The time is what the caller waited, or for a stored result that from T1 to its end."""
    counts = result.counts
    files = f"{counted(counts.files, 'file')}, {counts.files_reused} reused"
    if counts.files_imported:
        files += f" ({counts.files_imported} imported)"
    if counts.files_reused_by_function:
        files += f" ({counts.files_reused_by_function} by function)"
    if counts.files_joined:
        files += f", {counts.files_joined} joined"
    if counts.files_without_tests:
        files += f", {counts.files_without_tests} without tests"
    if counts.files_bailed:
        files += f", {counts.files_bailed} not run after the failure"
    parts = [test_counts(counts), files, duration(waited_ms or result.usage.wall_ms)]
    if result.HasField("whole_suite"):
        parts.append(extent(result.whole_suite))
    if not_run := result.not_run:
        named = (
            ", ".join(not_run) if _fit_the_summary(not_run) else counted(len(not_run), "command")
        )
        parts.append(one_line(f"not run: {named}"))
    parts += lenders(result.borrowed_dependencies)
    verdict = paint(verdict_name(result.verdict), "bold", verdict_colour(result.verdict))
    return f"{verdict} {' | '.join(parts)} | {world(result.world_digest)}"


def extent(whole_suite: bool) -> str:
    return "whole suite" if whole_suite else paint("not the whole suite", "yellow")


def lenders(borrowed: Borrowed) -> list[str]:
    """The part of a summary line that says whose dependencies they are, if not the checkout's."""
    text = one_line(f"dependencies of {whose(borrowed)}")
    return [paint(text, "yellow") if borrowed.mismatch else text] if borrowed.lenders else []


def world(digest: str) -> str:
    return paint(f"world {digest[:12]}", "dim")


def _fit_the_summary(commands: Sequence[str]) -> bool:
    return len(", ".join(commands)) <= NOT_RUN_CHARACTERS


def _sharers(failures: Sequence[pb.Failure]) -> Iterator[str]:
    if not failures:
        return
    yield ""
    yield f"  The same error, {counted(len(failures), 'more time')}:"
    for each in failures[:SHARERS_NAMED]:
        yield f"    {one_line(_in_project(each, ' > '.join(filter(None, [each.file, each.test]))))}"
    if more := failures[SHARERS_NAMED:]:
        yield f"    … and {len(more)} more"


def _in_project(failure: pb.Failure, title: str) -> str:
    return f"[{failure.project}] {title}" if failure.project else title


def failure_lines(failure: pb.Failure, label: str = "FAIL") -> Iterator[str]:
    place = ":".join(str(part) for part in (failure.file, failure.line, failure.column) if part)
    title, message = failure.test or failure.file, failure.message
    if is_of_command(failure):
        title, _, message = message.partition("\n")
    heading = paint(label, "bold", "red" if label == "FAIL" else "yellow")
    note = paint(" (flaky: it has also passed on the same inputs)", "yellow")
    title_line = f"{heading} {paint(one_line(_in_project(failure, title)), 'bold')}"
    if failure.HasField("failed_before"):
        title_line += paint(
            " (fails on the base too)" if failure.failed_before else " (new)", "dim"
        )
    yield title_line + note * (failure.flaky and label == "FAIL")
    if title != failure.file or failure.line:
        yield paint(f"  at {one_line(place)}", "cyan")
    differs = failure.expected != failure.actual and not _HAS_DIFF.search(message)
    sections = [
        list(_message(_NODES_DIFF.sub("", message) if differs else message)),
        list(_diff(failure.expected, failure.actual)) if differs else [],
        list(_code_frame(failure)),
        [paint(line, "dim") for line in _frames(failure.stack, place)],
        [paint(line, "yellow") for line in _lines(failure.hint and f"Hint: {failure.hint}")],
        list((command_output if is_of_command(failure) else _output)(failure.output)),
    ]
    for section in filter(None, sections):
        yield ""
        yield from (f"  {line}".rstrip() for line in section)


def _lines(text: str) -> list[str]:
    return plain(text.strip("\n")).split("\n") if text.strip() else []


def _message(message: str) -> Iterator[str]:
    signs = {"- ": "green", "+ ": "red"} if _HAS_DIFF.search(message) else {}
    for line in _lines(message):
        yield paint(line, signs[line[:2]]) if line[:2] in signs else line


def _frames(stack: str, place: str) -> list[str]:
    frames = [line.strip() for line in _lines(stack)]
    return [] if len(frames) == 1 and place in frames[0] else frames[:STACK_LINES]


def _diff(expected: str, actual: str) -> Iterator[str]:
    from difflib import unified_diff

    yield f"{paint('- expected', 'green')}  {paint('+ actual', 'red')}"
    old, new = (side.replace("\r", "\\r").split("\n") for side in (expected, actual))
    # The first three lines are headers.
    for line in list(unified_diff(old, new, lineterm=""))[3:]:
        colour = {"-": "green", "+": "red"}.get(line[0], "dim")
        yield paint("  …" if line[0] == "@" else plain(f"{line[0]} {line[1:]}"), colour)


def _code_frame(failure: pb.Failure) -> Iterator[str]:
    if not failure.source:
        return
    lines = failure.source.removesuffix("\n").split("\n")
    width = len(str(failure.source_line + len(lines) - 1))
    for number, line in enumerate(lines, failure.source_line):
        code = plain(line.removesuffix("\r")).expandtabs(4)
        if number != failure.line:
            yield paint(f"  {number:>{width}} | {code}", "dim")
            continue
        yield f"{paint('>', 'bold', 'red')} {number:>{width}} | {code}"
        if 0 < failure.column <= len(line):
            indent = " " * len(plain(line[: failure.column - 1]).expandtabs(4))
            yield f"  {'':>{width}} {paint('|', 'dim')} {indent}{paint('^', 'bold', 'red')}"


def _output(output: str) -> Iterator[str]:
    if lines := _lines(output):
        yield paint("Output:" if len(lines) <= OUTPUT_LINES else "End of output:", "dim")
        yield from _quoted(lines[-OUTPUT_LINES:])


def quoted_output(output: str) -> Iterator[str]:
    return _quoted(_lines(_COLOUR.sub("", output)))


def command_output(output: str) -> Iterator[str]:
    return _quoted(_lines(both_ends(output, COMMAND_OUTPUT_CHARACTERS)))


def _quoted(lines: list[str]) -> Iterator[str]:
    return (f"{paint('|', 'dim')} {line}" for line in lines)
