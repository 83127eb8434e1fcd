"""Files named by the SHA-256 of their content, and the proof that a copy still holds it."""

import contextlib
import ctypes
import errno
import hashlib
import os
import stat
import struct
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cachetools import FIFOCache

from cloche.core.limits import MIB
from cloche.store.errors import Damaged, Missing
from cloche.store.index import Index
from cloche.store.stamps import disk_bytes, stamp
from cloche.store.writing import Owner, Written, create

CHUNK_BYTES = MIB
REMEMBERED_PROOFS = 4096
# Past this many new blobs, one sync of the file system costs less than one for each.
FSYNC_FILES = 64
UNSYNCED_PROOFS = 200_000

# The mode belongs to the inode, so the two kinds of one content are two files.
FOLDERS = ("blobs", "executables")
# This holds a pack's digest, then an offset and a size in bytes.
_PACKED = struct.Struct("<32sII")
# This has a file's path, its bytes, their digest, and whether it is executable.
Content = tuple[str, bytes, str, bool]


def read_chunks(descriptor: int) -> Iterator[bytes]:
    while chunk := os.read(descriptor, CHUNK_BYTES):
        yield chunk


def fsync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _name(digest: str, executable: bool) -> str:
    return f"{FOLDERS[executable]}/{digest}"


def _proof(status: os.stat_result, digest: str) -> bytes:
    return stamp(status) + bytes.fromhex(digest)


class Blobs:
    """Thread-safe. A blob enters the index after its bytes are durable, never before."""

    def __init__(self, directory: Path, index: Index, owner: Owner) -> None:
        self._directory = str(directory)
        self._index = index
        self._owner = owner
        self._lock = threading.RLock()
        self._sync_lock = threading.Lock()
        # Proofs for files that are never synced must not outlive this process.
        self._unsynced = FIFOCache[str, bytes](UNSYNCED_PROOFS)
        # Each dispatch checks the same few files, which need not cost a query each.
        self._proven: dict[str, bytes] = {}
        self.added_bytes = 0

    def find(self, digest: str, executable: bool = False) -> str | None:
        """The path of a copy, of the given kind if there is one. It is not verified."""
        return self._present(digest, executable) or self._present(digest, not executable)

    def has(self, digest: str) -> bool:
        if self.find(digest):
            return True
        pack = self.pack_of(digest)
        return bool(pack and self._present(pack, False))

    def pack_of(self, digest: str) -> str | None:
        """The pack that has a copy of this content."""
        row = self._index.get("packed", digest) or b""
        return row[:32].hex() if len(row) == _PACKED.size else None

    def files(self) -> Iterator[tuple[str, os.stat_result]]:
        """The digest of each file, also of those that a crash left out of the index."""
        for folder in FOLDERS:
            for digest in os.listdir(f"{self._directory}/{folder}"):
                with contextlib.suppress(FileNotFoundError):
                    yield digest, os.lstat(f"{self._directory}/{folder}/{digest}")

    def unlink_condemned(self, digests: Iterable[str]) -> None:
        """This needs no free space. A blob with no file is absent, whatever the index says."""
        for digest in filter(self._is_condemned, digests):
            with self._lock:
                for executable in (False, True) if self._is_condemned(digest) else ():
                    Path(self._path(digest, executable)).unlink(missing_ok=True)

    def forget_condemned(self) -> None:
        is_gone = self._is_condemned
        self._index.purge("blobs", lambda name, _: is_gone(name.rpartition("/")[2]))
        self._index.purge("packed", lambda _, row: is_gone(row[:32].hex()))
        self._index.purge("proofs", lambda _, row: is_gone(row[-32:].hex()))

    def unlink_copy(self, copy: str) -> None:
        """Losing a link moves a blob's ctime, which must not make the next run hash it again."""
        with self._lock:
            before = os.lstat(copy)
            proof = self._index.get("proofs", str(before.st_ino))
            os.unlink(copy)
            if proof and proof == _proof(before, digest := proof[-32:].hex()):
                with contextlib.suppress(FileNotFoundError):
                    after = os.lstat(self._path(digest, bool(before.st_mode & stat.S_IXUSR)))
                    if (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns):
                        self._prove(after, digest)

    def put_pack(self, contents: Mapping[str, bytes]) -> None:
        """Store contents, by digest, as one blob. Each gets its own file when it is first used."""
        name = self.put(b"".join(contents.values()))
        with contextlib.suppress(FileNotFoundError):  # Evicted meanwhile.
            fsync(self._path(name, False))
        pack, rows, offset = bytes.fromhex(name), {}, 0
        for digest, data in contents.items():
            rows[digest] = _PACKED.pack(pack, offset, len(data))
            offset += len(data)
        self._index.put_all("packed", rows)

    def put(self, data: bytes, executable: bool = False) -> str:
        self.ensure(digest := hashlib.sha256(data).hexdigest(), data, executable)
        return digest

    def ensure(self, digest: str, data: bytes, executable: bool) -> None:
        """Like `put`, for a caller that has hashed the content."""
        path = self._path(digest, executable)
        with self._lock:
            self._index.sweep.want(f"blob-{digest}")
            while not self._present(digest, executable):
                try:
                    self._admit(digest, executable, self._create(path, (data,), executable))
                    break
                except FileExistsError:
                    # A crash left it, or a draft that has yet to tell of it.
                    os.unlink(path)

    def vacancies(self, wanted: Iterable[tuple[str, bool]]) -> dict[tuple[str, bool], str]:
        """The paths of those digests and kinds that the index does not list.

        Nothing trusts a file that appears at such a path, until `adopt` tells of it.
        """
        names = {_name(*each): each for each in wanted}
        with self._lock:
            for digest, _ in names.values():
                self._index.sweep.want(f"blob-{digest}")
            listed = self._index.get_all("blobs", list(names))
        return {names[name]: f"{self._directory}/{name}" for name in names.keys() - listed}

    def adopt(self, files: Iterable[tuple[Content, Written]]) -> None:
        """Takes note of whole files that a draft has made."""
        names, proofs = {}, {}
        with self._lock:
            for (_, _, digest, executable), (inode, stamped, size_bytes, is_blob) in files:
                self.added_bytes += size_bytes
                if is_blob:
                    names[_name(digest, executable)] = b""
                    proofs[str(inode)] = stamped + bytes.fromhex(digest)
                else:
                    self._unsynced[str(inode)] = stamped + bytes.fromhex(digest)
            self._index.put_all("blobs", names)
            self._index.put_all("proofs", proofs)

    def put_chunks(self, chunks: Iterable[bytes], executable: bool = False) -> str:
        hasher = hashlib.sha256()

        def hashed() -> Iterator[bytes]:
            for chunk in chunks:
                hasher.update(chunk)
                yield chunk

        temporary = f"{self._directory}/temporary/{uuid.uuid4().hex}"
        try:
            self._create(temporary, hashed(), executable)
            digest = hasher.hexdigest()
            with self._lock:
                self._index.sweep.want(f"blob-{digest}")
                if not self._present(digest, executable):
                    path = self._path(digest, executable)
                    os.replace(temporary, path)
                    self._admit(digest, executable, os.lstat(path))
        finally:
            Path(temporary).unlink(missing_ok=True)
        return digest

    def read(self, digest: str, path: str = "") -> bytes:
        source = self._require(digest, False, path)
        data = Path(source).read_bytes()
        if hashlib.sha256(data).hexdigest() != digest:
            self._evict(source)
            raise Damaged(digest, path)
        return data

    def only_packed(self, files: Sequence[tuple[str, str, bool]]) -> Iterator[Content]:
        """Those of these paths, digests and kinds that are in a pack and have no file yet."""
        rows = self._index.get_all("packed", [digest for _, digest, _ in files])
        for path, digest, executable in files:
            is_due = digest in rows and not os.access(self._path(digest, executable), os.F_OK)
            if is_due and (data := self._from_pack(rows[digest], digest, path)) is not None:
                yield path, data, digest, executable

    def verified(self, digest: str, executable: bool, path: str) -> str:
        """The path of a sound copy, of the given kind if there is one."""
        source = self._require(digest, executable, path)
        is_executable = source == self._path(digest, True)
        if not self.holds(source, digest, is_executable):
            self._evict(source)
            raise Damaged(digest, path)
        return source

    def holds(self, copy: str, digest: str, executable: bool) -> bool:
        """Whether the file `copy` has this content and kind. Hashes it only if its stamp moved."""
        try:
            with self._lock:
                status = os.lstat(copy)
                if self._is_proven(status, digest):
                    return True
            if not stat.S_ISREG(status.st_mode):
                return False
            if os.name == "posix" and bool(status.st_mode & stat.S_IXUSR) != executable:
                return False
            with open(copy, "rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                    return False
        except (FileNotFoundError, NotADirectoryError):
            return False
        with self._lock:
            # Only blobs are linked, and a blob's bytes are synced before its proof.
            (self._prove if status.st_nlink > 1 else self._remember_unsynced)(status, digest)
        return True

    def place(self, digest: str, executable: bool, target: str, path: str, share: bool) -> None:
        """Make `target` a verified copy, by a hard link if it may `share` the blob's inode."""
        source = self._path(digest, executable)
        try:
            is_kept = self._index.sweep.use(f"blob-{digest}")
            ready = is_kept and self._is_proven(os.lstat(source), digest)
        except FileNotFoundError:
            ready = self._unpack(digest, executable, path)
        if not ready and (found := self.verified(digest, executable, path)) != source:
            with open(found, "rb") as file:
                if self.put_chunks(read_chunks(file.fileno()), executable) != digest:
                    raise Damaged(digest, path)
        if share:
            try:
                with self._lock:
                    os.link(source, target)
                    # The link moved the ctime.
                    self._prove(os.lstat(target), digest)
                return
            except OSError as error:
                if error.errno not in (errno.EMLINK, errno.EPERM, errno.ENOTSUP):
                    raise
        with open(source, "rb") as file:
            status = self._create(target, read_chunks(file.fileno()), executable)
        with self._lock:
            self._remember_unsynced(status, digest)
            self.added_bytes += disk_bytes(status)

    def sync(self) -> None:
        with self._sync_lock:
            with self._lock:
                batch = self._index.pending()
            if names := batch.get("blobs"):
                self._flush(list(names))
            try:
                if batch:
                    self._index.commit(batch)
            except OSError:
                # These only save time, so a full disk need not refuse a call that stored nothing.
                if batch.keys() - {"uses", "proofs"}:
                    raise

    def flush_all(self) -> None:
        """Has all files written to the disk, on a system that can. It commits nothing."""
        if sys.platform == "linux":
            descriptor = os.open(self._directory, os.O_RDONLY)
            failed = ctypes.CDLL(None, use_errno=True).syncfs(descriptor)
            os.close(descriptor)
            if failed:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _flush(self, names: list[str]) -> None:
        if sys.platform == "linux" and len(names) > FSYNC_FILES:
            self.flush_all()
            return
        folders = {name.partition("/")[0] for name in names} if os.name == "posix" else ()
        for name in (*names, *folders):
            with contextlib.suppress(FileNotFoundError):  # Evicted meanwhile.
                fsync(f"{self._directory}/{name}")

    def _path(self, digest: str, executable: bool) -> str:
        return f"{self._directory}/{_name(digest, executable)}"

    def _is_condemned(self, digest: str) -> bool:
        return self._index.sweep.is_condemned(f"blob-{digest}")

    def _present(self, digest: str, executable: bool) -> str | None:
        path = self._path(digest, executable)
        if not self._index.sweep.use(f"blob-{digest}") or not os.access(path, os.F_OK):
            return None
        return None if self._index.get("blobs", _name(digest, executable)) is None else path

    def _require(self, digest: str, executable: bool, path: str) -> str:
        if source := self.find(digest, executable):
            return source
        if self._unpack(digest, executable, path):
            return self._path(digest, executable)
        self._index.evict("blobs", _name(digest, executable))
        raise Missing(digest, path)

    def _unpack(self, digest: str, executable: bool, path: str) -> bool:
        row = self._index.get("packed", digest) or b""
        if (data := self._from_pack(row, digest, path)) is not None:
            self.ensure(digest, data, executable)
        return data is not None

    def _from_pack(self, row: bytes, digest: str, path: str) -> bytes | None:
        if len(row) != _PACKED.size:
            return None
        pack, offset, size_bytes = _PACKED.unpack(row)
        try:
            with open(source := self._path(pack.hex(), False), "rb", buffering=0) as file:
                file.seek(offset)
                data = file.read(size_bytes)
        except FileNotFoundError:
            return None
        if hashlib.sha256(data).hexdigest() != digest:
            self._evict(source)
            raise Damaged(digest, path)
        return data

    def _create(self, path: str, chunks: Iterable[bytes], executable: bool) -> os.stat_result:
        return create(path, chunks, executable, self._owner)

    def _admit(self, digest: str, executable: bool, status: os.stat_result) -> None:
        self._index.put("blobs", _name(digest, executable), b"")
        self.added_bytes += disk_bytes(status)
        self._prove(status, digest)
        # Its layer is built next, which need not ask the index for this again.
        self._remember_unsynced(status, digest)

    def _is_proven(self, status: os.stat_result, digest: str) -> bool:
        inode, proof = str(status.st_ino), _proof(status, digest)
        if proof in (self._unsynced.get(inode), self._proven.get(inode)):
            return True
        if self._index.get("proofs", inode) != proof:
            return False
        if len(self._proven) >= REMEMBERED_PROOFS:
            self._proven.clear()
        self._proven[inode] = proof
        return True

    def _prove(self, status: os.stat_result, digest: str) -> None:
        self._index.put("proofs", str(status.st_ino), _proof(status, digest))

    def _remember_unsynced(self, status: os.stat_result, digest: str) -> None:
        self._unsynced[str(status.st_ino)] = _proof(status, digest)

    def _unlink_if_damaged(self, digest: str, executable: bool) -> None:
        copy = self._present(digest, executable)
        if copy and not self.holds(copy, digest, executable):
            with self._lock:
                Path(copy).unlink(missing_ok=True)

    def _evict(self, path: str) -> None:
        """Damage seldom comes alone, so all that is damaged goes now, and one accept repairs it."""
        with self._lock:
            Path(path).unlink(missing_ok=True)
        for executable, folder in enumerate(FOLDERS):
            with contextlib.suppress(FileNotFoundError):
                for digest in os.listdir(f"{self._directory}/{folder}"):
                    self._unlink_if_damaged(digest, bool(executable))
        self._index.evict("blobs", path.removeprefix(f"{self._directory}/"))
