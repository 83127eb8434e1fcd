"""What a report says, in any format."""

from dataclasses import dataclass

from cloche.core.limits import LIMITS


class Unreadable(Exception):
    """A text is no report. The message completes "It cannot be read, because"."""


@dataclass(slots=True)
class Finding:
    """A test, or with no status a fault that is no test's."""

    name: str
    # As in the `test` event.
    status: str = ""
    message: str = ""
    duration_ms: int = 0
    # The report gives this as its test file.
    file: str = ""


def check_count(count: int) -> None:
    if count > LIMITS.declared_tests:
        raise Unreadable(f"it has more than {LIMITS.declared_tests:,} tests")
