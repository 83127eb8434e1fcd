"""The one check of identity and causal order, for candidates and for stored history. No I/O."""

from dataclasses import dataclass, field, replace
from typing import Protocol

from cloche.core.groups import with_plan
from cloche.ledger.findings import Finding, Unsound
from cloche.v1 import ledger_pb2 as pb
from cloche.v1.dispatch_pb2 import EFFECT_CLASS_REPLAY_SAFE, FrozenDispatch
from cloche.v1.result_pb2 import VERDICT_CANCELLED, VERDICT_PASSED

GENESIS = "0" * 64


@dataclass(frozen=True)
class Stored:
    """One operation. Its messages are shared: do not change them."""

    called: pb.Called
    prepared: pb.Prepared
    prepared_unix_ms: int
    attempts: int = 1
    cancelled: bool = False
    settled: pb.Settled | None = None
    planned: pb.Planned | None = None

    @property
    def dispatch(self) -> FrozenDispatch:
        """What was frozen at T1, with the plan if that was committed later."""
        frozen = self.prepared.dispatch
        return with_plan(frozen, self.planned.plan) if self.planned else frozen

    @property
    def awaits_plan(self) -> bool:
        return self.prepared.dispatch.HasField("unplanned") and not self.planned


class Past(Protocol):
    """What the events that were scanned so far have established."""

    def knows(self, operation_id: str) -> bool: ...
    def request_digest(self, caller: str, request_id: str) -> str | None: ...
    def accepted(self, caller: str, workspace: str) -> pb.WorldAccepted | None: ...
    def accepted_as(
        self, caller: str, workspace: str, *, epoch: int
    ) -> pb.WorldAccepted | None: ...
    def add(self, event: pb.Event) -> None: ...


class RememberedPast:
    """The past of a scan from the first event, which trusts no index."""

    def __init__(self) -> None:
        self._operations: set[str] = set()
        self._requests: dict[tuple[str, str], str] = {}
        self._worlds: dict[tuple[str, str], pb.WorldAccepted] = {}
        self._epochs: dict[tuple[str, str, int], bytes] = {}

    def knows(self, operation_id: str) -> bool:
        return operation_id in self._operations

    def request_digest(self, caller: str, request_id: str) -> str | None:
        return self._requests.get((caller, request_id))

    def accepted(self, caller: str, workspace: str) -> pb.WorldAccepted | None:
        return self._worlds.get((caller, workspace))

    def accepted_as(self, caller: str, workspace: str, *, epoch: int) -> pb.WorldAccepted | None:
        stored = self._epochs.get((caller, workspace, epoch))
        return pb.WorldAccepted.FromString(stored) if stored else None

    def add(self, event: pb.Event) -> None:
        if event.HasField("called"):
            self._operations.add(event.called.operation_id)
            self._requests[event.called.caller, event.called.request_id] = (
                event.called.request_digest
            )
        elif event.HasField("world_accepted"):
            accepted = event.world_accepted
            self._worlds[accepted.caller, accepted.workspace] = accepted
            # Every epoch is kept, so each has only what a dispatch is compared with.
            brief = pb.WorldAccepted(
                epoch=accepted.epoch,
                world_digest=accepted.world_digest,
                dependencies=accepted.dependencies,
                git=accepted.git if accepted.HasField("git") else None,
            )
            key = accepted.caller, accepted.workspace, accepted.epoch
            self._epochs[key] = brief.SerializeToString()


@dataclass
class Scanner:
    past: Past
    head: int = 0
    digest: str = GENESIS
    unsettled: dict[str, Stored] = field(default_factory=dict)
    # A call whose dispatch must be the next event.
    call: pb.Called | None = None

    def fork(self) -> "Scanner":
        return replace(self, unsettled=self.unsettled.copy())

    def scan(self, event: pb.Event, digest: str) -> str:
        """Takes the next event and returns the caller it belongs to, or raises `Unsound`."""
        if event.sequence <= self.head:
            raise Unsound(Finding.DUPLICATE_EVENT, f"number {event.sequence} is taken")
        if event.sequence != self.head + 1 or event.previous != self.digest:
            raise Unsound(Finding.BROKEN_CHAIN, f"it does not follow event {self.head}")
        kind = event.WhichOneof("body")
        if kind != "prepared":
            self.finish()
        match kind:
            case "world_accepted":
                caller = self._world(event.world_accepted)
            case "called":
                caller = self._called(event.called)
            case "prepared":
                caller = self._prepared(event.prepared, event.time_unix_ms)
            case "planned":
                caller = self._planned(event.planned)
            case "attempted":
                caller = self._attempted(event.attempted)
            case "cancelled":
                caller = self._cancelled(event.cancelled)
            case _:
                caller = self._settled(event.settled)
        self.head, self.digest = event.sequence, digest
        self.past.add(event)
        return caller

    def finish(self) -> None:
        """Checks that a transaction, or the history, may end here."""
        if self.call is not None:
            raise Unsound(Finding.CALL_WITHOUT_DISPATCH, self.call.operation_id, self.head)

    def _world(self, accepted: pb.WorldAccepted) -> str:
        last = self.past.accepted(accepted.caller, accepted.workspace)
        _check_epoch(accepted.epoch, last.epoch + 1 if last else 1)
        return accepted.caller

    def _called(self, called: pb.Called) -> str:
        digest = self.past.request_digest(called.caller, called.request_id)
        if digest == called.request_digest:
            raise Unsound(Finding.DUPLICATE_CALL, f"request {called.request_id!r}")
        if digest is not None:
            raise Unsound(Finding.REQUEST_CONFLICT, f"request {called.request_id!r}")
        if self.past.knows(called.operation_id):
            raise Unsound(Finding.DUPLICATE_OPERATION, called.operation_id)
        self.call = called
        return called.caller

    def _prepared(self, prepared: pb.Prepared, unix_ms: int) -> str:
        call, dispatch = self.call, prepared.dispatch
        if call is None or call.operation_id != prepared.operation_id:
            known = self.past.knows(prepared.operation_id)
            finding = Finding.DUPLICATE_DISPATCH if known else Finding.DISPATCH_WITHOUT_CALL
            raise Unsound(finding, prepared.operation_id)
        if dispatch.caller != call.caller:
            raise Unsound(Finding.IDENTITY_CONFLICT, "the dispatch is another caller's")
        world = self.past.accepted(dispatch.caller, dispatch.workspace) or pb.WorldAccepted()
        if dispatch.earlier_world:
            place = dispatch.caller, dispatch.workspace
            world = self.past.accepted_as(*place, epoch=dispatch.epoch) or world
        _check_epoch(dispatch.epoch, world.epoch)
        if (dispatch.world_digest, dispatch.dependencies, dispatch.git) != (
            world.world_digest,
            world.dependencies,
            world.git,
        ):
            raise Unsound(Finding.IDENTITY_CONFLICT, f"epoch {world.epoch} is another world")
        self.unsettled[call.operation_id] = Stored(call, prepared, unix_ms)
        self.call = None
        return call.caller

    def _planned(self, planned: pb.Planned) -> str:
        stored = self._open(planned.operation_id, Finding.PLAN_WITHOUT_DISPATCH)
        if not stored.awaits_plan:
            raise Unsound(Finding.DUPLICATE_EVENT, "a second plan")
        if stored.cancelled:
            raise Unsound(Finding.OUT_OF_ORDER, "a plan after a cancel")
        self.unsettled[planned.operation_id] = replace(stored, planned=planned)
        return stored.called.caller

    def _attempted(self, attempted: pb.Attempted) -> str:
        stored = self._open(attempted.operation_id, Finding.ATTEMPT_WITHOUT_DISPATCH)
        if stored.cancelled:
            raise Unsound(Finding.OUT_OF_ORDER, "an attempt after a cancel")
        if stored.prepared.dispatch.effect_class != EFFECT_CLASS_REPLAY_SAFE:
            raise Unsound(Finding.OUT_OF_ORDER, "a second attempt of an at-most-once dispatch")
        if attempted.attempt != stored.attempts + 1:
            repeated = attempted.attempt <= stored.attempts
            finding = Finding.DUPLICATE_EVENT if repeated else Finding.OUT_OF_ORDER
            raise Unsound(finding, f"attempt {attempted.attempt} after {stored.attempts}")
        self.unsettled[attempted.operation_id] = replace(stored, attempts=attempted.attempt)
        return stored.called.caller

    def _cancelled(self, cancelled: pb.Cancelled) -> str:
        stored = self._open(cancelled.operation_id, Finding.CANCEL_WITHOUT_DISPATCH)
        if stored.cancelled:
            raise Unsound(Finding.DUPLICATE_EVENT, "a second cancel")
        self.unsettled[cancelled.operation_id] = replace(stored, cancelled=True)
        return stored.called.caller

    def _settled(self, settled: pb.Settled) -> str:
        stored, result = self.settleable(settled.operation_id), settled.result
        dispatch = stored.prepared.dispatch
        if (result.operation_id, result.dispatch_digest, result.world_digest) != (
            settled.operation_id,
            stored.prepared.dispatch_digest,
            dispatch.world_digest,
        ):
            raise Unsound(Finding.IDENTITY_CONFLICT, "the result is another dispatch's")
        if result.archives and not dispatch.capabilities.archive:
            raise Unsound(Finding.IDENTITY_CONFLICT, "a reference from a dispatch with no archive")
        if stored.cancelled != (result.verdict == VERDICT_CANCELLED):
            raise Unsound(Finding.OUT_OF_ORDER, "a cancel and a CANCELLED outcome go together")
        if stored.awaits_plan and result.verdict == VERDICT_PASSED:
            raise Unsound(Finding.OUT_OF_ORDER, "a pass with no plan")
        del self.unsettled[settled.operation_id]
        return stored.called.caller

    def settleable(self, operation_id: str) -> Stored:
        return self._open(operation_id, Finding.OUTCOME_WITHOUT_DISPATCH, Finding.DUPLICATE_OUTCOME)

    def _open(
        self, operation_id: str, unknown: Finding, settled: Finding = Finding.AFTER_OUTCOME
    ) -> Stored:
        if operation_id not in self.unsettled:
            raise Unsound(settled if self.past.knows(operation_id) else unknown, operation_id)
        return self.unsettled[operation_id]


def _check_epoch(epoch: int, expected: int) -> None:
    if epoch != expected:
        finding = Finding.EPOCH_GOES_BACK if epoch < expected else Finding.OUT_OF_ORDER
        raise Unsound(finding, f"epoch {epoch} where {expected} is due")
