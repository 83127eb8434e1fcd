"""Offers a caller the passes that it did not make: those shared with it, and those it imported.

Nothing here writes to another identity. A caller's failure revokes a foreign pass for itself alone,
whenever that pass arrives.
"""

import functools
import itertools
import marshal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cloche.core.groups import IMPORTED, SHARED, Trees, name_of, trees_of
from cloche.core.limits import LIMITS
from cloche.reuse.imports import ImportedFile, Imports
from cloche.reuse.keys import Groups, dispatch_key, file_keys, of_caller, travelling
from cloche.reuse.passes import Passes
from cloche.reuse.records import Record, Records
from cloche.store.cache import Cache
from cloche.store.trees import Tree
from cloche.toolchains.images import Image, Images
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.v1.passes_pb2 import Pass
from cloche.v1.result_pb2 import FileRun

SPACE = "failed-worlds"
_REVOKED = "it has failed here on the inputs of another's pass"
_WITHDRAWN = "it has failed elsewhere since its imported pass was made"
_OTHERWISE = "its imported pass has another toolchain, profile or options"
_SHOWN_KEY_DIGITS = 12


class Offer(NamedTuple):
    """A pass that holds."""

    # This is `FileSummary.reused_from`.
    origin: str
    record: Record
    # It gives None if the cache has lost the pass.
    load: Callable[[], FileRun | None]


@dataclass(frozen=True)
class Foreign:
    """The foreign passes of all callers."""

    cache: Cache
    records: Records
    imports: Imports
    images: Images
    is_settled: Callable[[str], bool]
    # Each of these callers lets those in its list reuse its passes.
    sharing: Mapping[str, Sequence[str]]

    def offers(self, dispatch: FrozenDispatch, groups: Groups) -> "Offers":
        return Offers(self, dispatch, groups)

    def serves(self, dispatch: FrozenDispatch) -> bool:
        """Whether a file of the plan has an imported pass, and no record of its own. Blocks."""
        groups = [(group, group.files) for group in dispatch.groups]
        keys, offers = file_keys(dispatch, groups), self.offers(dispatch, groups)
        return any(
            not isinstance(found, str)
            for group in dispatch.groups
            for trees in [trees_of(dispatch, group)]
            for name in (name_of(file) for file in group.files if not file.never_reuse)
            if not self.records.find(keys[name], trees)
            for found in offers.imported(offers.keys[name], trees)
        )

    def revoke(self, caller: str, key: str, trees: Trees) -> None:
        """A file has failed in these trees. A durable write must follow."""
        earlier = [each for each in self.failures(caller, key) if each[1] != trees]
        kept = [(time.time(), trees), *earlier][: LIMITS.failed_worlds + 1]
        self.cache.put(SPACE, {_place(caller, key): marshal.dumps(kept)})

    def failures(self, caller: str, key: str) -> list[tuple[float, Trees]]:
        """Newest first. One more than `failed_worlds` says that some were dropped."""
        stored = self.cache.get(SPACE, _place(caller, key))
        failures = marshal.loads(stored) if stored else ()
        return [each for each in failures if time.time() - each[0] < self.records.age_s]


def _place(caller: str, key: str) -> str:
    """It names the test file and not how it ran, which the keys of other hosts say otherwise."""
    return f"{caller}:{key.partition(':')[2]}"


class Offers:
    """Those for the files of one dispatch, by name. Each part is looked up when first needed."""

    def __init__(self, foreign: Foreign, dispatch: FrozenDispatch, groups: Groups) -> None:
        self._foreign = foreign
        self.dispatch = dispatch
        self._groups = groups
        self._is_settled = functools.cache(foreign.is_settled)

    def find(self, name: str, trees: Trees, *, is_numbered: bool) -> Offer | str:
        """Or else why none will do, if there was any. Blocks."""
        why = ""
        for found in itertools.chain(self._shared(name, trees), self._imported(name, trees)):
            if isinstance(found, str):
                why = why or found
            elif found.record.is_numbered == is_numbered:
                return found
        return why

    @functools.cached_property
    def keys(self) -> dict[str, str]:
        """Those under which these files' passes travel."""
        return file_keys(self._travelling, self._groups)

    @functools.cached_property
    def probe_prefix(self) -> str:
        """The keys of the dispatch's probes start with this."""
        return f"{dispatch_key(self._travelling)}:probe:"

    def imported_probes(self) -> list[str]:
        keys = {key for file in self._files for key in file.probe_keys}
        return sorted(key for key in keys if key.startswith(self.probe_prefix))

    def imported_command(self, command_key: str) -> Pass | None:
        """A pass of a command that ran whole, whether or not it holds here."""
        found = (file.commands.get(command_key) for file in self._files)
        return next(filter(None, found), None)

    @property
    def root(self) -> Tree:
        return self._image.tree

    def imported(self, key: str, trees: Trees) -> Iterator[tuple[Pass, Record] | str]:
        """Each imported pass with this key if it holds, and otherwise why it does not."""
        records = self._foreign.records
        for file in self._files:
            alike = file.passes_like(key)
            if alike and all(each.key != key for each in alike):
                yield _OTHERWISE
            for each in (each for each in alike if each.key == key):
                if time.time() - each.passed_unix_ms / 1000 >= records.age_s:
                    continue
                if any(other.withdraws(each) for other in self._files):
                    yield _WITHDRAWN
                elif difference := file.difference(each, trees, self.root):
                    yield difference
                else:
                    record = file.record(each, trees)
                    yield _REVOKED if self._is_revoked(key, record) else (each, record)

    def _imported(self, name: str, trees: Trees) -> Iterator[Offer | str]:
        for found in self.imported(self.keys[name], trees) if self._files else ():
            if isinstance(found, str):
                yield found
            else:
                each, record = found
                origin = f"{IMPORTED}{each.keys[0][:_SHOWN_KEY_DIGITS]}"
                yield Offer(origin, record, functools.partial(_run_of, each))

    def _shared(self, name: str, trees: Trees) -> Iterator[Offer | str]:
        """What differs is not told, since that would name paths of the feeder's worlds."""
        records, passes = self._foreign.records, Passes(self._foreign.cache)
        for feeder, keys in self._keys_of_feeders.items():
            key = keys[name]
            same = [each for each in records.load(key) if not records.difference(each, trees)]
            if any(each.value is None for each in same):
                continue
            for each in same:
                if each.value and self._is_settled(each.operation_id):
                    load = functools.partial(passes.load, key, each.value)
                    is_revoked = self._is_revoked(key, each)
                    yield _REVOKED if is_revoked else Offer(f"{SHARED}{feeder}", each, load)

    def _is_revoked(self, key: str, record: Record) -> bool:
        failures = self._foreign.failures(self.dispatch.caller, key)
        if len(failures) > LIMITS.failed_worlds:
            return True
        return any(self._foreign.records.may_hold(record, trees) for _, trees in failures)

    @functools.cached_property
    def _files(self) -> list[ImportedFile]:
        return self._foreign.imports.files_of(self.dispatch.caller)

    @functools.cached_property
    def _image(self) -> Image:
        return self._foreign.images.frozen(self.dispatch)

    @functools.cached_property
    def _travelling(self) -> FrozenDispatch:
        toolchain = self._foreign.images.toolchain(self.dispatch.toolchain_digest)
        return travelling(self.dispatch, toolchain, self._image.profile)

    @functools.cached_property
    def _keys_of_feeders(self) -> dict[str, dict[str, str]]:
        dispatch = self.dispatch
        feeders = (each for each, fed in self._foreign.sharing.items() if dispatch.caller in fed)
        return {each: file_keys(of_caller(dispatch, each), self._groups) for each in feeders}


def _run_of(each: Pass) -> FileRun:
    run = FileRun(imported_keys=each.keys)
    run.MergeFrom(each.run)
    return run
