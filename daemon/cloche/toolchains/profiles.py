"""Freezes a profile: its resolved values, and the bytes of its programs."""

import functools
import posixpath
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from cloche.core.errors import Reason, Refusal
from cloche.core.records import canonical, encode_record
from cloche.store.host_trees import HostFiles
from cloche.store.store import Store
from cloche.toolchains.directories import UnusableDirectory, frozen_directories
from cloche.toolchains.host_files import ON_PATH, recipe
from cloche.toolchains.libraries import UnusableProgram, closure
from cloche.toolchains.usual_programs import RECIPE, usual_programs
from cloche.v1 import dispatch_pb2 as pb
from cloche_sandbox.profile import Profile, ProfileError, UnknownProfile, load_profile


def read_profile(name: str, directory: Path) -> Profile:
    try:
        return load_profile(name, directory)
    except UnknownProfile as error:
        raise Refusal(Reason.PROFILE_UNKNOWN, str(error)) from None
    except ProfileError as error:
        raise Refusal(Reason.PROFILE_INVALID, str(error)) from None


def profile_record(
    profile: Profile,
    digest_of: Callable[[str], str],
    manifest_of: Callable[[str, Callable[[], HostFiles]], str],
) -> bytes:
    """The record whose SHA-256 is the profile's digest."""
    files: dict[str, str] = {}
    for program in profile.programs:
        places = [program.lstrip("/")]
        if posixpath.dirname(places[0]) not in ON_PATH:
            places.append(f"usr/bin/{posixpath.basename(program)}")
        try:
            for place in places:
                files |= closure(program, place)
        except UnusableProgram as error:
            message = f'The profile "{profile.name}" lists {program}, which {error}. Fix its list.'
            raise Refusal(Reason.PROFILE_INVALID, message) from None
    # The other systems' sandboxes see the host's own.
    usual = profile.usual_programs and sys.platform == "linux"
    trees: tuple[str, ...] = (manifest_of(RECIPE, usual_programs),) if usual else ()
    if paths := profile.directories:
        try:
            own = manifest_of(f"{recipe(__file__)} {paths}", lambda: frozen_directories(paths))
        except UnusableDirectory as error:
            message = (
                f'The profile "{profile.name}" cannot be frozen. {error} Fix its `directories`.'
            )
            raise Refusal(Reason.PROFILE_INVALID, message) from None
        trees = own, *trees
    return _encode(profile, digests(files, digest_of), trees)


def freeze_profile(store: Store, directory: Path, name: str) -> str:
    return freeze(store, read_profile(name, directory))


def freeze(store: Store, profile: Profile) -> str:
    """Stores the profile as it is now, so that no later edit reaches a frozen dispatch."""
    return store.put_bytes(profile_record(profile, store.put_file, store.host_trees.put))


def digests(
    files: Mapping[str, str], digest_of: Callable[[str], str]
) -> tuple[tuple[str, str], ...]:
    return tuple((place, digest_of(host)) for place, host in sorted(files.items()))


def stored_files(files: tuple[tuple[str, str], ...]) -> list[pb.StoredFile]:
    return [pb.StoredFile(path=path, digest=digest) for path, digest in files]


@functools.lru_cache(64)
def _encode(profile: Profile, files: tuple[tuple[str, str], ...], trees: tuple[str, ...]) -> bytes:
    settings = canonical(profile.settings()).decode()
    frozen = pb.FrozenProfile(
        name=profile.name, settings=settings, files=stored_files(files), trees=trees
    )
    return encode_record("profile", frozen)
