"""Tells the links that cannot hide a path of the world, such as a browser's locks.

A link makes a job depend on everything, since a path may then not say what it reached. One that
is in a private directory, leads to one, and is only ever examined or removed hides nothing.
"""

from cloche_sandbox.job import Access
from cloche_sandbox.linux.plan import HOME

# Under bubblewrap each is a mount of its own, so nothing can be moved from there into the world.
_PRIVATE = b"/tmp/", f"{HOME}/".encode()
_LINKED = int(Access.LINKED)
_HARMLESS = int(Access.EXAMINED | Access.REMOVED)


class LooseLinks:
    """Those of one bubblewrap sandbox. Each method returns the access to record."""

    def __init__(self) -> None:
        # They are known by their last names, which no other spelling of their paths can avoid.
        self.names: set[bytes] = set()

    def made(self, path: bytes, target: bytes, access: int) -> int:
        names = path.split(b"/")
        stays = target.startswith(_PRIVATE) or b"/" not in target
        if not (stays and path.startswith(_PRIVATE)) or b".." in (*names, *target.split(b"/")):
            return access
        self.names.add(names[-1])
        return self.used(path, access & ~_LINKED)

    def used(self, path: bytes, access: int) -> int:
        *above, name = path.split(b"/")
        is_followed = name in self.names and access & ~_HARMLESS
        return access | _LINKED if is_followed or not self.names.isdisjoint(above) else access
