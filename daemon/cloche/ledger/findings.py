"""The names of all that can be wrong with an event or a history."""

from enum import StrEnum


class Finding(StrEnum):
    MALFORMED = "malformed event"
    UNKNOWN_VERSION = "unknown version"
    UNKNOWN_FIELD = "unknown field"
    UNKNOWN_VALUE = "unknown value"
    MISSING_FIELD = "missing field"
    BAD_DIGEST = "bad digest shape"
    DIGEST_MISMATCH = "digest does not match its record"

    DUPLICATE_EVENT = "duplicate event"
    DUPLICATE_CALL = "duplicate call"
    DUPLICATE_DISPATCH = "duplicate dispatch"
    DUPLICATE_OPERATION = "duplicate operation"
    DUPLICATE_OUTCOME = "duplicate outcome"
    CALL_WITHOUT_DISPATCH = "call without its dispatch"
    DISPATCH_WITHOUT_CALL = "dispatch without its call"
    OUTCOME_WITHOUT_DISPATCH = "outcome without its dispatch"
    PLAN_WITHOUT_DISPATCH = "plan without its dispatch"
    ATTEMPT_WITHOUT_DISPATCH = "attempt without its dispatch"
    CANCEL_WITHOUT_DISPATCH = "cancel without its dispatch"
    AFTER_OUTCOME = "event after the outcome"
    OUT_OF_ORDER = "event out of order"
    REQUEST_CONFLICT = "conflicting request digest"
    IDENTITY_CONFLICT = "conflicting identity"
    EPOCH_GOES_BACK = "epoch goes back"
    BROKEN_CHAIN = "broken chain"

    RESULT_TOO_LARGE = "result too large"
    CHANGED = "changed event"
    MISSING = "missing event"
    BAD_CHECKPOINT = "bad checkpoint"
    BAD_RECEIPT = "bad receipt"
    BAD_INDEX = "damaged index"
    BAD_DATABASE = "damaged database"


class Unsound(Exception):
    """A candidate or a stored event breaks a rule. `sequence` is zero when no event is to blame."""

    def __init__(self, finding: Finding, detail: str, sequence: int = 0) -> None:
        super().__init__(finding, detail)
        self.finding = finding
        self.detail = detail
        self.sequence = sequence

    def __str__(self) -> str:
        where = f"event {self.sequence}: " if self.sequence else ""
        return f"{where}{self.finding}: {self.detail}"
