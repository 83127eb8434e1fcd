"""The checks that stand between a request and T1, in order. Nothing here writes the ledger."""

import asyncio
import functools
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from cloche.admission import pins
from cloche.core.errors import Reason, Refusal
from cloche.core.home import Home
from cloche.core.identities import Identities
from cloche.core.limits import LIMITS
from cloche.core.records import record_digest
from cloche.ledger.ledger import Ledger
from cloche.plans.selection import select
from cloche.store.store import Damaged, Missing, Store
from cloche.store.views import View
from cloche.toolchains.images import Image, Images
from cloche.toolchains.probes import Probes
from cloche.toolchains.profiles import freeze_profile
from cloche.toolchains.toolchains import Toolchains
from cloche.v1 import dispatch_pb2 as pb
from cloche.v1.ledger_pb2 import WorldAccepted
from cloche.v1.service_pb2 import AcceptWorldRequest, DispatchRequest
from cloche.worlds import confinement
from cloche.worlds.checkouts import Checkouts, Snapshot
from cloche.worlds.kept_includes import Includes, included
from cloche.worlds.uploads import UPLOADED, Uploads


@dataclass(frozen=True)
class _Found:
    toolchain: pb.Toolchain
    profile_digest: str
    image: Image
    snapshot: Snapshot
    world_digest: str
    view: View


@dataclass(frozen=True)
class Admission:
    home: Home
    store: Store
    ledger: Ledger
    checkouts: Checkouts
    uploads: Uploads
    includes: Includes
    toolchains: Toolchains
    images: Images
    probes: Probes
    default_profile: str
    identities: Identities
    bubblewrap: str | None
    has_fleet: bool = False

    async def world(self, caller: str, request: AcceptWorldRequest) -> WorldAccepted:
        """The event that accepts this world. Its epoch holds until the caller next awaits."""

        def accept() -> Snapshot:
            snapshot = self._snapshot(caller, request)
            trees = snapshot.source.digest, snapshot.installed.digest
            self.store.keep(trees, safe_s=LIMITS.accepted_grace_s)
            self.store.sync()
            return snapshot

        async with self.store.gate.entered():
            with self._confined(caller):
                try:
                    snapshot = await asyncio.to_thread(accept)
                except (Damaged, Missing) as error:
                    raise _damaged(error) from None
        if request.HasField("expected_epoch"):
            last = self.ledger.accepted(caller, snapshot.workspace)
            pins.check_epoch(request.expected_epoch, last.epoch if last else 0)
        return self._accepted(caller, snapshot, record_digest("world", snapshot.world))

    async def admit(
        self, caller: str, request: DispatchRequest, capabilities: pb.Capabilities
    ) -> pb.FrozenDispatch:
        """The dispatch to commit. Its epoch holds until the caller next awaits."""
        if len(request.files) > LIMITS.test_files:
            message = (
                f"A run takes at most {LIMITS.test_files:,} test files. Split it into several."
            )
            raise Refusal(Reason.TOO_MANY_FILES, message)
        self._check_fleet(request.fleet)
        try:
            async with self.store.gate.entered():
                with self._confined(caller):
                    found = await asyncio.to_thread(self._gather, caller, request)
                guarantees = await self.images.guarantees(found.image)
                probe = functools.partial(self.probes.run, found.image, found.view)
                snapshot = found.snapshot
                if self.identities.limiting(caller) or snapshot.workspace.startswith(UPLOADED):
                    # Selection looks at the disk to word its refusals, through any link.
                    snapshot = replace(snapshot, workspace=confinement.NO_CHECKOUT)
                selection = await select(request, snapshot, found.image.root, probe)
                self.store.verify(found.view, _paths(selection.groups))
        except (Damaged, Missing) as error:
            raise _damaged(error) from None
        accepted = self._accepted(caller, found.snapshot, found.world_digest)
        if request.pins.HasField("epoch"):
            pins.check_epoch(request.pins.epoch, accepted.epoch)
        profile = found.image.profile
        return pb.FrozenDispatch(
            version=1,
            caller=caller,
            workspace=accepted.workspace,
            epoch=accepted.epoch,
            world=accepted.world,
            world_digest=accepted.world_digest,
            dependencies=accepted.dependencies,
            toolchain_digest=request.toolchain_digest,
            node_version=found.toolchain.node_version,
            platform=found.toolchain.platform,
            profile_name=profile.name,
            profile_digest=found.profile_digest,
            backend=profile.backend,
            guarantees=guarantees,
            file_timeout_ms=_file_timeout_ms(request, found.image),
            deadline_ms=request.deadline_ms or LIMITS.default_deadline_ms,
            effect_class=(
                pb.EFFECT_CLASS_REPLAY_SAFE if profile.replay_safe else pb.EFFECT_CLASS_AT_MOST_ONCE
            ),
            capabilities=capabilities,
            groups=selection.groups,
            whole_suite=selection.whole_suite,
            fresh=request.fresh,
            fleet=request.fleet,
            left_out=found.snapshot.left_out,
        )

    async def verify_again(self, dispatch: pb.FrozenDispatch) -> None:
        """Refuses unless every frozen identity still verifies, from the store alone."""

        def verify_stored() -> Image:
            self.toolchains.admitted(dispatch.toolchain_digest)
            source = self.store.tree(dispatch.world.manifest)
            view = self.store.view(source, self.store.tree(dispatch.dependencies.manifest))
            self.store.verify(view, _paths(list(dispatch.groups)))
            return self.images.frozen(dispatch)

        self._check_fleet(dispatch.fleet)
        try:
            image = await asyncio.to_thread(verify_stored)
        except (Damaged, Missing) as error:
            raise _damaged(error) from None
        if await self.images.guarantees(image) != list(dispatch.guarantees):
            message = "This host's sandbox no longer gives the guarantees that were frozen."
            raise Refusal(Reason.SANDBOX_UNAVAILABLE, message)

    def remember(self, caller: str, request: AcceptWorldRequest | DispatchRequest) -> None:
        """Called once the request has committed, since a refusal leaves nothing."""
        if request.remember and not request.HasField("upload"):
            with self._confined(caller):
                workspace, place = self.checkouts.locate(request.workspace)
            self.includes.keep(caller, workspace, included(request, workspace, place))

    def _confined(self, caller: str) -> AbstractContextManager[None]:
        return confinement.confined(self.identities.limiting(caller), self.bubblewrap)

    def _check_fleet(self, wanted: bool) -> None:
        if wanted and not self.has_fleet:
            raise no_fleet()

    def _gather(self, caller: str, request: DispatchRequest) -> _Found:
        pinned = request.pins
        name = request.profile or self.default_profile
        if identity := self.identities.limiting(caller):
            identity.check_profile(name)
            self.toolchains.check_allowed(request.toolchain_digest, identity)
        toolchain = self.toolchains.admitted(request.toolchain_digest)
        pins.check_digest(
            pinned.toolchain_digest,
            request.toolchain_digest,
            Reason.TOOLCHAIN_MISMATCH,
            "the toolchain",
        )
        profile = freeze_profile(self.store, self.home.profiles, name)
        pins.check_digest(pinned.profile_digest, profile, Reason.PROFILE_MISMATCH, "the profile")
        image = self.images.verified(toolchain, profile)
        if request.use_accepted_world:
            snapshot = self._last_accepted(caller, request)
        else:
            snapshot = self._snapshot(caller, request)
        world = record_digest("world", snapshot.world)
        pins.check_digest(pinned.world_digest, world, Reason.WORLD_MISMATCH, "the world")
        for path, digest in pinned.file_digests.items():
            pins.check_file(path, digest, snapshot)
        view = self.store.view(snapshot.source, snapshot.installed)
        self.store.keep(blobs=(request.toolchain_digest, profile))
        self.store.sync()
        return _Found(toolchain, profile, image, snapshot, world, view)

    def _snapshot(self, caller: str, request: AcceptWorldRequest | DispatchRequest) -> Snapshot:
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

    def _accepted(self, caller: str, snapshot: Snapshot, world_digest: str) -> WorldAccepted:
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


def no_fleet() -> Refusal:
    message = "This daemon has no fleet. Start it with `cloche serve --temporal HOST:PORT`."
    return Refusal(Reason.FLEET_UNAVAILABLE, message)


def _paths(groups: list[pb.Group]) -> list[str]:
    return [file.path for group in groups for file in group.files]


def _file_timeout_ms(request: DispatchRequest, image: Image) -> int:
    limit_s = image.profile.limits.time_s
    if request.file_timeout_ms > limit_s * 1000:
        message = (
            f'The timeout is above the {limit_s:g} s of the profile "{image.profile.name}".'
            " Lower it, or use a profile with a higher `limits.time`."
        )
        raise Refusal(Reason.INVALID_REQUEST, message)
    return request.file_timeout_ms or round(limit_s * 1000)


def _damaged(error: Damaged | Missing) -> Refusal:
    message = (
        f"A stored copy has changed or is gone ({error})."
        " Run again, or accept the world again, to store it afresh."
    )
    return Refusal(Reason.FILE_DAMAGED, message)
