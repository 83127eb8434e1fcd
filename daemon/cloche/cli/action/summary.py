"""A result as a job's summary, in GitHub's Markdown."""

import html
from collections.abc import Iterable

from cloche.cli.report import report_lines, verdict_name
from cloche.cli.terminal import visible
from cloche.core.failures import both_ends
from cloche.core.limits import LIMITS
from cloche.v1.result_pb2 import Result


def summary(result: Result, shard: str, notes: Iterable[str]) -> str:
    heading = f"### Cloche: {verdict_name(result.verdict)}"
    if not result.operation_id:
        return f"{heading}\n\n{_verbatim([result.error.message, *notes])}\n"
    # The archive goes with the job's state directory, so the report must not point to it.
    shown = Result()
    shown.CopyFrom(result)
    shown.ClearField("archives")
    # A run that has a result had a valid shard, which is two numbers.
    heading += f", shard {shard}" if shard else ""
    return f"{heading}\n\n{_table(result)}\n\n{_verbatim([*report_lines(shown), *notes])}\n"


def _table(result: Result) -> str:
    counts = result.counts
    cells = {
        "Passed": counts.passed,
        "Failed": counts.failed,
        "Flaky": counts.flaky,
        "Skipped": counts.skipped + counts.todo,
        "Files": counts.files,
        "Reused": counts.files_reused,
        "Whole suite": "yes" if result.whole_suite else "no",
    }
    rows = cells.keys(), ["---"] * len(cells), cells.values()
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def _verbatim(lines: Iterable[str]) -> str:
    """Markdown is not read inside `<pre>`, even after a blank line."""
    text = both_ends(visible("\n".join(lines)), LIMITS.summary_characters)
    return f"<pre>{html.escape(text, quote=False)}</pre>"
