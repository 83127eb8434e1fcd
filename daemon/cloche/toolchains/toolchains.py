"""Accepts a Node executable as a toolchain, and says which toolchains may run."""

import asyncio
import functools
import os
import re
from pathlib import Path

from cloche.core.errors import Reason, Refusal
from cloche.core.home import Home
from cloche.core.identities import Identity
from cloche.core.limits import LIMITS
from cloche.core.records import DIGEST, encode_record, sha256
from cloche.core.text import shorten
from cloche.core.version import VERSION
from cloche.store.cache import Cache
from cloche.store.store import Store
from cloche.toolchains.images import NODE, NODE_FLAGS, PLATFORM, SCRIPTS_DIRECTORY, Images
from cloche.toolchains.libraries import UnusableProgram, closure
from cloche.toolchains.package_managers import MANAGERS, package_managers
from cloche.toolchains.probes import Probes, evaluating
from cloche.toolchains.profiles import digests, freeze_profile, stored_files
from cloche.v1 import dispatch_pb2 as pb

_Files = tuple[tuple[str, str], ...]


class Toolchains:
    def __init__(
        self, home: Home, store: Store, cache: Cache, images: Images, probes: Probes, scripts: Path
    ) -> None:
        self._home = home
        self._store = store
        self._cache = cache
        self._images = images
        self._probes = probes
        # Read once: these are the scripts whose reports this process knows how to judge.
        self._scripts = {
            f"{SCRIPTS_DIRECTORY}/{script.name}": script.read_bytes()
            for script in scripts.iterdir()
        }
        self._script_digests = {place: sha256(text) for place, text in self._scripts.items()}
        home.toolchains.mkdir(exist_ok=True)

    async def accept(self, path: str, profile: str, identity: Identity | None) -> tuple[str, str]:
        """The toolchain's digest and Node's version."""
        if identity:
            identity.check_profile(profile)
            identity.check_toolchain(path)
        async with self._store.gate.entered():
            return await self._accept(path, profile)

    def check_allowed(self, digest: str, identity: Identity) -> None:
        """Another's toolchain looks like an evicted one, so a digest tells nothing."""
        try:
            identity.check_toolchain(digest, *self._origins(digest))
        except Refusal:
            raise _unknown(digest) from None

    def forget_evicted(self) -> None:
        """Such a toolchain is unknown, which tells a client to have it accepted again."""
        for marker in self._home.toolchains.iterdir():
            if not self._store.blobs.has(marker.name):
                marker.unlink()

    def _origins(self, digest: str) -> list[str]:
        """The paths that it was accepted from."""
        marker = self._home.toolchains / digest
        if not DIGEST.fullmatch(digest) or not marker.exists():
            return []
        return [line.partition(" ")[2] for line in marker.read_text().split("\n")[:-1]]

    async def _accept(self, path: str, profile: str) -> tuple[str, str]:
        files, managers = await asyncio.to_thread(self._copy, path)
        key = sha256(repr(files).encode())
        if known := self._cache.get("node-version", key):
            version = known.decode()
        else:
            version = await self._ask_version(path, files, managers, profile)
            self._cache.put("node-version", {key: version.encode()})
        digest = self._store.put_bytes(_record(files, managers, version))
        blobs = digest, *(each for _, each in files)
        self._store.keep(filter(None, [managers]), blobs, safe_s=LIMITS.accepted_grace_s)
        self._store.sync()
        # A blob with a record's bytes could come from any world. Only this makes it a toolchain.
        if (origin := path.replace("\n", "?")) not in self._origins(digest):
            with (self._home.toolchains / digest).open("a") as marker:
                marker.write(f"{version} {origin}\n")
        return digest, version

    def admitted(self, digest: str) -> pb.Toolchain:
        if not DIGEST.fullmatch(digest) or not (self._home.toolchains / digest).exists():
            raise _unknown(digest)
        allowed = allowed_toolchains(self._home)
        if allowed is not None and digest not in allowed:
            message = (
                f"The toolchain {digest} is not on this daemon's list."
                f" Use a listed one, or have an admin run `cloche toolchain add {digest}`."
            )
            raise Refusal(Reason.TOOLCHAIN_NOT_ALLOWED, message)
        toolchain = self._images.toolchain(digest)
        self.check_entrypoint(toolchain)
        return toolchain

    def check_entrypoint(self, toolchain: pb.Toolchain) -> None:
        scripts = {
            f.path: f.digest for f in toolchain.files if f.path.startswith(SCRIPTS_DIRECTORY)
        }
        if scripts != self._script_digests:
            message = "This toolchain has another Cloche's entrypoint. Accept the toolchain again."
            raise Refusal(Reason.ENTRYPOINT_DAMAGED, message)

    def _copy(self, path: str) -> tuple[_Files, str]:
        """The files of the toolchain, and the manifest of its package managers."""
        try:
            if not os.path.isabs(path) or "\0" in path:
                raise UnusableProgram("is not an absolute path")
            files = digests(closure(path, NODE, is_node=True), self._store.put_file)
        except UnusableProgram as error:
            raise _unsupported(path, str(error)) from None
        put = self._store.blobs.put
        scripts = ((place, put(text, executable=True)) for place, text in self._scripts.items())
        managers = ""
        # On Windows the links to their commands would need a privilege.
        if os.name == "posix":
            key = f"{VERSION} {MANAGERS} {os.path.realpath(path)}"
            managers = self._store.host_trees.put(key, lambda: package_managers(path))
        return tuple(sorted((*files, *scripts))), managers

    async def _ask_version(self, path: str, files: _Files, managers: str, profile: str) -> str:
        candidate = pb.Toolchain(files=stored_files(files), package_managers=managers)
        digest = await asyncio.to_thread(freeze_profile, self._store, self._home.profiles, profile)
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


def allowed_toolchains(home: Home) -> list[str] | None:
    """The admin's list, or None when every toolchain may run."""
    try:
        return home.allowed_toolchains.read_text("utf-8-sig").lower().split()
    except FileNotFoundError:
        return None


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
