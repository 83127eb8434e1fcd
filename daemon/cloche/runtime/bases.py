"""Runs the base commit of a comparison, unless its run is already known, and reads its tests."""

import asyncio
import itertools
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cloche.admission.admission import Admission
from cloche.admission.base import NothingSelected, request_on, run_digest
from cloche.archive.archive import Archive
from cloche.archive.comparison import Comparer
from cloche.core.errors import Refusal
from cloche.core.limits import LIMITS
from cloche.core.text import shorten
from cloche.core.verdict import CLEAN
from cloche.ledger.ledger import Ledger, Stored
from cloche.runtime.operation import Operation
from cloche.runtime.requests import request_digest
from cloche.store.store import Store
from cloche.v1 import result_pb2 as pb
from cloche.v1.dispatch_pb2 import EFFECT_CLASS_REPLAY_SAFE, FrozenDispatch
from cloche.v1.ledger_pb2 import Called
from cloche.v1.service_pb2 import DispatchRequest


@dataclass(frozen=True)
class Bases:
    """The part of the runtime that gives a compared operation its base."""

    ledger: Ledger
    archive: Archive | None
    admission: Admission
    # This begins an operation that has crossed T1, with so many jobs.
    start: Callable[[Stored, int], None]
    # This waits for the result of a caller's operation.
    result: Callable[[str, str], Awaitable[pb.Result]]

    async def run(self, request: DispatchRequest, compared: FrozenDispatch) -> str:
        """The operation that runs this selection on the base, or none. An earlier one may do."""
        caller, asked = compared.caller, request_on(request, compared.base.commit)
        try:
            dispatch = await self.admission.admit(caller, asked, compared.capabilities, compared)
        except NothingSelected:
            return ""
        except Refusal as refusal:
            message = f"The tests cannot run on the base, {compared.base.commit[:12]}. {refusal}"
            raise Refusal(refusal.reason, message) from None
        assert self.archive
        digest = request_digest(caller, asked, self.ledger.keys)
        called = _call_on_base(self.ledger, self.archive, dispatch, digest)
        if isinstance(called, Stored):
            return called.called.operation_id
        try:
            self.ledger.vault.keep(called.operation_id, asked.options.env)
            stored = self.ledger.commit_prepared(called, dispatch)
        except BaseException:
            self.ledger.vault.erase(called.operation_id)
            raise
        self.start(stored, request.jobs)
        return called.operation_id

    async def wait(self, operation: Operation) -> None:
        """The base ends first, so that what passed there can be reused here."""
        dispatch, result = operation.dispatch, pb.Result()
        if base := dispatch.base.operation_id:
            with operation.stepping(f"the base, {dispatch.base.commit[:12]}"):
                result = await self.result(dispatch.caller, base)
        # The base's passes say which tests it had.
        operation.imported_keys.update(result.imported_keys)
        operation.shared_by.update(result.shared_by)
        assert self.archive
        given = self.archive, self.admission.store, dispatch, result
        operation.comparer = await asyncio.to_thread(_comparer_of, *given)


def _call_on_base(
    ledger: Ledger, archive: Archive, dispatch: FrozenDispatch, asked_digest: str
) -> Called | Stored:
    """An earlier run that stands for this one, or else the call to commit."""
    digest, operation_id = run_digest(dispatch, asked_digest), uuid.uuid4().hex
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


def _comparer_of(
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
