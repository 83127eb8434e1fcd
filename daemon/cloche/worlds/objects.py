"""Git's objects as raw bytes, each checked against its id, and the files that LFS keeps apart."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS, MIB
from cloche.core.text import clean
from cloche.store.blobs import CHUNK_BYTES, Blobs, read_chunks
from cloche.store.nodes import Entry, Mode
from cloche.worlds.confinement import checked, reading
from cloche.worlds.git import Conversation, Git, object_hasher
from cloche.worlds.layout import common_directory
from cloche.worlds.repository import read_settings

_LFS_POINTER_BYTES = 1024
_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n"
    rb"(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*"
)


def malformed(path: str, problem: str) -> Refusal:
    message = f"{path or 'The top directory'} in that commit {problem}. See `git fsck`."
    return Refusal(Reason.WORLD_UNREADABLE, clean(message))


def _absent(path: str, advice: str) -> Refusal:
    subject = path or "the top directory"
    message = f"This clone lacks the content of {subject}, and Cloche never fetches. {advice}."
    return Refusal(Reason.OBJECT_MISSING, clean(message))


class Objects:
    """One repository's objects, through Git processes that last as long as `stack`."""

    def __init__(self, git: Git, object_format: str, stack: ExitStack, place: str = "") -> None:
        self.git = git
        self.object_format = object_format
        self.common = common_directory(git.directory)
        # The id of the commit's `.gitmodules`.
        self.gitmodules = ""
        self._place = place
        self._stack = stack
        self._talks: dict[str, Conversation] = {}

    def content(self, git_id: str, path: str) -> bytes:
        _, size_bytes, chunks = next(self._read([(git_id, path)]))
        if size_bytes > LIMITS.git_object_bytes:
            raise malformed(path, f"is larger than {LIMITS.git_object_bytes // MIB} MiB")
        return b"".join(chunks)

    def tree_of(self, commit: str, path: str) -> str:
        if not (match := re.match(rb"tree ([0-9a-f]+)\n", self.content(commit, path))):
            raise malformed(path, "names an object that is not a commit")
        return match[1].decode()

    def rows(self, tree: str, path: str) -> Iterator[tuple[bytes, str, str]]:
        """Mode, name and id of each entry of a tree."""
        row = re.compile(rb"([0-7]+) ([^\0]+)\0(.{%d})" % (len(tree) // 2), re.DOTALL)
        content, position = self.content(tree, path), 0
        while position < len(content):
            if not (match := row.match(content, position)):
                raise malformed(path, "is not a valid tree")
            position = match.end()
            yield match[1], os.fsdecode(match[2]), match[3].hex()

    def whole(self, ids: Sequence[str]) -> Iterator[tuple[bytes, bytes, bytes]]:
        """Raw id, kind and content of each, where together they can be held in memory."""
        room_bytes = LIMITS.git_object_bytes
        for position, kind, size_bytes in self._headers("--batch", [(each, "") for each in ids]):
            if (room_bytes := room_bytes - size_bytes) < 0:
                raise malformed("", f"has objects of over {LIMITS.git_object_bytes // MIB} MiB")
            content = b"".join(self._chunks(kind, size_bytes, ids[position], ""))
            yield bytes.fromhex(ids[position]), kind, content

    def sizes(self, wanted: Sequence[tuple[str, str]]) -> list[int]:
        return [size_bytes for _, _, size_bytes in self._headers("--batch-check", wanted)]

    def total_size(self, wanted: Sequence[tuple[str, str]], has_lfs: bool) -> int:
        """The bytes that these (id, path) will take, learnt without reading anything large."""
        sizes = self.sizes(wanted)
        small = [
            n for n, size_bytes in enumerate(sizes) if has_lfs and size_bytes < _LFS_POINTER_BYTES
        ]
        for position, _, chunks in self._read([wanted[n] for n in small]):
            if pointer := _LFS_POINTER.fullmatch(b"".join(chunks)):
                sizes[small[position]] = int(pointer[2])
        return sum(sizes)

    def copy(
        self, blobs: Blobs, wanted: Sequence[tuple[str, Mode, str]], has_lfs: bool
    ) -> list[Entry]:
        """Store the blobs of these (path, kind, id)."""
        entries = []
        for position, size_bytes, chunks in self._read([(id_, path) for path, _, id_ in wanted]):
            path, mode, _ = wanted[position]
            executable = mode is Mode.EXECUTABLE
            if size_bytes > CHUNK_BYTES and mode is not Mode.LINK:
                entries.append(Entry(mode, blobs.put_chunks(chunks, executable), size_bytes))
                continue
            if mode is Mode.LINK and not 0 < size_bytes <= LIMITS.link_target_bytes:
                raise malformed(path, "is a link with an impossible target")
            content = b"".join(chunks)
            if mode is Mode.LINK and b"\0" in content:
                raise malformed(path, "is a link with an impossible target")
            if has_lfs and mode is not Mode.LINK and (pointer := _LFS_POINTER.fullmatch(content)):
                entry = Entry(mode, pointer[1].decode(), int(pointer[2]))
                entries.append(self._copy_lfs(blobs, path, entry))
            else:
                entries.append(Entry(mode, blobs.put(content, executable), size_bytes))
        return entries

    def modules(self, path: str) -> Iterator[str]:
        """Where Git would keep the submodule at `path` while it is not checked out."""
        arguments = "config", "--no-includes", f"--blob={self.gitmodules}", "--list", "-z"
        listing = os.fsdecode(self.git.run(*arguments)) if self.gitmodules else ""
        for name, place in re.findall(r"(?:^|\0)submodule\.([^\0]*)\.path\n([^\0]*)", listing):
            if path == f"{self._place}/{place}".lstrip("/") and ".." not in name.split("/"):
                yield f"{self.git.directory}/modules/{name}"
                yield f"{self.common}/modules/{name}"

    @functools.cached_property
    def _lfs_storage(self) -> str:
        return os.path.join(self.common, dict(read_settings(self.git)).get("lfs.storage", "lfs"))

    def _copy_lfs(self, blobs: Blobs, path: str, entry: Entry) -> Entry:
        digest = entry.digest
        local = checked(f"{self._lfs_storage}/objects/{digest[:2]}/{digest[2:4]}/{digest}")
        if os.path.isfile(local) and os.path.getsize(local) == entry.size_bytes:
            with reading(local) as file:
                chunks = read_chunks(file.fileno())
                if blobs.put_chunks(chunks, entry.mode is Mode.EXECUTABLE) == digest:
                    return entry
        raise _absent(path, "Its Git LFS object is missing or damaged: run `git lfs fetch`")

    def _headers(
        self, option: str, wanted: Sequence[tuple[str, str]]
    ) -> Iterator[tuple[int, bytes, int]]:
        if wanted and option not in self._talks:
            self._talks[option] = self._stack.enter_context(self.git.talk("cat-file", option))
        requests = [f"{git_id}\n".encode() for git_id, _ in wanted]
        for position in self._talks[option].ask(requests) if wanted else ():
            try:
                _, kind, size = self._talks[option].field(b"\n").split()
            except (ValueError, EOFError):  # Some versions say "missing", and others die.
                advice = "Check that commit out once, with its submodules, or fetch it in full"
                raise _absent(wanted[position][1], advice) from None
            yield position, kind, int(size)

    def _read(
        self, wanted: Sequence[tuple[str, str]]
    ) -> Iterator[tuple[int, int, Iterator[bytes]]]:
        """Position, size and content of each (id, path). Read each content to its end."""
        for position, kind, size_bytes in self._headers("--batch", wanted):
            yield position, size_bytes, self._chunks(kind, size_bytes, *wanted[position])

    def _chunks(self, kind: bytes, size_bytes: int, git_id: str, path: str) -> Iterator[bytes]:
        hasher = object_hasher(self.object_format, kind, size_bytes)
        for start in range(0, size_bytes, CHUNK_BYTES):
            chunk = self._talks["--batch"].read(min(CHUNK_BYTES, size_bytes - start))
            hasher.update(chunk)
            yield chunk
        self._talks["--batch"].read(1)
        if hasher.hexdigest() != git_id:
            raise malformed(path, "differs from its object id")
