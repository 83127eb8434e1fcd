"""The lines that have changed since a base commit, and that no test ran."""

import re
from bisect import bisect_right
from collections.abc import Callable, Container, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

from cloche.archive.comparison import listed
from cloche.core.lcov import Lcov, Source
from cloche.core.limits import LIMITS
from cloche.core.text import clean, shorten
from cloche.runners.source_maps import read_source
from cloche.store.trees import Mode, Tree
from cloche.v1.result_pb2 import Coverage
from cloche.worlds import globs

# Tools leave these out of their reports, so that says nothing of whether they ran.
_NO_SOURCE = re.compile(
    r"(^|/)(\.|(tests?|__tests__|__mocks__|node_modules)/)|[.-](d|config|test|spec)\.[cm]?[jt]sx?$"
)
_NO_CODE = re.compile(rb"\s*(//.*|/?\*.*)?")
_CLOSING = re.compile(rb"[\s\])};,]*")


def add_unrun_changes(
    coverage: Coverage, lcov: Lcov, base: Tree, world: Tree, tests: Container[str]
) -> None:
    """Blocks."""
    places = {_top(path) for path in lcov.sources}
    found, count = [], 0
    for path, _, entry in base.diff(world):
        if not entry or entry.mode in (Mode.DIRECTORY, Mode.LINK) or path in tests:
            continue
        source = lcov.sources.get(path)
        # A module that no test loaded is in no report, unless the tool is told to look for it.
        is_unloaded = globs.is_script(path) and _top(path) in places and not _NO_SOURCE.search(path)
        if not source and not is_unloaded:
            continue
        old, new = ((read_source(tree, path) or b"").splitlines() for tree in (base, world))
        is_run = _judge_of(source) if source else lambda *_: False
        changed = (n for n in changed_lines(old, new) if not _NO_CODE.fullmatch(new[n - 1]))
        if unrun := [n for n in changed if not is_run(n, new[n - 1])]:
            count += len(unrun)
            texts = (
                shorten(t, LIMITS.receipt_name_characters) for t in (clean(path), _ranges(unrun))
            )
            found.append(Coverage.Lines(file=next(texts), lines=next(texts)))
    coverage.unrun_changed_lines = count
    coverage.unrun_changes.extend(listed(sorted(found, key=lambda each: each.file)))


def _judge_of(source: Source) -> Callable[[int, bytes], bool]:
    """Istanbul counts only the line where a statement or a function starts, for all of it."""
    counts = {line: count for (line, _), count in source.functions.items()} | dict(source.lines)
    starts = sorted(counts)

    def is_run(number: int, text: bytes) -> bool:
        above = bisect_right(starts, number)
        if not above or (number not in counts and _CLOSING.fullmatch(text)):
            return True
        return counts[starts[above - 1]] > 0

    return is_run


def changed_lines(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[int]:
    """The numbers of the new lines that are added or altered."""
    if max(len(old), len(new)) > LIMITS.compared_lines:
        known = set(old)
        yield from (number for number, line in enumerate(new, 1) if line not in known)
        return
    for kind, _, _, start, end in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            yield from range(start + 1, end + 1)


def _top(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""


def _ranges(numbers: Sequence[int]) -> str:
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
