"""What a run depended on: the paths that it named, resolved against its world."""

import threading
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from cloche.core.limits import LIMITS
from cloche.execution.inputs import EVERYTHING, EXAMINED, LISTED, READ, TYPE, WHOLE_WORLD, token
from cloche.execution.walk import Walk
from cloche.store.errors import Damaged, Missing
from cloche.store.trees import Mode, Tree
from cloche_sandbox.job import Observations

_WORTH_REMEMBERING, _REMEMBERED_PATHS = 300, 30_000
# This is a path, and how it was accessed.
_Named = tuple[str, int]


@dataclass(frozen=True)
class Trace:
    # The tokens, packed.
    inputs: bytes
    # Files of the world that were opened.
    read: tuple[str, ...] = ()
    # Paths in the world that were looked for and are not there, cut at the first missing name.
    absent: tuple[str, ...] = ()
    # These links of the world led out of it, each to its absolute target.
    escaping: Mapping[str, str] = field(default_factory=dict)
    # These names were looked for in the sandbox's /usr/bin.
    programs: tuple[str, ...] = ()
    wanted_network: bool = False
    # It tried these ports of loopback, on which nothing in its sandbox listened.
    refused_ports: frozenset[int] = frozenset()
    # These files of a batch depend on only a part of `inputs`.
    inputs_of: Mapping[str, bytes] = field(default_factory=dict)

    def of(self, path: str) -> "Trace":
        return replace(self, inputs=self.inputs_of.get(path, self.inputs), inputs_of={})

    def adding(self, inputs: bytes) -> "Trace":
        """With more inputs for each of its files."""
        each = {path: own + inputs for path, own in self.inputs_of.items()}
        return replace(self, inputs=self.inputs + inputs, inputs_of=each)


def merged(parts: Sequence[Trace]) -> Trace:
    tokens = set[int]().union(*(array("I", part.inputs) for part in parts))
    return Trace(
        inputs=WHOLE_WORLD * (EVERYTHING in tokens) + array("I", tokens).tobytes(),
        read=tuple({path for part in parts for path in part.read}),
        absent=tuple(dict.fromkeys(path for part in parts for path in part.absent)),
        escaping={path: to for part in parts for path, to in part.escaping.items()},
        programs=tuple(dict.fromkeys(name for part in parts for name in part.programs)),
        wanted_network=any(part.wanted_network for part in parts),
        refused_ports=frozenset[int]().union(*(part.refused_ports for part in parts)),
    )


def trace(
    observations: Observations, tree: Tree, files: list[str], *, by_type: bool = False
) -> Trace:
    """With `by_type`, a file that was only examined may change its size."""
    world = observations.world
    named = [*((f"{world}/{path}", READ) for path in files), *observations.paths.items()]
    if _WORTH_REMEMBERING <= len(named) <= _REMEMBERED_PATHS:
        packages = _by_package(named)
        own = _followed(packages.pop("", ()), world, tree, by_type)
        found = merged([own, *_remembered(packages.values(), world, tree, by_type)])
    else:
        found = _followed(named, world, tree, by_type)
    return replace(
        found,
        programs=tuple(_programs(observations)),
        wanted_network=observations.wanted_network,
        refused_ports=observations.dialled - observations.bound,
    )


_traces = LRUCache[tuple[frozenset[_Named], str, bool], tuple[int, Tree, Trace]](
    _REMEMBERED_PATHS, lambda known: known[0]
)
_traces_lock = threading.Lock()


def _by_package(named: Iterable[_Named]) -> dict[str, list[_Named]]:
    """By the name that follows the last node_modules. The project's own paths are under ""."""
    packages = defaultdict[str, list[_Named]](list)
    for each in named:
        _, installed, rest = each[0].rpartition("/node_modules/")
        packages[installed and rest.partition("/")[0]].append(each)
    return packages


def _remembered(
    packages: Iterable[list[_Named]], world: str, tree: Tree, by_type: bool
) -> Iterator[Trace]:
    """Files name the same thousands of paths in a package, which lead where they did."""
    is_alike: dict[str, bool] = {}
    for named in packages:
        key = frozenset(named), world, by_type
        with _traces_lock:
            known = _traces.get(key)
        if known and known[1].digest not in is_alike:
            is_alike[known[1].digest] = _has_same_shape(known[1], tree)
        if not (known and is_alike[known[1].digest]):
            known = len(named), tree, _followed(sorted(named), world, tree, by_type)
            with _traces_lock:
                _traces[key] = known
        yield known[2]


def _has_same_shape(before: Tree, after: Tree) -> bool:
    """Whether they differ only in the content of a few files that cannot be executed."""
    try:
        return all(
            old and new and old.mode == new.mode == Mode.FILE and count < LIMITS.view_changes
            for count, (_, old, new) in enumerate(before.diff(after))
        )
    except (Damaged, Missing):
        return False


def _followed(named: Iterable[_Named], world: str, tree: Tree, by_type: bool) -> Trace:
    examined = TYPE if by_type else EXAMINED
    walk = Walk(tree, world)
    for path, access in named:
        walk.visit(path, access)
    tokens = array("I", [EVERYTHING] if walk.everything else [])
    tokens.extend(walk.of_git)
    for path, kinds in walk.asked.items():
        tokens.append(token(READ if kinds & READ else examined, path))
        if kinds & LISTED:
            tokens.append(token(LISTED, path))
    return Trace(tokens.tobytes(), tuple(walk.read), tuple(walk.absent), walk.escaping)


def _programs(observations: Observations) -> Iterator[str]:
    for path in observations.paths:
        # Some backends show the root beneath a path of their own.
        if "/usr/bin/" in path and not path.startswith(f"{observations.world}/"):
            yield path.rpartition("/usr/bin/")[2]
