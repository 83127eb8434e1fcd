"""The checks that stand between a request and T1, in order. Nothing here writes the ledger."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice

from cloche.admission import base, installed, options, pins
from cloche.admission.failed import last_failed
from cloche.archive.archive import Archive
from cloche.core.env import Env
from cloche.core.errors import Reason, Refusal
from cloche.core.groups import with_plan, world_trees
from cloche.core.home import Home
from cloche.core.identities import Identities
from cloche.core.limits import LIMITS
from cloche.core.records import record_digest
from cloche.execution.views import verify_files
from cloche.ledger.vault import keyed_digests
from cloche.plans.draft import check_count
from cloche.plans.needs import freeze_named
from cloche.plans.planner import Planner
from cloche.plans.sandboxes import NeedsSteps
from cloche.store.store import Damaged, Missing, Store
from cloche.toolchains.images import Image, Images
from cloche.toolchains.profiles import freeze, read_profile
from cloche.toolchains.toolchains import Toolchains
from cloche.v1 import dispatch_pb2 as pb
from cloche.v1.ledger_pb2 import WorldAccepted
from cloche.v1.service_pb2 import AcceptWorldRequest, DispatchRequest
from cloche.worlds.checkouts import Snapshot
from cloche.worlds.requested import RequestedWorlds
from cloche.worlds.submodules import absent_submodules


@dataclass(frozen=True)
class Admission:
    """The only source of frozen dispatches."""

    home: Home
    store: Store
    worlds: RequestedWorlds
    toolchains: Toolchains
    images: Images
    planner: Planner
    default_profile: str
    identities: Identities
    has_fleet: bool = False
    archive: Archive | None = None

    async def admit(
        self,
        caller: str,
        request: DispatchRequest,
        capabilities: pb.Capabilities,
        base_of: pb.FrozenDispatch | None = None,
    ) -> pb.FrozenDispatch:
        """The dispatch to commit. Its epoch holds until the caller next awaits.

        With `base_of`, it is the run that another is compared with, or raises NothingSelected.
        """
        check_count(max(len(request.files), len(request.patterns)))
        self._check_fleet(request.fleet)
        options.check_options(caller, request, capabilities)
        dispatch, env = _as_asked(caller, request, capabilities), Env(request.options.env)

        def check_stored() -> tuple[Image, Snapshot]:
            toolchain = self._check_toolchain(request, dispatch)
            image = self._check_profile(request, toolchain, dispatch)
            snapshot = self._check_world(request, dispatch)
            image = self._check_recipes(image, dispatch)
            kept.add(each.manifest for each in dispatch.recipes)
            self._freeze_options(dispatch, env)
            if base_of:
                base.narrow(dispatch.unplanned, snapshot, self.store.tree(base_of.world.manifest))
                dispatch.workspace += base.BASE_SUFFIX
                snapshot = replace(snapshot, workspace=dispatch.workspace)
            elif request.options.base:
                self._check_base(request, dispatch)
            kept.add(snapshot.trees, blobs=(dispatch.toolchain_digest, dispatch.profile_digest))
            self.store.sync()
            return image, snapshot

        with _refusing_damage():
            async with self.store.pinned() as kept:
                async with self.store.gate.entered():
                    image, snapshot = await asyncio.to_thread(check_stored)
                await self._check_sandbox(image, dispatch)
                try:
                    with installed.explaining_a_missing_runner(dispatch):
                        plan = await self.planner.probe(dispatch, env, image, kept)
                    dispatch = with_plan(dispatch, plan)
                except NeedsSteps as steps:
                    commands = map(env.masked, steps.args[: LIMITS.listed_steps])
                    dispatch.unplanned.first_steps.extend(commands)
                await asyncio.to_thread(self._check_files, dispatch)
                if dispatch.not_installed:
                    given = dispatch, snapshot.source.over(snapshot.installed), image.profile
                    await asyncio.to_thread(installed.check_installed, *given)
        due = self.worlds.acceptance(caller, snapshot, dispatch.world_digest).epoch
        dispatch.epoch = snapshot.epoch or due
        dispatch.earlier_world = dispatch.epoch != due
        if request.pins.HasField("epoch"):
            pins.check_epoch(request.pins.epoch, dispatch.epoch)
        return dispatch

    def _check_fleet(self, wanted: bool) -> None:
        if wanted and not self.has_fleet:
            raise no_fleet()

    def _check_toolchain(self, request: DispatchRequest, into: pb.FrozenDispatch) -> pb.Toolchain:
        digest = request.toolchain_digest
        if identity := self.identities.limiting(into.caller):
            identity.check_profile(request.profile or self.default_profile)
            self.toolchains.check_allowed(digest, identity)
        digest = self.toolchains.renewed(digest)
        toolchain = self.toolchains.admitted(digest)
        pin = request.pins.toolchain_digest
        pins.check_digest(pin, digest, Reason.TOOLCHAIN_MISMATCH, "the toolchain")
        into.toolchain_digest, into.node_build = digest, self.toolchains.build_of(digest)
        into.node_version, into.platform = toolchain.node_version, toolchain.platform
        return toolchain

    def _check_profile(
        self, request: DispatchRequest, toolchain: pb.Toolchain, into: pb.FrozenDispatch
    ) -> Image:
        profile = read_profile(request.profile or self.default_profile, self.home.profiles)
        options.check_against_profile(request.options, profile)
        if request.options.inspect_port:
            profile = options.for_inspecting(profile)
        digest = freeze(self.store, profile)
        pins.check_digest(
            request.pins.profile_digest, digest, Reason.PROFILE_MISMATCH, "the profile"
        )
        image = self.images.verified(toolchain, digest)
        into.profile_digest, into.profile_name, into.backend = digest, profile.name, profile.backend
        into.file_timeout_ms = _file_timeout_ms(request, image)
        into.effect_class = (
            pb.EFFECT_CLASS_REPLAY_SAFE if profile.replay_safe else pb.EFFECT_CLASS_AT_MOST_ONCE
        )
        return image

    def _check_world(self, request: DispatchRequest, into: pb.FrozenDispatch) -> Snapshot:
        snapshot = self.worlds.snapshot(into.caller, request)
        digest = record_digest("world", snapshot.world)
        pins.check_digest(request.pins.world_digest, digest, Reason.WORLD_MISMATCH, "the world")
        for path, pin in request.pins.file_digests.items():
            pins.check_file(path, pin, snapshot)
        into.workspace, into.world_digest = snapshot.workspace, digest
        into.world.CopyFrom(snapshot.world)
        into.dependencies.CopyFrom(snapshot.dependencies)
        if snapshot.git:
            into.git.CopyFrom(snapshot.git)
        into.install_digest = self.worlds.install_digest(snapshot.installed)
        absent = islice(absent_submodules(snapshot.source), LIMITS.receipt_names)
        into.absent_submodules.extend(absent)
        into.left_out.extend(snapshot.left_out)
        into.not_installed = snapshot.not_installed
        into.unplanned.place = snapshot.place
        return snapshot

    def _check_recipes(self, image: Image, into: pb.FrozenDispatch) -> Image:
        into.recipes.extend(freeze_named(self.planner.recipes, into.world.manifest, image.profile))
        return self.images.frozen(into) if into.recipes else image

    def _check_base(self, request: DispatchRequest, into: pb.FrozenDispatch) -> None:
        base.check_base(request, into)
        commit = self.worlds.snapshot(into.caller, base.request_on(request, request.options.base))
        base.check_installed(commit, into)
        into.base.commit, into.base.manifest = commit.world.base_commit, commit.world.manifest
        self.store.keep([commit.world.manifest], safe_s=into.deadline_ms / 1000)

    def _freeze_options(self, into: pb.FrozenDispatch, env: Env) -> None:
        ledger, asked = self.worlds.ledger, into.options
        if env:
            asked.env.update(keyed_digests(ledger.keys, into.caller, env.values))
        if asked.outputs:
            asked.outputs[:] = [options.from_root(p, into.unplanned.place) for p in asked.outputs]
        if asked.failed:
            failed = last_failed(ledger, self.archive, into.caller, into.workspace)
            into.unplanned.failed.extend(failed)

    async def _check_sandbox(self, image: Image, into: pb.FrozenDispatch) -> None:
        into.guarantees.extend(await self.images.guarantees(image))
        conditions = await self.images.conditions(image)
        into.host_limits.update(conditions.host_limits)
        into.unobserved = conditions.unobserved

    def _check_files(self, dispatch: pb.FrozenDispatch) -> None:
        verify_files(self.store, dispatch, [(group, group.files) for group in dispatch.groups])

    async def verify_again(self, dispatch: pb.FrozenDispatch) -> None:
        """Refuses unless every frozen identity still verifies, from the store alone."""

        def check_stored() -> Image:
            self.toolchains.admitted(dispatch.toolchain_digest)
            for manifest in world_trees(dispatch):
                self.store.tree(manifest)
            self._check_files(dispatch)
            return self.images.frozen(dispatch)

        self._check_fleet(dispatch.fleet)
        with _refusing_damage():
            image = await asyncio.to_thread(check_stored)
        is_weaker = await self.images.guarantees(image) != list(dispatch.guarantees)
        conditions = await self.images.conditions(image)
        # An earlier release froze no limits of the host.
        if is_weaker or (dispatch.host_limits and conditions.tighter_than(dispatch.host_limits)):
            message = (
                "This host's sandbox no longer gives the guarantees and limits that were frozen."
            )
            raise Refusal(Reason.SANDBOX_UNAVAILABLE, message)

    async def world(self, caller: str, request: AcceptWorldRequest) -> WorldAccepted:
        """The event that accepts this world. Its epoch holds until the caller next awaits."""

        def accept() -> Snapshot:
            snapshot = self.worlds.snapshot(caller, request)
            self.store.keep(snapshot.trees, safe_s=LIMITS.accepted_grace_s)
            self.store.sync()
            return snapshot

        async with self.store.gate.entered():
            with _refusing_damage():
                snapshot = await asyncio.to_thread(accept)
        if request.HasField("expected_epoch"):
            last = self.worlds.ledger.accepted(caller, snapshot.workspace)
            pins.check_epoch(request.expected_epoch, last.epoch if last else 0)
        return self.worlds.acceptance(caller, snapshot, record_digest("world", snapshot.world))


def _as_asked(
    caller: str, request: DispatchRequest, capabilities: pb.Capabilities
) -> pb.FrozenDispatch:
    """The part of a dispatch that no check decides. Each check adds what it has verified."""
    return pb.FrozenDispatch(
        version=1,
        caller=caller,
        deadline_ms=request.deadline_ms or LIMITS.default_deadline_ms,
        capabilities=capabilities,
        fresh=request.fresh,
        fleet=request.fleet,
        options=request.options if request.options.ByteSize() else None,
        unplanned=pb.Selection(
            files=request.files, patterns=request.patterns, runner=request.runner, rev=request.rev
        ),
    )


def no_fleet() -> Refusal:
    message = "This daemon has no fleet. Start it with `cloche serve --temporal HOST:PORT`."
    return Refusal(Reason.FLEET_UNAVAILABLE, message)


def _file_timeout_ms(request: DispatchRequest, image: Image) -> int:
    limit_s = image.profile.limits.time_s
    if request.file_timeout_ms > limit_s * 1000:
        message = (
            f'The timeout is above the {limit_s:g} s of the profile "{image.profile.name}".'
            " Lower it, or use a profile with a higher `limits.time`."
        )
        raise Refusal(Reason.INVALID_REQUEST, message)
    return request.file_timeout_ms or round(limit_s * 1000)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (Damaged, Missing) as error:
        message = (
            f"A stored copy has changed or is gone ({error})."
            " Run again, or accept the world again, to store it afresh."
        )
        raise Refusal(Reason.FILE_DAMAGED, message) from None
