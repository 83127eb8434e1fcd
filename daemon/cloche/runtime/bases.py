"""Finds the run of a base commit that is already known, and reads its tests."""

import itertools
import uuid

from cloche.admission.base import run_digest
from cloche.archive.archive import Archive
from cloche.archive.comparison import Comparer
from cloche.core.errors import Refusal
from cloche.core.limits import LIMITS
from cloche.core.text import shorten
from cloche.core.verdict import CLEAN
from cloche.ledger.ledger import Ledger, Stored
from cloche.store.store import Store
from cloche.v1 import result_pb2 as pb
from cloche.v1.dispatch_pb2 import EFFECT_CLASS_REPLAY_SAFE, FrozenDispatch
from cloche.v1.ledger_pb2 import Called


def call_on_base(
    ledger: Ledger, archive: Archive, dispatch: FrozenDispatch, request_digest: str
) -> Called | Stored:
    """An earlier run that stands for this one, or else the call to commit."""
    digest, operation_id = run_digest(dispatch, request_digest), uuid.uuid4().hex
    is_known = not dispatch.fresh and dispatch.effect_class == EFFECT_CLASS_REPLAY_SAFE
    names = (f"base-{digest if is_known else operation_id}-{n}" for n in itertools.count())
    while stored := ledger.request(dispatch.caller, name := next(names)):
        # A caller can choose any id, but no request of theirs has this digest.
        if stored.called.request_digest == digest and _stands(archive, stored):
            return stored
    return Called(
        operation_id=operation_id, caller=dispatch.caller, request_id=name, request_digest=digest
    )


def _stands(archive: Archive, stored: Stored) -> bool:
    if not stored.settled:
        return not stored.cancelled
    result = stored.settled.result
    try:
        next(archive.blocks(stored.called.caller, result), None)
    except Refusal:
        return False
    is_cut = any(file.limit for file in result.files)
    return result.verdict in (*CLEAN, pb.VERDICT_FAILED) and not is_cut


def comparer_of(
    archive: Archive, store: Store, dispatch: FrozenDispatch, result: pb.Result
) -> Comparer:
    """The result is empty where nothing ran on the base. Blocks."""
    base = dispatch.base
    about = pb.Comparison(
        commit=base.commit, operation_id=base.operation_id, verdict=result.verdict
    )
    if base.operation_id:
        named = dispatch.world.included[: LIMITS.receipt_names]
        about.included.extend(shorten(path, LIMITS.receipt_name_characters) for path in named)
    before, now = store.tree(base.manifest), store.tree(dispatch.world.manifest)
    blocks = archive.blocks(dispatch.caller, result)
    return Comparer(about, blocks, lambda path: bool(before.entry(path) and not now.entry(path)))
