"""What each caller may ask for. The local caller may ask for anything."""

import os
from dataclasses import dataclass

from cloche.core.errors import Reason, Refusal
from cloche.core.text import shorten

# This is whoever can open the socket in the state directory.
LOCAL_CALLER = "local"


@dataclass(frozen=True)
class Identity:
    """A caller on TCP, as `config.toml` declares it."""

    name: str
    # The roots are real paths.
    roots: tuple[str, ...] = ()
    profiles: tuple[str, ...] = ()
    # Each is a digest, or the path of a Node executable.
    toolchains: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()

    def check_profile(self, name: str) -> None:
        if name not in self.profiles:
            raise self.refusal(f"the profile {shorten(name, 100)!r}", "profiles")

    def check_toolchain(self, *names: str) -> None:
        """Takes a toolchain's digest and paths. Only the admin's own paths are looked up."""
        paths = filter(os.path.isabs, self.toolchains)
        if {*self.toolchains, *map(os.path.realpath, paths)}.isdisjoint(names):
            what = f"the toolchain {shorten(names[0], 300)!r}"
            raise self.refusal(what, "toolchains", Reason.TOOLCHAIN_NOT_ALLOWED)

    def refusal(self, what: str, key: str, reason: Reason = Reason.NOT_ALLOWED) -> Refusal:
        allowed = ", ".join(getattr(self, key)) or "none"
        advice = f"An admin sets its `{key}`, which are: {allowed}."
        return Refusal(reason, f'The identity "{self.name}" may not use {what}. {advice}')


@dataclass(frozen=True)
class Identities:
    """All the callers that `config.toml` declares."""

    declared: tuple[Identity, ...] = ()

    def named(self, name: str) -> Identity:
        for identity in self.declared:
            if identity.name == name:
                return identity
        message = f"The identity {shorten(name, 64)!r} is not declared in the daemon's config.toml."
        raise Refusal(Reason.NOT_ALLOWED, f"{message} Ask an admin to add it.")

    def limiting(self, caller: str) -> Identity | None:
        """None only for the local caller."""
        return None if caller == LOCAL_CALLER else self.named(caller)
