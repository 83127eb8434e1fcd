"""The world that a request means: a checkout, a commit, an upload or an accepted one."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace

from cloche.core.errors import Reason, Refusal
from cloche.core.identities import Identities
from cloche.core.limits import LIMITS
from cloche.ledger.ledger import Ledger
from cloche.store.nodes import EMPTY
from cloche.store.store import Missing, Store
from cloche.store.trees import Tree
from cloche.v1.dispatch_pb2 import GitDirectory, World
from cloche.v1.ledger_pb2 import WorldAccepted
from cloche.v1.service_pb2 import AcceptWorldRequest, DispatchRequest
from cloche.worlds import confinement
from cloche.worlds.checkouts import Checkouts, Snapshot
from cloche.worlds.git import Git
from cloche.worlds.installs import install_digest
from cloche.worlds.kept_includes import Includes, included
from cloche.worlds.layout import git_directory_of
from cloche.worlds.uploads import UPLOADED, Uploads

Request = AcceptWorldRequest | DispatchRequest


def _is_of(accepted: WorldAccepted, snapshot: Snapshot, world_digest: str) -> bool:
    now = world_digest, snapshot.dependencies, snapshot.git or GitDirectory()
    return (accepted.world_digest, accepted.dependencies, accepted.git) == now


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
    # It is worked out once for each set of dependencies.
    install_digest: Callable[[Tree], str] = field(
        default_factory=lambda: functools.lru_cache(LIMITS.remembered_installs)(install_digest)
    )

    def snapshot(self, caller: str, request: Request) -> Snapshot:
        with self._confined(caller):
            if isinstance(request, DispatchRequest) and request.use_accepted_world:
                return self._accepted(caller, request)
            snapshot = self._taken(caller, request)
        if snapshot.installed.digest == EMPTY:
            return snapshot
        world = World(dependencies=snapshot.installed.digest)
        world.MergeFrom(snapshot.world)
        return replace(snapshot, world=world)

    def remember(self, caller: str, request: Request) -> None:
        """Called once the request has committed, since a refusal leaves nothing."""
        if request.remember and not request.HasField("upload"):
            with self._confined(caller):
                workspace, place = self.checkouts.locate(request.workspace)
            self.includes.keep(caller, workspace, included(request, workspace, place))

    def acceptance(self, caller: str, snapshot: Snapshot, world_digest: str) -> WorldAccepted:
        """The last event if it is of this world, or else the next one."""
        last = self.ledger.accepted(caller, snapshot.workspace)
        if last and _is_of(last, snapshot, world_digest):
            return last
        return WorldAccepted(
            caller=caller,
            workspace=snapshot.workspace,
            epoch=last.epoch + 1 if last else 1,
            world=snapshot.world,
            world_digest=world_digest,
            dependencies=snapshot.dependencies,
            git=snapshot.git,
        )

    @contextmanager
    def commits_of(self, caller: str, directory: str) -> Iterator[tuple[str, Callable[[str], str]]]:
        """A checkout's root, and what gives the Git tree of each commit that its repo has."""
        with self._confined(caller):
            workspace, _ = self._locate(directory)
            git = Git(git_directory_of(workspace) or workspace)

            def tree_of(commit: str) -> str:
                arguments = "rev-parse", "--verify", "--quiet", f"{commit}^{{tree}}"
                return git.run(*arguments, absent_code=1).decode().strip()

            yield workspace, tree_of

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
            request.workspace,
            rev=request.rev,
            include=include,
            global_ignore=request.global_ignore,
            with_git=True,
        )

    def _accepted(self, caller: str, request: DispatchRequest) -> Snapshot:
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
        # If no world has what is pinned, the checks of the pins say how the last one differs.
        pins, found = request.pins, last
        if pins.HasField("epoch") and pins.epoch != last.epoch:
            found = self.ledger.accepted_as(caller, workspace, epoch=pins.epoch) or last
        elif not pins.HasField("epoch") and pins.world_digest not in ("", last.world_digest):
            digest = pins.world_digest.lower()
            found = self.ledger.accepted_as(caller, workspace, world_digest=digest) or last
        world, dependencies = found.world, found.dependencies
        git = found.git if found.HasField("git") else None
        try:
            source, installed = (self.store.tree(each.manifest) for each in (world, dependencies))
            self.store.tree(found.git.manifest or EMPTY)
        except Missing:
            message = f"Epoch {found.epoch} of {workspace} was evicted. Call AcceptWorld again."
            raise Refusal(Reason.WORLD_NOT_ACCEPTED, message) from None
        stored = world, dependencies, source, installed
        return Snapshot(workspace, place, *stored, epoch=found.epoch, git=git)

    def _locate(self, directory: str) -> tuple[str, str]:
        if not os.path.isabs(directory) or "\0" in directory:
            message = (
                f"`workspace` must be the absolute path of a checkout, not {directory[:300]!r}."
            )
            raise Refusal(Reason.INVALID_REQUEST, message)
        return self.checkouts.locate(directory)
