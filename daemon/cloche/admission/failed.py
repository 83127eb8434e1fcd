"""Finds the files that did not pass in a workspace's last run."""

from cloche.archive.archive import Archive
from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.verdict import CLEAN
from cloche.ledger.ledger import Ledger
from cloche.v1 import result_pb2 as pb
from cloche.v1.dispatch_pb2 import FrozenDispatch

# A run that ended so says nothing of the files that it did not reach.
_CUT_SHORT = (pb.VERDICT_CANCELLED, pb.VERDICT_ERROR)
_PAGE = 20


def last_failed(ledger: Ledger, archive: Archive | None, caller: str, workspace: str) -> list[str]:
    """Their names. A run that was cut short adds to those of the one before it. Blocks."""
    before, failed, decided = None, list[str](), set[str]()
    for _ in range(LIMITS.searched_operations // _PAGE):
        if not (page := ledger.operations(caller, before, _PAGE)):
            break
        before = page[-1][0]
        for _, each in page:
            stored = ledger.operation(each.operation_id) if each.workspace == workspace else None
            if stored and stored.settled:
                result = stored.settled.result
                failed += (n for n in _failed_in(result, archive, caller) if n not in decided)
                decided.update(failed, (file.path for file in result.files))
                if not _was_cut_short(stored.dispatch, result):
                    return failed
    return failed


def _was_cut_short(dispatch: FrozenDispatch, result: pb.Result) -> bool:
    has_gaps = len(result.files) + result.omitted.files < result.counts.files
    has_stopped = any(step.exit_code or step.limit for step in dispatch.steps)
    return has_gaps or has_stopped or dispatch.HasField("unplanned") or result.verdict in _CUT_SHORT


def _failed_in(result: pb.Result, archive: Archive | None, caller: str) -> list[str]:
    # Those that did not pass come first, so only a list that ends with one can lack some.
    if result.omitted.files and not any(file.verdict in CLEAN for file in result.files[-1:]):
        if not (archive and result.archives):
            message = (
                "More files failed in the last run than its result lists. Run without --failed."
            )
            raise Refusal(Reason.INVALID_REQUEST, message)
        result = archive.hydrate(caller, result)
    return [file.path for file in result.files if file.verdict not in CLEAN]
