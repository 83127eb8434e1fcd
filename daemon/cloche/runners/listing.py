"""A runner's answer, when it is asked which files it would run."""

from typing import NamedTuple

from cloche.runners.causes import output_tail
from cloche.runners.report import read_report
from cloche_sandbox.job import Outcome


class Listing(NamedTuple):
    """The files of one call."""

    files: tuple[str, ...]
    # Why splitting the call could change its verdict.
    whole: str = ""
    # What the runner said in place of a list.
    problem: str = ""
    # The runner's options say that no file needs another.
    independent: bool = False


def read_listing(outcome: Outcome) -> Listing:
    report = read_report(outcome.report, [], batched=True)
    if outcome.limit:
        return Listing((), problem=f"It hit the {outcome.limit} limit.")
    if report.found is None:
        said = "\n".join(failure.message for failure in report.shared.failures)
        return Listing((), problem=said or output_tail(outcome).strip() or "It said nothing.")
    files = tuple(each.removeprefix(f"{report.world}/") for each in report.found)
    return Listing(files, report.whole, independent=report.independent)
