"""Reads, adds up and writes coverage in the lcov format. What it cannot read counts for nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from cloche.v1.result_pb2 import Coverage

_NUMBER = "([0-9]{1,15})"
_LINE = re.compile(rf"DA:{_NUMBER},{_NUMBER}(?:,.*)?")
_FUNCTION = re.compile(rf"FN:{_NUMBER},(?:[0-9]+,)?(.+)")
_CALLS = re.compile(rf"FNDA:{_NUMBER},(.+)")
_BRANCH = re.compile(rf"BRDA:{_NUMBER},{_NUMBER},{_NUMBER},(?:{_NUMBER}|-)")


@dataclass
class Source:
    """How often each line, function and branch of one source file ran."""

    lines: Counter[int] = field(default_factory=Counter)
    # A function is known by its line and its name, and a branch by its line, block and number.
    functions: Counter[tuple[int, str]] = field(default_factory=Counter)
    branches: Counter[tuple[int, int, int]] = field(default_factory=Counter)


class Lcov:
    """The sum of some lcov files."""

    def __init__(self) -> None:
        self.sources = defaultdict[str, Source](Source)

    def add(self, text: str) -> None:
        source = Source()
        # Names can repeat, and then their counts come in the same order.
        starts = defaultdict[str, list[int]](list)
        for row in re.split(r"\r?\n", text):
            if found := _LINE.fullmatch(row):
                source.lines[int(found[1])] += int(found[2])
            elif found := _BRANCH.fullmatch(row):
                source.branches[int(found[1]), int(found[2]), int(found[3])] += int(found[4] or 0)
            elif found := _FUNCTION.fullmatch(row):
                starts[found[2]].append(int(found[1]))
                source.functions[int(found[1]), found[2]] += 0
            elif (found := _CALLS.fullmatch(row)) and starts[found[2]]:
                source.functions[starts[found[2]].pop(0), found[2]] += int(found[1])
            elif row.startswith("SF:"):
                source = self.sources[row.removeprefix("SF:")]
                starts.clear()

    def totals(self) -> Coverage:
        coverage = Coverage(files=len(self.sources))
        for kind in ("lines", "functions", "branches"):
            counts = [n for each in self.sources.values() for n in getattr(each, kind).values()]
            total = Coverage.Total(covered=sum(map(bool, counts)), total=len(counts))
            getattr(coverage, kind).CopyFrom(total)
        return coverage

    def text(self) -> str:
        sources = sorted(self.sources.items())
        return "".join(f"{row}\n" for path, source in sources for row in _rows(path, source))


def _rows(path: str, source: Source) -> Iterator[str]:
    functions, branches = sorted(source.functions.items()), sorted(source.branches.items())
    yield from ("TN:", f"SF:{path}")
    yield from (f"FN:{line},{name}" for (line, name), _ in functions)
    yield from (f"FNDA:{count},{name}" for (_, name), count in functions)
    yield from _summary("FN", [count for _, count in functions])
    yield from (f"DA:{line},{count}" for line, count in sorted(source.lines.items()))
    yield from _summary("L", list(source.lines.values()))
    yield from (f"BRDA:{line},{block},{arm},{count}" for (line, block, arm), count in branches)
    yield from _summary("BR", [count for _, count in branches])
    yield "end_of_record"


def _summary(prefix: str, counts: list[int]) -> tuple[str, str]:
    return f"{prefix}F:{len(counts)}", f"{prefix}H:{sum(map(bool, counts))}"
