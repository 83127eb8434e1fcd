"""Chooses test files by what their earlier runs were seen to do. What was not seen is chosen."""

import functools
import posixpath
import re
from collections.abc import Collection, Iterator
from enum import Enum, auto

from cloche.core.groups import Trees, name_of, trees_of, world_trees
from cloche.core.limits import LIMITS
from cloche.execution.inputs import has_read
from cloche.plans.sandboxes import Sandboxes
from cloche.reuse.keys import file_keys
from cloche.reuse.passes import Passes
from cloche.reuse.past import past_of
from cloche.reuse.records import Record
from cloche.runners.known import RUNNERS
from cloche.runners.launching import shares_a_realm
from cloche.runners.report import NAME_CHARACTERS
from cloche.store.trees import Mode, Tree
from cloche.v1 import dispatch_pb2 as pb
from cloche.worlds import globs

_CODE = re.compile(r"\.([cm]?[jt]sx?|coffee)\Z")
_TEST_NAME = re.compile(r"(?:^|[._-])(?:test|spec)\.[^.]+\Z")
_LIBRARIES = "|".join(each.library for each in RUNNERS.values() if each.library).encode()
_DECLARES = re.compile(
    rb"""['"](?:%s)['"]|(?<![\w.$])(?:test|it|describe|suite)[.\w]{0,40}\(\s*['"`]""" % _LIBRARIES
)
_EXPORTS = re.compile(rb"^[ \t]{0,8}(?:export\b|module\.exports\b|exports[. ])", re.MULTILINE)
_IMPORT = re.compile(rb"""\b(?:require|import|from)\b[ (]*(['"`][^'"`\n]*|(?<=\()[^)\n]*)""")
# A pattern of only these means the same to every runner, apart from letter case.
_LITERAL = re.compile(r"""[A-Za-z0-9 _,:;'"=<>#@%&!~-]+""")


class Look(Enum):
    """What a named file is taken for, where no call has it."""

    TEST = auto()
    SOURCE = auto()
    # It is a source only if a test was seen to read it, since no test may be passed over.
    UNCLEAR = auto()


def look_of(tree: Tree, path: str) -> Look:
    """Blocks."""
    name = posixpath.basename(path)
    # A file that only a step makes was named in order to be run.
    if _TEST_NAME.search(name) or not tree.entry(path):
        return Look.TEST
    if (text := _code(tree, path)) is None:
        return Look.SOURCE if "." in name and not _CODE.search(name) else Look.UNCLEAR
    declares = _DECLARES.search(text)
    if _EXPORTS.search(text):
        return Look.UNCLEAR if declares else Look.SOURCE
    return Look.TEST if declares or globs.has_default_name(path) else Look.UNCLEAR


def _code(tree: Tree, path: str) -> bytes | None:
    entry = tree.entry(path) if _CODE.search(path) else None
    is_file = entry and entry.mode not in (Mode.DIRECTORY, Mode.LINK)
    return tree.read(path) if entry and is_file and entry.size_bytes < LIMITS.source_bytes else None


class Reach:
    """What is known of the files of one plan, before any option has narrowed it. Blocks."""

    def __init__(self, sandboxes: Sandboxes, plan: pb.Plan) -> None:
        self._sandboxes = sandboxes
        self._dispatch = dispatch = sandboxes.dispatch
        self._groups = [group for group in plan.groups if not group.command]
        unfiltered = pb.FrozenDispatch()
        unfiltered.CopyFrom(dispatch)
        unfiltered.options.ClearField("name")
        self._keys = file_keys(unfiltered, [(group, group.files) for group in self._groups])
        self._imports_alike = functools.cache(self._compare_imports)

    def was_read(self, path: str) -> bool:
        files = (file for group in self._groups for file in group.files)
        inputs = (record.inputs for file in files for record in self._records(file))
        return any(has_read(each, (path,)) and not has_read(each, ()) for each in inputs)

    def apart_from(self, sources: Collection[str]) -> Iterator[str]:
        """The names of the files that were seen to read none of these sources."""
        for group in self._groups:
            trees = trees_of(self._dispatch, group)
            paths = (*sources, *self._built_from(sources, trees))
            for file in group.files:
                seen = next((r for r in self._records(file) if self._holds(r, trees)), None)
                if seen and not has_read(seen.inputs, paths):
                    yield name_of(file)

    def without_name(self) -> Iterator[str]:
        """The names of the files whose reusable pass has no test that could match."""
        options = self._dispatch.options
        # Coverage counts what a file loads, and a comparison the tests that it skips.
        if (
            self._dispatch.fresh
            or options.coverage
            or options.base
            or not _LITERAL.fullmatch(pattern := options.name)
        ):
            return
        records, passes = self._sandboxes.records, Passes(self._sandboxes.cache)
        # In a realm, a file with no such test can still set up the one that has it.
        for group in (each for each in self._groups if not shares_a_realm(each)):
            trees = trees_of(self._dispatch, group)
            for file in (each for each in group.files if not each.never_reuse):
                record = records.find(key := self._keys[name_of(file)], trees)
                run = record and record.value and passes.load(key, record.value)
                # Some runners put the file's own name before each test's.
                if run and not any(_may_match(pattern, file.path, t.name) for t in run.tests):
                    yield name_of(file)

    def _records(self, file: pb.TestFile) -> Iterator[Record]:
        records, key = self._sandboxes.records, self._keys[name_of(file)]
        yield from records.load(key)
        past = past_of(self._sandboxes.cache, self._dispatch, name_of(file))
        if past and past.key not in ("", key):
            yield from records.load(past.key)

    def _holds(self, record: Record, trees: Trees) -> bool:
        """Whether the file still reaches what it did, since no edit has changed an import."""
        changed = self._sandboxes.records.changed_inputs(record, trees)
        if changed is None or len(changed) > LIMITS.followed_edits:
            return False
        return all(self._imports_alike(record.trees[0], trees[0], path) for path in changed)

    def _compare_imports(self, before: str, after: str, path: str) -> bool:
        old, new = (_code(self._sandboxes.store.tree(each), path) for each in (before, after))
        return old is not None and new is not None and _imports(new) <= _imports(old)

    def _built_from(self, sources: Collection[str], trees: Trees) -> list[str]:
        """Nothing tells which output a step made from which source, so all of them count."""
        if not any(has_read(inputs, tuple(sources)) for inputs in self._sandboxes.inputs):
            return []
        tree = self._sandboxes.store.tree
        pairs = zip(world_trees(self._dispatch), trees, strict=True)
        return [path for old, new in pairs for path, *_ in tree(old).diff(tree(new))]


def _imports(code: bytes) -> set[bytes]:
    return set(_IMPORT.findall(code))


def _may_match(pattern: str, path: str, name: str) -> bool:
    def plain(text: str) -> str:
        return "".join(text.replace(">", "").casefold().split())

    # A name may have been cut, or a value of `--env` masked in it.
    is_altered = len(name) >= NAME_CHARACTERS or "$" in name
    return is_altered or plain(pattern) in plain(f"{path} {name}")
