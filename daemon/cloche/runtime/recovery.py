"""What becomes of an operation that a dead daemon left with a T1 and no T2."""

from cloche.admission.admission import Admission
from cloche.core.errors import Fault, Refusal
from cloche.core.limits import LIMITS
from cloche.ledger.ledger import Stored
from cloche.v1 import dispatch_pb2 as pb


async def check_replay(stored: Stored, capabilities: pb.Capabilities, admission: Admission) -> None:
    """Raises the fault that settles it, unless that exact dispatch may run again."""
    dispatch = stored.dispatch
    table = (
        (
            dispatch.effect_class != pb.EFFECT_CLASS_REPLAY_SAFE,
            "AT_MOST_ONCE",
            "Its profile has effects outside the sandbox, so it was not run again.",
        ),
        (
            stored.attempts >= LIMITS.attempts,
            "ATTEMPTS_SPENT",
            f"That has happened on each of its {LIMITS.attempts} attempts.",
        ),
        (
            dispatch.capabilities != capabilities,
            "CAPABILITIES_CHANGED",
            "The archive was turned on or off before it could run again.",
        ),
    )
    for applies, reason, consequence in table:
        if applies:
            raise _interrupted(reason, consequence)
    try:
        await admission.verify_again(dispatch)
    except Refusal as refusal:
        raise _interrupted(refusal.reason, f"It cannot run again as frozen: {refusal}") from None


def _interrupted(reason: str, consequence: str) -> Fault:
    return Fault(reason, f"The daemon stopped during this run. {consequence} Send a new request.")
