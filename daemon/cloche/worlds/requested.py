"""The world that a request means: a checkout, a commit, an upload or the last accepted one."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass

from cloche.core.errors import Reason, Refusal
from cloche.core.identities import Identities
from cloche.ledger.ledger import Ledger
from cloche.store.store import Missing, Store
from cloche.v1.ledger_pb2 import WorldAccepted
from cloche.v1.service_pb2 import AcceptWorldRequest, DispatchRequest
from cloche.worlds import confinement
from cloche.worlds.checkouts import Checkouts, Snapshot
from cloche.worlds.kept_includes import Includes, included
from cloche.worlds.uploads import UPLOADED, Uploads

Request = AcceptWorldRequest | DispatchRequest


@dataclass(frozen=True)
class RequestedWorlds:
    """Reads only within the caller's roots. Its methods block."""

    store: Store
    ledger: Ledger
    checkouts: Checkouts
    uploads: Uploads
    includes: Includes
    identities: Identities
    bubblewrap: str | None

    def snapshot(self, caller: str, request: Request) -> Snapshot:
        with self._confined(caller):
            if isinstance(request, DispatchRequest) and request.use_accepted_world:
                return self._last_accepted(caller, request)
            return self._taken(caller, request)

    def remember(self, caller: str, request: Request) -> None:
        """Called once the request has committed, since a refusal leaves nothing."""
        if request.remember and not request.HasField("upload"):
            with self._confined(caller):
                workspace, place = self.checkouts.locate(request.workspace)
            self.includes.keep(caller, workspace, included(request, workspace, place))

    def acceptance(self, caller: str, snapshot: Snapshot, world_digest: str) -> WorldAccepted:
        """The last event if it is of this world, or else the next one."""
        last = self.ledger.accepted(caller, snapshot.workspace)
        if last and (last.world_digest, last.dependencies) == (world_digest, snapshot.dependencies):
            return last
        return WorldAccepted(
            caller=caller,
            workspace=snapshot.workspace,
            epoch=last.epoch + 1 if last else 1,
            world=snapshot.world,
            world_digest=world_digest,
            dependencies=snapshot.dependencies,
        )

    def _confined(self, caller: str) -> AbstractContextManager[None]:
        return confinement.confined(self.identities.limiting(caller), self.bubblewrap)

    def _taken(self, caller: str, request: Request) -> Snapshot:
        if request.HasField("upload"):
            return self.uploads.snapshot(caller, request.upload)
        workspace, place = self._locate(request.workspace)
        include = included(request, workspace, place)
        if not request.remember:
            kept = self.includes.kept(caller, workspace)
            kept = [path for path in kept if confinement.allows(f"{workspace}/{path}")]
            include = sorted({*include, *kept})
        return self.checkouts.snapshot(
            request.workspace, rev=request.rev, include=include, global_ignore=request.global_ignore
        )

    def _last_accepted(self, caller: str, request: DispatchRequest) -> Snapshot:
        if request.rev or request.include or request.remember:
            message = (
                "`use_accepted_world` reads no checkout. Give `rev` and `include` to AcceptWorld."
            )
            raise Refusal(Reason.INVALID_REQUEST, message)
        workspace, place = request.workspace, ""
        if not (last := self.ledger.accepted(caller, workspace)):
            workspace, place = self._locate(workspace)
            last = self.ledger.accepted(caller, workspace)
        if not last:
            message = f"No world was accepted for {workspace}. Call AcceptWorld first."
            raise Refusal(Reason.WORLD_NOT_ACCEPTED, message)
        if not workspace.startswith(UPLOADED):
            confinement.checked(workspace)  # The identity's roots may have changed since.
        try:
            source, installed = (
                self.store.tree(m.manifest) for m in (last.world, last.dependencies)
            )
        except Missing:
            message = f"The world of {workspace} was evicted. Call AcceptWorld again."
            raise Refusal(Reason.WORLD_NOT_ACCEPTED, message) from None
        return Snapshot(workspace, place, last.world, last.dependencies, source, installed)

    def _locate(self, directory: str) -> tuple[str, str]:
        if not os.path.isabs(directory) or "\0" in directory:
            message = (
                f"`workspace` must be the absolute path of a checkout, not {directory[:300]!r}."
            )
            raise Refusal(Reason.INVALID_REQUEST, message)
        return self.checkouts.locate(directory)
