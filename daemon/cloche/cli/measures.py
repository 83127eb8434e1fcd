"""The lines of a report that compare a run with its base, and that give its coverage."""

from collections.abc import Iterator

from cloche.cli.terminal import counted, one_line, paint
from cloche.core.verdict import CLEAN
from cloche.v1 import result_pb2 as pb


def comparison_lines(base: pb.Comparison) -> Iterator[str]:
    commit = base.commit[:12]
    if base.operation_id and base.verdict not in (*CLEAN, pb.VERDICT_FAILED):
        advice = f"See `cloche show {base.operation_id}`."
        yield paint(
            f"Not all tests ran on {commit}, so the comparison has gaps. {advice}", "yellow"
        )
    if base.included:
        warning = "A failure that comes from there shows on both sides."
        ran = f"{commit} ran with the present {', '.join(base.included)}."
        yield paint(one_line(f"{ran} {warning}"), "yellow")
    for what, count, tests in (
        ("Removed", base.removed_count, base.removed),
        ("Newly skipped", base.newly_skipped_count, base.newly_skipped),
    ):
        if count:
            yield paint(f"{what} since {commit}: {counted(count, 'test')}", "yellow")
            yield from (one_line(f"  {test.file} > {test.name}") for test in tests)
            if count > len(tests):
                yield f"  … and {count - len(tests)} more"


def coverage_lines(coverage: pb.Coverage) -> Iterator[str]:
    kinds = {
        "lines": coverage.lines,
        "functions": coverage.functions,
        "branches": coverage.branches,
    }
    # It rounds down, so that only all is 100%.
    shares = [
        f"{each.covered * 1000 // each.total / 10:g}% of {kind} ({each.covered}/{each.total})"
        for kind, each in kinds.items()
        if each.total
    ]
    yield f"Coverage: {', '.join(shares) or 'no lines'} in {counted(coverage.files, 'file')}"
    if coverage.unmeasured:
        yield paint(one_line(f"Not measured: {', '.join(coverage.unmeasured)}"), "yellow")
    if coverage.unrun_changed_lines:
        yield paint(
            f"No test ran {counted(coverage.unrun_changed_lines, 'changed line')}:", "yellow"
        )
        yield from (one_line(f"  {each.file}: {each.lines}") for each in coverage.unrun_changes)
    elif coverage.HasField("unrun_changed_lines"):
        yield "Tests ran every changed line."
