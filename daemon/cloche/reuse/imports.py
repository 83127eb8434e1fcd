"""Takes in the passes that trusted keys signed, and finds those that hold in a world.

They belong to the caller who imported them. They are kept apart from its own records, and are
compared with a world by their own answers, so the world that they were made in is not needed.
"""

import functools
import marshal
import threading
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cachetools import LRUCache

from cloche.core.errors import Reason, Refusal
from cloche.core.groups import Trees
from cloche.core.limits import LIMITS
from cloche.core.records import sha256
from cloche.core.text import clean
from cloche.ledger.keys import trusted_keys
from cloche.reuse import pass_files
from cloche.reuse.pass_files import NOTHING, expected_by
from cloche.reuse.records import Record, Records
from cloche.reuse.survey import Answers, Survey, Surveying
from cloche.store.cache import Cache
from cloche.store.store import Damaged, Missing, Store
from cloche.store.trees import Tree
from cloche.v1 import passes_pb2 as pb

SPACE = "imports"


class _Listed(NamedTuple):
    """One file in a caller's list."""

    digest: str
    newest_s: float
    size_bytes: int


class ImportedFile:
    """The passes that were taken from one file."""

    def __init__(self, data: bytes, surveying: Surveying) -> None:
        self.size_bytes = len(data)
        self._file = pb.PassFile.FromString(data)
        self._surveying = surveying
        self._changed = functools.lru_cache(LIMITS.reuse_entries)(self._compare)
        self._passes = defaultdict[str, list[pb.Pass]](list)
        self.probe_keys = [each.key for each in self._file.probes]
        self.commands = {each.command_key: each for each in self._file.passes if each.command_key}
        for each in (*self._file.passes, *self._file.probes):
            self._passes[_file_in(each.key)].append(each)

    def passes_like(self, key: str) -> Sequence[pb.Pass]:
        """Those of the same test file, however it was run."""
        return self._passes.get(_file_in(key), ())

    def withdraws(self, each: pb.Pass) -> bool:
        """Whether this file's signer saw that test fail later, and does not offer the pass."""
        if self._file.failed_unix_ms.get(each.key, 0) < each.passed_unix_ms:
            return False
        offered = ((own.key, own.operation_id) for own in self.passes_like(each.key))
        return (each.key, each.operation_id) not in offered

    def difference(self, each: pb.Pass, trees: Trees, root: Tree) -> str:
        """How the pass's inputs differ here. Empty when they do not. Blocks."""
        try:
            changed = self._changed(trees, root)
        except (Damaged, Missing):
            return "a stored copy is missing, so its imported pass cannot be checked"
        subject = min((changed[n] for n in changed.keys() & each.inputs), default="")
        return subject and f"{clean(subject)} differs from what its imported pass saw"

    def record(self, each: pb.Pass, trees: Trees) -> Record:
        """As if it had been made in these trees, in which it must hold."""
        inputs = b"".join(self._tokens[n] for n in each.inputs)
        time_s = _time_s(each.passed_unix_ms)
        return Record(each.operation_id, time_s, trees, inputs, b"", each.is_numbered)

    @functools.cached_property
    def _expected(self) -> list[Answers]:
        return list(map(expected_by, self._file.inputs))

    @functools.cached_property
    def _tokens(self) -> list[bytes]:
        return [array("I", group).tobytes() for group in self._expected]

    @functools.cached_property
    def _survey(self) -> Survey:
        return self._surveying(set[int]().union(*self._expected))

    def _compare(self, trees: Trees, root: Tree) -> dict[int, str]:
        """The places of the groups that differ, each with something to blame."""
        answers, changed = self._survey.answers(trees, root), {}
        for place, group in enumerate(self._expected):
            for token, facts in group.items():
                if (found := answers.get(token, NOTHING)) != facts:
                    changed[place] = min(found ^ facts).subject
                    break
        return changed


class Imports:
    """Thread-safe. Its methods block."""

    def __init__(
        self, store: Store, cache: Cache, records: Records, install_digest: Callable[[Tree], str]
    ) -> None:
        self.surveying: Surveying = functools.partial(Survey, store, install_digest)
        self._cache = cache
        self._records = records
        # This is held while a list in `SPACE` is rewritten.
        self.lock = threading.Lock()
        self._loaded = LRUCache[str, ImportedFile](
            LIMITS.unpacked_passes_bytes, lambda file: min(file.size_bytes, self._loaded.maxsize)
        )

    def add(self, caller: str, data: bytes, pem: str) -> pb.ImportPassesResponse:
        """A refusal leaves all as it was."""
        keys = trusted_keys(pem)
        try:
            file, signer = pass_files.decode(data, keys)
        except ValueError as error:
            advice = "Give a file that `cloche cache export` wrote, and its signer's public key."
            raise _unusable(f"{error}. {advice}") from None
        trusted, left_out, taken = {key.keyid for key in keys}, Counter[str](), []
        for each in (*file.passes, *file.probes):
            each.keys[:] = dict.fromkeys((*each.keys, signer))
        probes = [each for each in file.probes if not self._why_not(each, trusted)]
        for each in file.passes:
            if why := self._why_not(each, trusted):
                left_out[why] += 1
            else:
                each.run.CopyFrom(pass_files.records_of(each.run))
                taken.append(each)
        oldest_ms = (time.time() - self._records.age_s) * 1000
        failed = {key: ms for key, ms in file.failed_unix_ms.items() if ms > oldest_ms}
        if not (taken or failed):
            reasons = ", ".join(f"{count} {why}" for why, count in left_out.items())
            raise _unusable(f"{reasons or 'it has none'}. Export them again, after a run.")
        kept = pb.PassFile(inputs=file.inputs, passes=taken, probes=probes, failed_unix_ms=failed)
        self._keep(caller, kept)
        key_ids = sorted({key for each in (*taken, *probes) for key in each.keys})
        return pb.ImportPassesResponse(
            passes=len(taken), left_out=left_out, key_ids=key_ids, failures=len(failed)
        )

    def has_any(self, caller: str) -> bool:
        return bool(self._list(caller))

    def files_of(self, caller: str) -> list[ImportedFile]:
        """The last to be imported comes first."""
        return list(filter(None, (self._load(caller, each.digest) for each in self._list(caller))))

    def _why_not(self, each: pb.Pass, trusted: set[str]) -> str:
        age_s = time.time() - each.passed_unix_ms / 1000
        table = (
            (not trusted.issuperset(each.keys), "first signed by a key that was not given"),
            (age_s >= self._records.age_s, "older than `pass_age`"),
            (age_s < -LIMITS.clock_skew_s, "dated in the future"),
        )
        return next((why for applies, why in table if applies), "")

    def _keep(self, caller: str, file: pb.PassFile) -> None:
        data = file.SerializeToString(deterministic=True)
        times_ms = *(each.passed_unix_ms for each in file.passes), *file.failed_unix_ms.values()
        new = _Listed(sha256(data), _time_s(max(times_ms)), len(data))
        self._cache.put(SPACE, {f"{caller}:{new.digest}": data})
        with self.lock:
            others = [each for each in self._list(caller) if each.digest != new.digest]
            kept = [tuple(each) for each in _within_limits([new, *others])]
            self._cache.put(SPACE, {caller: marshal.dumps(kept)})
        if new not in self._list(caller) or not self._cache.has(SPACE, f"{caller}:{new.digest}"):
            message = "The disk of the state directory is full. Make room, or run `cloche gc`."
            raise Refusal(Reason.DISK_FULL, message)

    def _list(self, caller: str) -> list[_Listed]:
        stored = self._cache.get(SPACE, caller)
        listed = (_Listed(*row) for row in (marshal.loads(stored) if stored else ()))
        return [each for each in listed if time.time() - each.newest_s < self._records.age_s]

    def _load(self, caller: str, digest: str) -> ImportedFile | None:
        key = f"{caller}:{digest}"
        with self.lock:
            if key not in self._loaded and (data := self._cache.get(SPACE, key)):
                self._loaded[key] = ImportedFile(data, self.surveying)
            return self._loaded.get(key)


def _within_limits(listed: Sequence[_Listed]) -> Iterator[_Listed]:
    room_bytes = LIMITS.unpacked_passes_bytes
    for each in listed[: LIMITS.imported_files]:
        if room_bytes > 0:
            yield each
        room_bytes -= each.size_bytes


def _time_s(unix_ms: int) -> float:
    """Its signer's clock may be a little ahead."""
    return min(unix_ms / 1000, time.time())


def _file_in(key: str) -> str:
    return key.partition(":")[2]


def _unusable(why: str) -> Refusal:
    return Refusal(Reason.PASSES_UNUSABLE, f"No pass was imported from the file: {why}")
