"""The archive capability: the writer, the hydrating reader and `ArchiveRead`, from one factory."""

import functools
import hashlib
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

from cachetools import LRUCache

from cloche.archive.layout import (
    KNOWN_MAGICS,
    MAGIC,
    URI_PREFIX,
    Entry,
    Span,
    archive_path,
    borrowed_by,
    mark_path,
    read_borrowed,
    read_index,
)
from cloche.archive.lending import Loans
from cloche.archive.pages import Contents, page
from cloche.archive.writer import ArchiveWriter as ArchiveWriter
from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS, MIB
from cloche.ledger.durable import make_directory, publish
from cloche.ledger.keys import Keys
from cloche.ledger.ledger import Ledger
from cloche.store.cache import Cache
from cloche.v1 import result_pb2 as pb
from cloche.v1.archive_pb2 import ArchiveReadRequest, ArchiveReadResponse

REMEMBERED_INDEXES = 8
# A file that changed more recently could change again within one tick of its timestamps.
SETTLED_STAMP_NS = 2_000_000_000
# The rest of the message limit is for the dispatch and the receipt that travel with it.
HYDRATED_BYTES = LIMITS.message_bytes - 16 * MIB


def open_archive(
    directory: Path, ledger: Ledger, *, enabled: bool, cache: Cache | None = None
) -> "Archive | None":
    """The one factory. Refuses to turn the archive off while a reference could still be read."""
    # Only an unsettled operation can have been writing when the daemon died.
    for stored in ledger.unsettled():
        archive_path(directory, stored.called.operation_id).unlink(missing_ok=True)
    if enabled:
        make_directory(directory)
        return Archive(directory, ledger, cache)
    if not all(is_expired(directory, ledger.keys, each) for each in ledger.archived()):
        raise Refusal(
            Reason.INVALID_REQUEST,
            "The archive cannot be turned off, because stored results refer to it. Turn it on "
            "again, or first expire what it holds with `cloche gc --expire-archives 0s`.",
        )
    return None


class Archive:
    """Every operation's archive. With a cache, a reused file's bytes are not stored again."""

    def __init__(self, directory: Path, ledger: Ledger, cache: Cache | None) -> None:
        self._directory = directory
        self._ledger = ledger
        self._cache = cache
        self._lock = threading.Lock()
        self._indexes = LRUCache[object, list[Entry]](REMEMBERED_INDEXES)
        self._loans = weakref.WeakSet[Loans]()

    def writer(self, operation_id: str) -> ArchiveWriter:
        if self._ledger.is_settled(operation_id):
            raise ValueError(f"operation {operation_id} has settled, and its archive is final")
        loans = None
        if self._cache:
            loans = Loans(self._directory, operation_id, self._cache, self._ledger.is_settled)
            with self._lock:
                self._loans.add(loans)
        return ArchiveWriter(archive_path(self._directory, operation_id), loans)

    def size_bytes(self) -> int:
        """Of every file in the archive's directory. Blocks."""
        total = 0
        with os.scandir(self._directory) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    total += entry.stat().st_size
        return total

    def read(self, caller: str, request: ArchiveReadRequest) -> ArchiveReadResponse:
        with self._open(caller, request.uri) as contents:
            return page(contents, request)

    def hydrate(self, caller: str, result: pb.Result) -> pb.Result:
        """The result with its files and whole failures put back, as far as a message can hold."""
        if not result.archives:
            return result
        whole = pb.Result()
        whole.CopyFrom(result)
        del whole.files[:], whole.failures[:], whole.flaky[:]
        with self._open(caller, result.archives[0].uri) as contents:
            whole.files.extend(contents.header(entry).summary for entry in contents.entries)
            room = HYDRATED_BYTES - whole.ByteSize()
            for failure in _failures(contents):
                if (size := failure.ByteSize() + 8) <= room:
                    whole.failures.append(failure)
                    room -= size
            for entry in contents.entries if result.counts.flaky else ():
                flaky = contents.block(entry.blocks[-1]).flaky
                if (room := room - sum(each.ByteSize() + 8 for each in flaky)) > 0:
                    whole.flaky.extend(flaky)
        failures = len(result.failures) + result.omitted.failures - len(whole.failures)
        whole.omitted.CopyFrom(pb.Omitted(failures=max(0, failures)))
        return whole

    def blocks(self, caller: str, result: pb.Result) -> Iterator[tuple[str, pb.FileRun]]:
        """Every test and failure of a result, in parts. Each comes with the name of its file."""
        for reference in result.archives:
            with self._open(caller, reference.uri) as contents:
                for entry in contents.entries:
                    yield from ((entry.path, contents.block(span)) for span in entry.blocks)

    def expire(self, before_unix_ms: int) -> tuple[int, int]:
        """Expires what was prepared before then. Returns the archives and the bytes that went."""
        count, unread = 0, set[str]()
        keys = self._ledger.keys
        for operation_id in {*self._ledger.archived(), *os.listdir(self._directory)}:
            stored = None if "." in operation_id else self._ledger.operation(operation_id)
            if stored is None or stored.settled is None:
                continue
            path = archive_path(self._directory, operation_id)
            if stored.settled.result.archives and not is_expired(path.parent, keys, operation_id):
                if stored.prepared_unix_ms >= before_unix_ms:
                    continue
                # The mark comes first, so that a crash leaves no reference dangling.
                publish(mark_path(path.parent, operation_id), _mark(keys, operation_id))
                count += 1
            if path.exists():
                unread.add(operation_id)
        size_bytes = 0
        for operation_id in unread - self._lenders(unread) if unread else ():
            path = archive_path(self._directory, operation_id)
            size_bytes += path.stat().st_size
            path.unlink()
        return count, size_bytes

    def _lenders(self, unread: set[str]) -> set[str]:
        """The archives that others borrow from. One that is being written is asked first."""
        with self._lock:
            lenders = {lender for loans in self._loans for lender in [*loans.lenders]}
        for name in set(os.listdir(self._directory)) - unread:
            # It may be a mark, unfinished or damaged.
            with (
                suppress(OSError, ValueError, TypeError),
                archive_path(self._directory, name).open("rb") as file,
            ):
                lenders |= {span.lender for span in borrowed_by(read_index(file))}
        return lenders

    @contextmanager
    def _open(self, caller: str, uri: str) -> Iterator[Contents]:
        operation_id = uri.removeprefix(URI_PREFIX)
        stored = self._ledger.operation(operation_id)
        owned = stored.settled if stored and stored.called.caller == caller else None
        references = [each for each in owned.result.archives if each.uri == uri] if owned else []
        if not references:
            message = "None of your results refers to this archive. Pass a result's whole `uri`."
            raise Refusal(Reason.ARCHIVE_UNKNOWN, message)
        with _open_stored(self._directory, self._ledger.keys, references[0]) as file:
            status = os.fstat(file.fileno())
            stamp = (references[0].sha256, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
            with self._lock:
                entries = self._indexes.get(stamp)
            if entries is None:
                settled = time.time_ns() - status.st_ctime_ns > SETTLED_STAMP_NS
                entries = _checked_index(file, references[0])
                if settled:
                    with self._lock:
                        self._indexes[stamp] = entries
            borrowed = functools.partial(_borrowed, self._directory, references[0])
            yield Contents(file, entries, functools.lru_cache(1)(borrowed))


def check_archive(directory: Path, keys: Keys, reference: pb.ArchiveReference) -> None:
    """Refuses unless it is whole, with all that it borrows."""
    with _open_stored(directory, keys, reference) as file:
        for span in borrowed_by(_checked_index(file, reference)):
            _borrowed(directory, reference, span)


def _open_stored(directory: Path, keys: Keys, reference: pb.ArchiveReference) -> BufferedReader:
    operation_id = reference.uri.removeprefix(URI_PREFIX)
    # The file of an expired archive stays for as long as another borrows from it.
    with suppress(FileNotFoundError):
        if not is_expired(directory, keys, operation_id):
            return archive_path(directory, operation_id).open("rb")
    if is_expired(directory, keys, operation_id):
        message = f"{reference.uri} has expired. Run the tests again to get their output."
        raise Refusal(Reason.ARCHIVE_EXPIRED, message)
    raise _damaged(reference, "is missing")


def _borrowed(directory: Path, reference: pb.ArchiveReference, span: Span) -> bytes:
    if (data := read_borrowed(directory, span)) is None:
        raise _damaged(reference, f"has output in the archive of {span.lender}, which lost it")
    return data


def _checked_index(file: BufferedReader, reference: pb.ArchiveReference) -> list[Entry]:
    if os.fstat(file.fileno()).st_size != reference.size_bytes:
        raise _damaged(reference, "does not have the size in its result")
    if hashlib.file_digest(file, "sha256").hexdigest() != reference.sha256:
        raise _damaged(reference, "does not have the digest in its result")
    file.seek(0)
    if file.read(len(MAGIC)) not in KNOWN_MAGICS:
        raise _damaged(reference, "has a format that this release does not know")
    return read_index(file)


def is_expired(directory: Path, keys: Keys, operation_id: str) -> bool:
    path = mark_path(directory, operation_id)
    return path.exists() and path.read_bytes() == _mark(keys, operation_id)


def _mark(keys: Keys, operation_id: str) -> bytes:
    """Sealed, so that a lost archive cannot be passed off as an expired one."""
    return keys.seal(f"expired {operation_id}".encode()).encode()


def _failures(contents: Contents) -> Iterator[pb.Failure]:
    for entry in sorted(contents.entries):
        for span in entry.blocks:
            if not (failures := contents.block(span).failures):
                break
            yield from failures


def _damaged(reference: pb.ArchiveReference, fault: str) -> Refusal:
    advice = "Restore it from a backup, or give it up with `cloche gc --expire-archives AGE`."
    return Refusal(Reason.ARCHIVE_DAMAGED, f"{reference.uri} {fault}. {advice}")
