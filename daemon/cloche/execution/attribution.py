"""Which files of a batch each observed path is an input of.

A runner's long-lived processes may keep whatever they see, so that is an input of the file whose
turn it is and of every later one. js/notes.cjs tells the exceptions, and docs/reuse.md the rules.
A set of files is an integer, with a bit for each.
"""

import functools
import posixpath
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from cloche.execution.inputs import named_inputs, token
from cloche.execution.trace import Trace, merged, trace
from cloche.store.trees import Mode, Tree
from cloche_sandbox.job import SEALED, Access, Observations
from cloche_sandbox.journal import Journal, Looks

_EXAMINED, _LISTED = int(Access.EXAMINED), int(Access.LISTED)
_OPENED = int(Access.EXAMINED | Access.READ)
# This stands for an access that tells a path's type, and not its size.
_BY_TYPE = 0
_KERNEL_PATHS = ("/dev/null", "/dev/tty", "/dev/std", "/dev/fd/", "/proc/", f"{SEALED}/")
# This marks inputs that have a search for names, which no other token could tell.
SEARCHED = token(0, "?")


@dataclass(frozen=True)
class Inheriting(Observations):
    """Those of a job that was given what another had made, with the inputs of that other."""

    inherited: bytes = b""


def inherited_by(observations: Observations) -> bytes:
    return observations.inherited if isinstance(observations, Inheriting) else b""


def inheriting(observations: Observations, inputs: bytes) -> Inheriting:
    both = merged([Trace(inherited_by(observations)), Trace(inputs)]).inputs
    return replace(Inheriting(**vars(observations)), inherited=both)


def noted(journal: Journal, kind: str) -> Iterator[str]:
    every = (looks for segment in journal.segments for looks in segment.looks.values())
    return (text for looks in every for text in _notes(looks, kind))


def search_inputs(names: Collection[str]) -> bytes:
    return named_inputs(names) + array("I", [SEARCHED] if names else []).tobytes()


def trace_batch(observations: Observations, tree: Tree, files: Sequence[str]) -> Trace:
    """The trace of a whole batch or listing, with the inputs of each of its files."""
    inherited = inherited_by(observations)
    journal = observations.journal
    account = journal and _Account(journal, tree, observations.world, files)
    if not account or account.is_blind:
        shared = trace(observations, tree, list(files))
        return merged([shared, Trace(inherited)]) if inherited else shared
    # Paths that the same files depend on are followed together, and so each only once.
    groups = defaultdict[tuple[int, bool], dict[str, int]](dict)
    for (path, access), owners in account.owners.items():
        paths = groups[owners, access == _BY_TYPE]
        paths[path] = paths.get(path, _EXAMINED) | access
    parts = [(account.everyone, Trace(search_inputs(account.sought) + inherited))]
    for (owners, by_type), paths in groups.items():
        parts.append((owners, trace(replace(observations, paths=paths), tree, [], by_type=by_type)))
    whole = merged([part for _, part in parts])
    if len(files) < 2:
        return whole
    tokens = [(owners, array("I", part.inputs)) for owners, part in parts]
    each = {}
    for number, file in enumerate(files):
        sources = account.sources[number]
        own = set[int]().union(*(part for owners, part in tokens if owners & sources))
        each[file] = array("I", own).tobytes()
    return replace(whole, inputs_of=each)


class _Account:
    """Reads a journal, and says which files depend on each access to each path."""

    def __init__(self, journal: Journal, tree: Tree, world: str, files: Sequence[str]) -> None:
        self._journal = journal
        self._tree = tree
        self._world = f"{world}/"
        self._place = functools.cache(self._resolve)
        bits = {f"file{self._world}{file}": 1 << number for number, file in enumerate(files)}
        # A listing has no file, and one set of inputs all the same.
        self.everyone = sum(bits.values()) or 1
        # For each segment, this has the file whose turn it is, or none.
        self._turns = [bits.get(segment.name, 0) for segment in journal.segments]
        self.is_blind = not set(bits.values()).issubset(self._turns) or any(
            "blind" in looks.notes for _, _, looks in self._looks()
        )
        self._workers = self._find_workers()
        self.sought = {name[1:] for name in self._noted("seeks")}
        self._scratch = (*_KERNEL_PATHS, *(f"{path}/" for path in self._noted("scratch")))
        self._modules = {*self._noted("module"), *self._noted("uses"), *self._noted("keyed")}
        self.private = self._opened_only_by_loader()
        self.owners = defaultdict[tuple[str, int], int](int)
        for name, bit in bits.items():
            self.owners[name.removeprefix("file"), _OPENED] |= bit
        self._attribute()
        # For each file, this has itself and the files whose writes may have reached it.
        self.sources = self._follow_writes(len(files))

    def _looks(self) -> Iterator[tuple[int, int, Looks]]:
        """Each has the place of its segment, and its process."""
        for number, segment in enumerate(self._journal.segments):
            for process, looks in segment.looks.items():
                yield number, process, looks

    def _noted(self, kind: str) -> Iterator[str]:
        return noted(self._journal, kind)

    def _find_workers(self) -> dict[int, int]:
        """The processes that serve only one file, each with that file."""
        workers: dict[int, int] = {}
        for number, process, looks in self._looks():
            if "worker" in looks.notes:
                # One that turns out to serve another file too is long-lived after all.
                workers[process] = 0 if process in workers else self._turns[number]
        for process, parent in enumerate(self._journal.parents):
            if parent in workers:
                workers[process] = workers[parent]
        return {process: file for process, file in workers.items() if file}

    def _opened_only_by_loader(self) -> set[str]:
        """The modules whose text reaches only the files that are noted as using them."""
        unexplained = dict.fromkeys([*self._noted("uses"), *self._noted("keyed")], 0)
        for _, process, looks in self._looks():
            if process not in self._workers:
                for path in looks.opens.keys() & unexplained.keys():
                    unexplained[path] += looks.opens[path]
            for text in _notes(looks, "opened"):
                if (path := text[text.find("/", 1) :]) in unexplained:
                    unexplained[path] -= 1
        return {path for path, count in unexplained.items() if not count}

    def _attribute(self) -> None:
        owners, later = self.owners, self._later()
        for number, process, looks in self._looks():
            name, turn = self._journal.segments[number].name, self._turns[number]
            own = self._workers.get(process, turn)
            heirs = 0 if process in self._workers else later[number]
            for path in _notes(looks, "uses"):
                owners[path, _OPENED] |= own or self.everyone
            for kind, access in (("exists", _BY_TYPE), ("shares", _OPENED)):
                for path in _notes(looks, kind):
                    owners[path, access] |= own | heirs
            is_lenient = bool(turn) or name in ("loading", "searching")
            for path, access in looks.paths.items():
                if name == "searching" and not own and self._is_directory(path):
                    continue
                if own:
                    owners[path, access] |= own
                if not heirs:
                    continue
                is_private = access == _OPENED and path in self.private
                is_typed = is_private or (access == _EXAMINED and path in self._modules)
                owners[path, _BY_TYPE if is_lenient and is_typed else access] |= heirs

    def _later(self) -> list[int]:
        """For each segment, the other files that depend on what long-lived processes saw in it."""
        later, files = [], 0
        for turn in reversed(self._turns):
            later.append(files if turn else self.everyone)
            files |= turn
        return later[::-1]

    def _is_directory(self, path: str) -> bool:
        inside = f"{path.rstrip('/')}/".partition(self._world)
        entry = None if inside[0] else self._tree.entry(inside[2][:-1])
        return entry is not None and entry.mode is Mode.DIRECTORY

    def _follow_writes(self, count: int) -> list[int]:
        sources = [1 << number for number in range(count)]
        writers = self._writers() if count > 1 else {}
        if not writers:
            return sources
        in_directory = defaultdict[str, int](int)
        for place, files in writers.items():
            in_directory[posixpath.dirname(place)] |= files

        @functools.cache
        def at_or_above(place: str) -> int:
            above = posixpath.dirname(place)
            return writers.get(place, 0) | (at_or_above(above) if above != place else 0)

        for number, process, looks in self._looks():
            met = 0
            for path, access in looks.paths.items():
                met |= at_or_above(self._place(path))
                if access & _LISTED:
                    met |= in_directory[self._place(path)]
            readers = self._workers.get(process, self._turns[number]) or self.everyone
            sources = [each | met if readers >> n & 1 else each for n, each in enumerate(sources)]
        for via in range(count):
            sources = [each | sources[via] if each >> via & 1 else each for each in sources]
        return sources

    def _writers(self) -> dict[str, int]:
        """The places that files changed. Where a file has a worker, the rest is the runner's."""
        writers = defaultdict[str, int](int)
        served = sum(set(self._workers.values()))
        for number, process, looks in self._looks():
            if file := self._workers.get(process, self._turns[number] & ~served):
                for path in looks.changed:
                    if not f"{path}/".startswith(self._scratch):
                        writers[self._place(path)] |= file
        return writers

    def _resolve(self, path: str) -> str:
        if path.startswith(self._world):
            inside = self._tree.resolve(path.removeprefix(self._world))
            path = path if inside is None else self._world + inside
        return posixpath.normpath(path)


def _notes(looks: Looks, kind: str) -> Iterator[str]:
    """What follows the kind in each note of that kind, from its slash on."""
    return (note.removeprefix(kind) for note in looks.notes if note.startswith(f"{kind}/"))
