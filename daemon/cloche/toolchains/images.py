"""A toolchain and a profile, read back from the store and verified: what a sandbox starts from."""

import functools
import json
import os
import platform
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from google.protobuf.json_format import ParseDict

from cloche.core.errors import Reason, Refusal
from cloche.store.grafting import unstored_tree
from cloche.store.roots import Root
from cloche.store.store import Damaged, Missing, Store
from cloche.store.trees import Entry, Mode, Tree
from cloche.v1 import dispatch_pb2 as pb
from cloche_sandbox.guarantee import Conditions
from cloche_sandbox.host import Host, prepare_root
from cloche_sandbox.job import SandboxError
from cloche_sandbox.profile import Profile

NODE = "opt/node/bin/node"
# This is the one built-in reporter that prints nothing until it gets an event, and it gets none.
NODE_FLAGS = ("--test-reporter=dot",)
SCRIPTS_DIRECTORY = "opt/cloche"
PLATFORM = f"{sys.platform}-{platform.machine()}"

_Record = TypeVar("_Record", pb.Toolchain, pb.FrozenProfile)
_ACCEPT_AGAIN = "Accept the toolchain again; `cloche test` does so each time."


@dataclass(frozen=True)
class Image:
    """A verified root directory, with the profile that confines what starts from it."""

    profile: Profile
    root: str
    # This differs once the root has been evicted and built again.
    root_stamp: tuple[int, int]
    stored: Root = field(compare=False, repr=False)
    # This is all that the root has. The sizes of its named files are not known.
    tree: Tree = field(compare=False, repr=False)


class _FrozenProfile(NamedTuple):
    profile: Profile
    files: dict[str, str]
    trees: tuple[str, ...]


class Images:
    """Makes and verifies the image of each toolchain and profile."""

    def __init__(self, store: Store, host: Host) -> None:
        self._store = store
        self._host = host
        # A record is named by its digest, so a parsed one cannot go stale.
        self.toolchain = functools.lru_cache(64)(self._toolchain)
        self._profile = functools.lru_cache(64)(self._frozen_profile)
        self._whole = functools.lru_cache(16)(self._whole_tree)

    def verified(
        self, toolchain: pb.Toolchain, profile_digest: str, recipes: Iterable[pb.Recipe] = ()
    ) -> Image:
        """Checks Node, Cloche's scripts and the profile's own programs. Blocks."""
        frozen = self._profile(profile_digest)
        files = frozen.files | _by_path(toolchain.files)
        try:
            root = self._store.root(files, prepare_root, _trees(toolchain, frozen, recipes))
        except Damaged as damage:
            raise _damaged(damage, toolchain) from None
        except Missing:
            message = f"Part of this toolchain or profile is no longer stored. {_ACCEPT_AGAIN}"
            raise Refusal(Reason.TOOLCHAIN_UNKNOWN, message) from None
        status = os.stat(path := root.directory.path)
        tree = self._whole(tuple(files.items()), root.tree)
        return Image(frozen.profile, path, (status.st_ino, status.st_ctime_ns), root, tree)

    def trees(self, dispatch: pb.FrozenDispatch) -> list[str]:
        """The manifests of the rest of its root."""
        toolchain = self.toolchain(dispatch.toolchain_digest)
        return _trees(toolchain, self._profile(dispatch.profile_digest), dispatch.recipes)

    def programs(self, dispatch: pb.FrozenDispatch) -> list[str]:
        """The digests of the files of its toolchain and its profile."""
        files = self.toolchain(dispatch.toolchain_digest).files
        return [*_by_path(files).values(), *self._profile(dispatch.profile_digest).files.values()]

    def frozen(self, dispatch: pb.FrozenDispatch) -> Image:
        toolchain = self.toolchain(dispatch.toolchain_digest)
        return self.verified(toolchain, dispatch.profile_digest, dispatch.recipes)

    async def guarantees(self, image: Image) -> list[pb.Guarantee]:
        try:
            proven = await self._host.prove(image.profile, image.root)
        except SandboxError as error:
            message = f"The sandbox does not hold on this host: {error} Run `cloche doctor`."
            raise Refusal(Reason.SANDBOX_UNAVAILABLE, message) from None
        return [
            pb.Guarantee(name=name, enforcement=f"ENFORCEMENT_{enforcement.name}")
            for name, enforcement in sorted(proven.items())
        ]

    async def conditions(self, image: Image) -> Conditions:
        """What this host adds to the profile. Ask for `guarantees` first."""
        return await self._host.conditions(image.profile, image.root)

    def _whole_tree(self, files: tuple[tuple[str, str], ...], below: Tree) -> Tree:
        named = {path: Entry(Mode.EXECUTABLE, digest, 0) for path, digest in files}
        return unstored_tree(self._store.nodes, self._store.blobs, named).over(below)

    def _toolchain(self, digest: str) -> pb.Toolchain:
        return self._record(digest, pb.Toolchain(), Reason.TOOLCHAIN_DAMAGED)

    def _frozen_profile(self, digest: str) -> _FrozenProfile:
        frozen = self._record(digest, pb.FrozenProfile(), Reason.PROGRAM_DAMAGED)
        profile = Profile.from_settings(frozen.name, json.loads(frozen.settings))
        return _FrozenProfile(profile, _by_path(frozen.files), tuple(frozen.trees))

    def _record(self, digest: str, record: _Record, reason: Reason) -> _Record:
        try:
            return ParseDict(json.loads(self._store.read(digest))["value"], record)
        except (Damaged, Missing):
            message = f"The stored record {digest} is damaged or missing. {_ACCEPT_AGAIN}"
            raise Refusal(reason, message) from None


def _trees(
    toolchain: pb.Toolchain, frozen: _FrozenProfile, recipes: Iterable[pb.Recipe]
) -> list[str]:
    wanted = frozen.profile.usual_programs and toolchain.package_managers
    managers = [toolchain.package_managers] if wanted else []
    return [*frozen.trees, *managers, *(each.manifest for each in recipes)]


def _by_path(files: Iterable[pb.StoredFile]) -> dict[str, str]:
    return {file.path: file.digest for file in files}


def _damaged(damage: Damaged, toolchain: pb.Toolchain) -> Refusal:
    path = next((file.path for file in toolchain.files if file.digest == damage.digest), None)
    if path is None:
        reason, what = Reason.PROGRAM_DAMAGED, f"the profile's {damage.path}"
    elif path == NODE:
        reason, what = Reason.TOOLCHAIN_DAMAGED, "Node"
    elif path.startswith(SCRIPTS_DIRECTORY):
        reason, what = Reason.ENTRYPOINT_DAMAGED, f"Cloche's entrypoint {path}"
    else:
        reason, what = Reason.LIBRARY_DAMAGED, f"Node's library {path}"
    return Refusal(
        reason, f"The stored copy of {what} has changed and was evicted. {_ACCEPT_AGAIN}"
    )
