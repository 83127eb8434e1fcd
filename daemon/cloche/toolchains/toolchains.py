"""Accepts a Node executable as a toolchain, and says which toolchains may run."""

import asyncio
import functools
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cloche.core.errors import Reason, Refusal
from cloche.core.home import Home
from cloche.core.identities import Identity
from cloche.core.limits import LIMITS
from cloche.core.records import DIGEST, encode_record, sha256
from cloche.core.text import shorten
from cloche.store.cache import Cache
from cloche.store.store import Store
from cloche.toolchains.builds import Builds, allowed_toolchains, node_files
from cloche.toolchains.images import NODE, NODE_FLAGS, PLATFORM, SCRIPTS_DIRECTORY, Images
from cloche.toolchains.libraries import UnusableProgram, closure
from cloche.toolchains.package_managers import put_package_managers
from cloche.toolchains.probes import Probes, evaluating
from cloche.toolchains.profiles import digests, freeze_profile, stored_files
from cloche.v1 import dispatch_pb2 as pb

_Files = tuple[tuple[str, str], ...]


class Toolchains:
    """The toolchains that this state directory has accepted."""

    def __init__(
        self, home: Home, store: Store, cache: Cache, images: Images, probes: Probes, scripts: Path
    ) -> None:
        self._home = home
        self._store = store
        self._cache = cache
        self._images = images
        self._probes = probes
        # They are read once, since this process knows how to judge the reports of only these.
        self._scripts = {
            f"{SCRIPTS_DIRECTORY}/{script.name}": script.read_bytes()
            for script in scripts.iterdir()
        }
        self._script_digests = {place: sha256(text) for place, text in self._scripts.items()}
        self._scripts_stored_at: int | None = None
        self._builds = Builds(home)
        home.toolchains.mkdir(exist_ok=True)
        for marker in home.toolchains.iterdir():
            with suppress(Refusal):
                self._note_build(marker.name)

    async def accept(self, path: str, profile: str, identity: Identity | None) -> tuple[str, str]:
        """The toolchain's digest and Node's version."""
        if identity:
            identity.check_profile(profile)
            identity.check_toolchain(path)
        async with self._store.pinned() as pins:
            async with self._store.gate.entered():
                files, managers = await asyncio.to_thread(self._copy, path)
                pins.add(filter(None, [managers]), (digest for _, digest in files))
            key = sha256(repr(files).encode())
            if known := self._cache.get("node-version", key):
                version = known.decode()
            else:
                version = await self._ask_version(path, files, managers, profile)
                self._cache.put("node-version", {key: version.encode()})
            async with self._store.gate.entered():
                digest = await asyncio.to_thread(self._register, files, managers, version, [path])
            return digest, version

    def check_allowed(self, digest: str, identity: Identity) -> None:
        """Another's toolchain looks like an evicted one, so a digest tells nothing."""
        try:
            identity.check_toolchain(*self._builds.namesakes(digest), *self._origins(digest))
        except Refusal:
            raise _unknown(digest) from None

    def build_of(self, digest: str) -> str:
        return self._builds.of(digest)

    def renewed(self, digest: str) -> str:
        """This toolchain, or after an upgrade the same Node with this Cloche's JavaScript.

        A caller that may not have a Node accepted knows only the digest that its admin listed.
        Blocks, and is called inside the store's gate.
        """
        stored = next(filter(self._is_accepted, self._builds.namesakes(digest)), None)
        if stored is None:
            raise _unknown(digest)
        toolchain = self._images.toolchain(stored)
        if self._has_our_scripts(toolchain):
            return stored
        origins = self._origins(stored)
        managers = put_package_managers(self._store, origins[0]) if origins else ""
        files = self._with_scripts(node_files(toolchain))
        return self._register(files, managers, toolchain.node_version, origins)

    def admitted(self, digest: str) -> pb.Toolchain:
        if not self._is_accepted(digest):
            raise _unknown(digest)
        allowed = allowed_toolchains(self._home)
        if allowed is not None and self._builds.of(digest) not in map(self._builds.of, allowed):
            message = (
                f"The toolchain {digest} is not on this daemon's list."
                f" Use a listed one, or have an admin run `cloche toolchain add {digest}`."
            )
            raise Refusal(Reason.TOOLCHAIN_NOT_ALLOWED, message)
        toolchain = self._images.toolchain(digest)
        self.check_entrypoint(toolchain)
        return toolchain

    def check_entrypoint(self, toolchain: pb.Toolchain) -> None:
        if not self._has_our_scripts(toolchain):
            message = "This toolchain has another Cloche's entrypoint. Accept the toolchain again."
            raise Refusal(Reason.ENTRYPOINT_DAMAGED, message)

    def forget_evicted(self) -> None:
        """Such a toolchain is unknown, which tells a client to have it accepted again."""
        for marker in self._home.toolchains.iterdir():
            if not self._store.blobs.has(marker.name):
                marker.unlink()

    def _is_accepted(self, digest: str) -> bool:
        return bool(DIGEST.fullmatch(digest)) and (self._home.toolchains / digest).exists()

    def _has_our_scripts(self, toolchain: pb.Toolchain) -> bool:
        scripts = (each for each in toolchain.files if each.path.startswith(SCRIPTS_DIRECTORY))
        return {each.path: each.digest for each in scripts} == self._script_digests

    def _origins(self, digest: str) -> list[str]:
        """The paths that it was accepted from."""
        if not self._is_accepted(digest):
            return []
        lines = (self._home.toolchains / digest).read_text().split("\n")[:-1]
        return [line.partition(" ")[2] for line in lines]

    def _note_build(self, digest: str) -> None:
        if digest not in self._builds:
            self._builds.add(digest, self._images.toolchain(digest))

    def _register(self, files: _Files, managers: str, version: str, origins: list[str]) -> str:
        digest = self._store.put_bytes(_record(files, managers, version))
        blobs = digest, *(each for _, each in files)
        self._store.keep(filter(None, [managers]), blobs, safe_s=LIMITS.accepted_grace_s)
        self._store.sync()
        self._note_build(digest)
        # A blob with a record's bytes could come from any world. Only this makes it a toolchain.
        for origin in (each.replace("\n", "?") for each in origins):
            if origin not in self._origins(digest):
                with (self._home.toolchains / digest).open("a") as marker:
                    marker.write(f"{version} {origin}\n")
        return digest

    def _copy(self, path: str) -> tuple[_Files, str]:
        """The files of the toolchain, and the manifest of its package managers."""
        try:
            if not os.path.isabs(path) or "\0" in path:
                raise UnusableProgram("is not an absolute path")
            files = digests(closure(path, NODE, is_node=True), self._store.put_file)
        except UnusableProgram as error:
            raise _unsupported(path, str(error)) from None
        return self._with_scripts(dict(files)), put_package_managers(self._store, path)

    def _with_scripts(self, files: Mapping[str, str]) -> _Files:
        # Each `cloche test` comes here, and the scripts are dozens.
        if self._scripts_stored_at != (evictions := self._store.evictions):
            for text in self._scripts.values():
                self._store.blobs.put(text, executable=True)
            self._scripts_stored_at = evictions
        return tuple(sorted((*files.items(), *self._script_digests.items())))

    async def _ask_version(self, path: str, files: _Files, managers: str, profile: str) -> str:
        candidate = pb.Toolchain(files=stored_files(files), package_managers=managers)
        async with self._store.gate.entered():
            profiles = self._home.profiles
            digest = await asyncio.to_thread(freeze_profile, self._store, profiles, profile)
            image = await asyncio.to_thread(self._images.verified, candidate, digest)
        await self._images.guarantees(image)
        outcome = await self._probes.run(
            image, None, evaluating(image.root, "process.version"), b""
        )
        version = re.fullmatch(rb"v(\d{1,4})\.\d+\.\d+[\w.+-]{0,64}", outcome.report.strip())
        if outcome.exit_code or not version:
            said = shorten(outcome.output.decode(errors="replace").strip(), 300)
            raise _unsupported(path, f"did not answer as Node does (it said {said!r})")
        if int(version[1]) < LIMITS.oldest_node:
            raise _unsupported(path, f"is Node {version[0].decode()}")
        return version[0].decode()


@functools.lru_cache(64)
def _record(files: _Files, managers: str, version: str) -> bytes:
    toolchain = pb.Toolchain(
        files=stored_files(files),
        node_version=version,
        flags=NODE_FLAGS,
        platform=PLATFORM,
        package_managers=managers,
    )
    return encode_record("toolchain", toolchain)


def _unknown(digest: str) -> Refusal:
    message = f"No toolchain {shorten(digest, 64)!r} is known. Call AcceptToolchain first."
    return Refusal(Reason.TOOLCHAIN_UNKNOWN, message)


def _unsupported(path: str, problem: str) -> Refusal:
    fix = f"Give the path of a Node executable, version {LIMITS.oldest_node} or later."
    return Refusal(Reason.TOOLCHAIN_UNSUPPORTED, f"{shorten(path, 300)} {problem}. {fix}")
