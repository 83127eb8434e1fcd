"""Answers the questions that some tokens stand for, so that two hosts can compare their worlds.

A token does not say its path. But each directory on the way to an input is an input too, so a walk
that enters only those meets every path that was asked about and exists. A token that it does not
meet stands for something absent. A collision adds an answer, and so can only make a file run again.
"""

import functools
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from typing import NamedTuple

from cloche.core.groups import GIT, NO_GIT, Trees
from cloche.core.records import sha256
from cloche.execution import inputs
from cloche.execution.attribution import SEARCHED
from cloche.execution.inputs import token
from cloche.execution.root_inputs import PROGRAM, PROGRAMS_LISTED, WHOLE_ROOT
from cloche.store.store import Store
from cloche.store.trees import Entry, Mode, Tree, join
from cloche.v1 import passes_pb2 as pb
from cloche.worlds.installs import steady_entry

WHOLE_GIT = token(0, f"{GIT}/*")


class Fact(NamedTuple):
    """A `Seen` that can be hashed."""

    question: pb.Question
    path: str
    answer: str

    @property
    def token(self) -> int:
        return _OF_ALL.get(self.question) or token(_KINDS[self.question], self.path)

    @property
    def subject(self) -> str:
        """What a person is told has changed."""
        is_program = self.question in (pb.QUESTION_PROGRAM, pb.QUESTION_PROGRAMS_LISTED)
        return _SUBJECTS.get(self.question) or (f"/{self.path}" if is_program else self.path or ".")


# A token that is not among these found nothing.
Answers = dict[int, frozenset[Fact]]

_KINDS = {
    pb.QUESTION_TYPE: inputs.TYPE,
    pb.QUESTION_EXAMINED: inputs.EXAMINED,
    pb.QUESTION_READ: inputs.READ,
    pb.QUESTION_LISTED: inputs.LISTED,
    pb.QUESTION_NAMED: inputs.NAMED,
    pb.QUESTION_PROGRAM: PROGRAM,
    pb.QUESTION_PROGRAMS_LISTED: PROGRAMS_LISTED,
}
_OF_ALL = {
    pb.QUESTION_WORLD: inputs.EVERYTHING,
    pb.QUESTION_GIT: WHOLE_GIT,
    pb.QUESTION_ROOT: WHOLE_ROOT,
}
QUESTIONS = frozenset({*_KINDS, *_OF_ALL})
_SUBJECTS = {
    pb.QUESTION_WORLD: "the world",
    pb.QUESTION_GIT: GIT,
    pb.QUESTION_ROOT: "a program of the sandbox",
}
# These are what is asked of each entry of a tree, and of each directory.
_Asking = tuple[tuple[pb.Question, ...], pb.Question]
_WORLD: _Asking = (pb.QUESTION_TYPE, pb.QUESTION_EXAMINED, pb.QUESTION_READ), pb.QUESTION_LISTED
_ROOT: _Asking = (pb.QUESTION_PROGRAM,), pb.QUESTION_PROGRAMS_LISTED
_Found = list[tuple[int, Fact]]


def grouped(found: Iterable[tuple[int, Fact]]) -> Answers:
    answers: Answers = {}
    for each, fact in found:
        answers[each] = answers[each] | {fact} if each in answers else frozenset((fact,))
    return answers


class Survey:
    """One set of questions. A second world costs the directories in which it differs. Blocks."""

    def __init__(
        self, store: Store, install_digest: Callable[[Tree], str], tokens: Set[int]
    ) -> None:
        self._store = store
        self._install_digest = install_digest
        self._tokens = tokens
        self._walked: dict[tuple[_Asking, str], tuple[tuple[str, Entry | None], _Found]] = {}
        self._holding = functools.lru_cache(4)(self._search)

    def answers(self, trees: Trees, root: Tree) -> Answers:
        source, installed, git = map(self._store.tree, trees)
        world = source.over(installed).beside(GIT, git)
        return grouped(
            (
                *self._below(world, source, "", world.digest, _WORLD),
                *self._below(root, root, "", root.digest, _ROOT),
                *((fact.token, fact) for fact in self._of_all(source, installed, git, root)),
            )
        )

    def _below(self, tree: Tree, exact: Tree, path: str, digest: str, asking: _Asking) -> _Found:
        """What `exact` has is no installer's, and counts byte for byte whatever its name."""
        digests = digest, exact.entry(path)
        if (known := self._walked.get((asking, path))) and known[0] == digests:
            return known[1]
        (questions, listing), children, found = asking, tree.children(path), _Found()
        if (listed := token(_KINDS[listing], path)) in self._tokens:
            found.append((listed, Fact(listing, path, _digest_of_kinds(children.items()))))
        # A CRC-32 can go on from that of the directory.
        starts = [(each, token(_KINDS[each], join(path, ""))) for each in questions]
        for name, entry in children.items():
            raw, before = os.fsencode(name), len(found)
            for question, start in starts:
                if (asked := zlib.crc32(raw, start)) in self._tokens:
                    inner = join(path, name)
                    steady = steady_entry(tree, inner, entry)
                    seen = entry if steady is entry or exact.entry(inner) else steady
                    found.append((asked, Fact(question, inner, _answer(question, seen))))
            if entry.mode is Mode.DIRECTORY and len(found) > before:
                found += self._below(tree, exact, join(path, name), entry.digest, asking)
        self._walked[asking, path] = digests, found
        return found

    def _of_all(self, source: Tree, installed: Tree, git: Tree, root: Tree) -> Iterator[Fact]:
        if inputs.EVERYTHING in self._tokens:
            answer = f"{source.digest} {self._install_digest(installed)}"
            yield Fact(pb.QUESTION_WORLD, "", answer if git.digest == NO_GIT else f"{answer} {GIT}")
        if WHOLE_GIT in self._tokens:
            yield Fact(pb.QUESTION_GIT, "", git.digest)
        if WHOLE_ROOT in self._tokens:
            yield Fact(pb.QUESTION_ROOT, "", root.digest)
        if SEARCHED in self._tokens:
            own, theirs = self._holding(source), self._holding(installed)
            for name in own.keys() | theirs.keys():
                entries = theirs.get(name, {}) | own.get(name, {})
                yield Fact(pb.QUESTION_NAMED, name, _digest_of_kinds(entries.items()))

    def _search(self, tree: Tree) -> dict[str, dict[str, Entry]]:
        """For each name that was sought, the paths that hold it."""
        is_sought = functools.cache(lambda name: token(inputs.NAMED, name) in self._tokens)
        holding = defaultdict[str, dict[str, Entry]](dict)
        for path, entry in tree.entries():
            for name in filter(is_sought, (*path.split("/"), f"*.{path.rpartition('.')[2]}")):
                holding[name][path] = entry
        return holding


Surveying = Callable[[Set[int]], Survey]


def _answer(question: pb.Question, entry: Entry) -> str:
    kind = entry.mode.name.lower()
    if entry.mode is Mode.LINK:
        return f"{kind} {entry.digest}"
    if entry.mode is Mode.DIRECTORY or question == pb.QUESTION_TYPE:
        return kind
    return f"{kind} {entry.size_bytes if question == pb.QUESTION_EXAMINED else entry.digest}"


def _digest_of_kinds(entries: Iterable[tuple[str, Entry]]) -> str:
    rows = (b"%s\0%d\0" % (os.fsencode(name), entry.mode) for name, entry in entries)
    return sha256(b"".join(sorted(rows)))
