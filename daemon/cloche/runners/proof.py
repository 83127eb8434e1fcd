"""The positive-proof rule: a file passes only if it is known to have ended well."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from cloche.runners.known import BY_EXIT_CODE
from cloche.runners.report import FileReport, Report
from cloche.runners.runner import Runner, Sharing
from cloche_sandbox.job import Limit, Outcome

# After these the report is not whole, however the process ended.
STOPPING = (Limit.TIME, Limit.REPORT)

_ABORTED = 128 + 6
_HEAP_FULL = re.compile(rb"^FATAL ERROR: [^\n]{0,200}out of memory", re.MULTILINE)
_HEAP_REPORT_BYTES = 65_536


@dataclass(frozen=True)
class Evidence:
    """All that is known of how one file ended."""

    file: FileReport
    report: Report
    outcome: Outcome

    @property
    def exit_code(self) -> int:
        return self.outcome.exit_code if self.file.died is None else self.file.died

    @property
    def limit(self) -> Limit | None:
        """The limit that this file hit."""
        if self.file.expired_ms is not None:
            return Limit.TIME
        # In a batch, a limit belongs to the files that had not finished.
        unfinished = (each.duration_ms is None for each in self.report.files)
        if self.file.duration_ms is not None and any(unfinished):
            return None
        # V8 gives up at its own heap limit, which can be below the profile's.
        aborted = self.outcome.limit is None and self.exit_code == _ABORTED
        if aborted and _HEAP_FULL.search(self.outcome.output[-_HEAP_REPORT_BYTES:]):
            return Limit.MEMORY
        return self.outcome.limit


def _exited_with_zero(seen: Evidence) -> bool:
    return seen.outcome.exit_code == 0 and bool(seen.report.world) and not seen.report.end_code


def _ended_naturally(seen: Evidence) -> bool:
    return seen.outcome.exit_code == 0 and seen.report.end_code == 0


def _report_is_whole(seen: Evidence) -> bool:
    return seen.outcome.limit not in STOPPING


def _runner_finished_it(seen: Evidence) -> bool:
    file = seen.file
    return file.duration_ms is not None and file.died is None and file.expired_ms is None


def _ended_or_stopped_in_another_file(seen: Evidence) -> bool:
    return _ended_naturally(seen) or (seen.outcome.limit is not None and seen.limit is None)


Rule = tuple[Callable[[Evidence], bool], ...]

# A file is proven when every condition of its row holds.
BY_SHARING: dict[Sharing, Rule] = {
    Sharing.NOTHING: (_ended_naturally, _report_is_whole),
    Sharing.SANDBOX: (_runner_finished_it, _ended_or_stopped_in_another_file),
    Sharing.REALM: (_runner_finished_it, _ended_naturally, _report_is_whole),
}
PLAIN_SCRIPT: Rule = (_exited_with_zero,)
WHOLE_COMMAND: Rule = (_ended_naturally, _report_is_whole)
FILE_IN_A_COMMAND: Rule = (_runner_finished_it,)


def rule_of(runner: Runner) -> Rule:
    return PLAIN_SCRIPT if runner is BY_EXIT_CODE else BY_SHARING[runner.sharing]


def is_proven(rule: Rule, seen: Evidence) -> bool:
    return all(condition(seen) for condition in rule)
