"""Keeps the reading of a checkout within an identity's roots, whatever the checkout points to.

The daemon's own reads go through `real`. Git follows more pointers than a check could list, so it
runs in a mount namespace in which nothing but the roots and the system's programs exist.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import IO

from cloche.core.errors import Reason, Refusal
from cloche.core.identities import Identity
from cloche.core.limits import LIMITS
from cloche.worlds.host_paths import Untrusted

# This stands for the workspace in code that looks at the disk only to word a message.
NO_CHECKOUT = "<checkout>"
_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")


@dataclass(frozen=True)
class _Bounds:
    identity: Identity
    bubblewrap: str | None
    # Git must also see these temporary directories of the daemon's own.
    lent: list[str] = field(default_factory=list)

    def holds(self, path: str) -> bool:
        return any(map(PurePath(path).is_relative_to, (*self.identity.roots, *self.lent)))

    def leads_in(self, path: str) -> bool:
        return any(PurePath(root).is_relative_to(path) for root in self.identity.roots)

    def refusal(self) -> Refusal:
        # It names no path, since a link's target could be the secret.
        what = "a path outside its roots, or a checkout that points to one"
        return self.identity.refusal(what, "roots")


_bounds: ContextVar[_Bounds | None] = ContextVar("bounds", default=None)


@contextmanager
def confined(identity: Identity | None, bubblewrap: str | None) -> Iterator[None]:
    token = _bounds.set(_Bounds(identity, bubblewrap) if identity else None)
    try:
        yield
    finally:
        _bounds.reset(token)


def roots() -> tuple[str, ...] | None:
    """What was read under some roots must not be remembered under others."""
    return bounds.identity.roots if (bounds := _bounds.get()) else None


def real(path: str) -> str:
    """`os.path.realpath`, but it refuses at the first step outside, before looking there."""
    if not (bounds := _bounds.get()):
        return os.path.realpath(path)
    here, rest, hops = "/", path.split("/")[::-1], 0
    while rest:
        here = os.path.normpath(os.path.join(here, rest.pop()))
        if not bounds.holds(here):
            if not bounds.leads_in(here):
                raise bounds.refusal()
        elif os.path.islink(here):
            if (hops := hops + 1) > LIMITS.link_hops:
                raise bounds.refusal()
            target = os.readlink(here)
            here = "/" if target.startswith("/") else os.path.dirname(here)
            rest += target.split("/")[::-1]
    if not bounds.holds(here):
        raise bounds.refusal()
    return here


def checked(path: str) -> str:
    """A path that is safe to look at. It costs the local caller nothing."""
    return real(path) if _bounds.get() else path


def allows(path: str) -> bool:
    try:
        checked(path)
    except Refusal:
        return False
    return True


def check_open(descriptor: int) -> None:
    """A directory may have become a link since its path was checked. The kernel knows."""
    bounds = _bounds.get()
    if bounds and not bounds.holds(os.readlink(f"/proc/self/fd/{descriptor}")):
        raise bounds.refusal()


@contextmanager
def reading(path: str) -> Iterator[IO[bytes]]:
    with open(checked(path), "rb") as file:
        check_open(file.fileno())
        yield file


@contextmanager
def temporary_directory() -> Iterator[str]:
    bounds = _bounds.get()
    lent = bounds.lent if bounds else []
    with tempfile.TemporaryDirectory(prefix="cloche-") as directory:
        lent.append(directory)
        try:
            yield directory
        finally:
            lent.remove(directory)


def git_command(directory: str, untrusted: Untrusted) -> list[str]:
    """The words that start Git in `directory`. No program that a checkout holds is among them."""
    if not (git := untrusted.which("git")):
        message = "Git is not on the daemon's PATH. Install it, then run `cloche stop`."
        raise Refusal(Reason.WORLD_UNREADABLE, message)
    if not (bounds := _bounds.get()):
        return [git]
    named = bounds.bubblewrap or os.environ.get("CLOCHE_BWRAP", "bwrap")
    if not (bubblewrap := shutil.which(named) if os.path.isabs(named) else untrusted.which(named)):
        message = "Reading a checkout for a caller on TCP takes bubblewrap. Have it installed."
        raise Refusal(Reason.SANDBOX_UNAVAILABLE, message)
    git = os.path.realpath(git)
    beside = os.path.normpath(f"{git}/../../lib")
    command = [bubblewrap, "--unshare-all", "--die-with-parent", "--dev", "/dev"]
    for path in (*_LIBRARIES, beside, git, *bounds.identity.roots, *bounds.lent):
        command += ["--ro-bind-try", path, path]
    return [*command, "--chdir", directory, "--", git]
