"""Gives each file's run what was measured of it, as far as the observer bears that out."""

import posixpath
from collections import Counter
from collections.abc import Sequence

from cloche.core.groups import name_of
from cloche.runners.measures import Event, measured_files
from cloche.store.trees import Tree
from cloche.v1.dispatch_pb2 import Group, TestFile
from cloche.v1.result_pb2 import FileRun, Module
from cloche_sandbox.job import Access, Observations

_LOADED = int(Access.EXAMINED | Access.READ)


def add_measured(
    runs: Sequence[FileRun],
    group: Group,
    files: Sequence[TestFile],
    events: Sequence[Event],
    observations: Observations | None,
    tree: Tree,
) -> None:
    by_name = {name_of(file): file.path for file in files}
    measures = measured_files(events, [by_name[run.summary.path] for run in runs])
    is_checked = group.by_function and not group.until
    loaded = _only_loaded(observations, tree) if is_checked and observations else set()
    for run, measured in zip(runs, measures, strict=True):
        modules = _merged([m for m in measured.modules if not is_checked or m.path in loaded])
        del measured.modules[:]
        measured.modules.extend(modules)
        if measured.ByteSize():
            run.measured.CopyFrom(measured)


def _only_loaded(observations: Observations, tree: Tree) -> set[str]:
    """The modules that no process of the sandbox opened, other than as a noted load.

    Any other open is a test that reads the source, a transformer, a worker or a child process.
    """
    world = f"{observations.world}/"

    def place(path: str) -> str:
        if not path.startswith(world):
            path = posixpath.normpath(path)
        return (tree.resolve(path.removeprefix(world)) or "") if path.startswith(world) else ""

    opens, loads, seen = Counter[str](), Counter[str](), set[str]()
    for segment in observations.journal.segments if observations.journal else ():
        for looks in segment.looks.values():
            if "blind" in looks.notes:
                return set()
            opens.update(looks.opens)
            # What was opened before the journal began has no count.
            expected = _LOADED if segment.name else int(Access.EXAMINED)
            seen.update(path for path, access in looks.paths.items() if access & ~expected)
            seen.update(looks.changed)
            for note in looks.notes:
                kind, _, rest = note.partition("/")
                if kind == "opened":
                    loads[place("/" + rest.partition("/")[2])] += 1
                elif kind == "shares":
                    seen.add(f"/{rest}")
    unexplained = loads.copy()
    for path, count in opens.items():
        unexplained[place(path)] -= count
    return {path for path in loads if not unexplained[path]} - set(map(place, seen))


def _merged(modules: Sequence[Module]) -> list[Module]:
    """A module can be loaded several times. One that then had different code is left out."""
    by_path: dict[str, list[Module]] = {}
    for module in modules:
        by_path.setdefault(module.path, []).append(module)
    merged = []
    for path, (first, *others) in by_path.items():
        if any(other.code != first.code for other in others):
            continue
        spans = spans_of(first)
        for theirs in map(spans_of, others):
            spans = sorted({*_within(spans, theirs), *_within(theirs, spans)})
        merged.append(Module(path=path, code=first.code, idle=[n for s in spans for n in s]))
    return merged


def spans_of(module: Module) -> list[tuple[int, int]]:
    return list(zip(module.idle[::2], module.idle[1::2], strict=False))


def _within(
    spans: Sequence[tuple[int, int]], others: Sequence[tuple[int, int]]
) -> list[tuple[int, int]]:
    same = set(others)
    return [s for s in spans if s in same or any(a <= s[0] and s[1] <= b for a, b in others)]
