"""Checks the part of a sandbox's root that a run read, since a dispatch checks only a few files."""

import posixpath
import re
from collections.abc import Iterator

from cloche.execution.inputs import WHOLE_WORLD
from cloche.execution.trace import Trace
from cloche.store.store import Store
from cloche.store.trees import Tree
from cloche.toolchains.host_files import ON_PATH
from cloche.toolchains.images import NODE, Image
from cloche_sandbox.job import Access, Observations

# An enum's own operators are slow, and a run names thousands of paths.
_EXECUTED = int(Access.EXECUTED)
_NEEDLESS = re.compile(r"/(\.?/)+")


def verify_root(
    store: Store, image: Image, world: Tree, observations: Observations | None, traced: Trace | None
) -> None:
    """Raises Damaged or Missing unless the bytes that it read were the frozen ones. Blocks."""
    tree = image.stored.tree
    if observations and traced and names_all_it_read(world, observations, traced):
        paths = set(_places(tree, observations))
    else:
        paths = {path for path, _ in tree.walk()}
    store.roots.verify(image.stored, paths)


def names_all_it_read(world: Tree, observations: Observations, traced: Trace) -> bool:
    """Through a link, or out of the world by "..", a path reaches a file that it does not name."""
    prefix = f"{observations.world}/"
    spelt = (squeezed(path) for path in observations.paths if "/.." in path)
    climbing = (path for path in spelt if path.startswith(prefix))
    return not (
        traced.inputs.startswith(WHOLE_WORLD)
        or traced.escaping
        or any(world.resolve(path.removeprefix(prefix)) is None for path in climbing)
    )


def squeezed(path: str) -> str:
    """A path is observed as it was spelt, and "//" or "/./" in it leads nowhere else."""
    return _NEEDLESS.sub("/", path)


def _places(tree: Tree, observations: Observations) -> Iterator[str]:
    tops, world = tree.children(""), f"{observations.world}/"
    executed = False
    for path, access in observations.paths.items():
        executed = executed or bool(access & _EXECUTED and not path.endswith(NODE))
        if not path.startswith(world):
            # Some backends show the root beneath a path of their own, so any name may begin it.
            names = squeezed(path).split("/")
            yield from ("/".join(names[n:]) for n, name in enumerate(names) if name in tops)
    if executed:
        # The kernel opens a script's interpreter itself, unobserved.
        yield from (posixpath.join(top, name) for top in ON_PATH for name in tree.children(top))
