"""Copying one file of a checkout into the store, with one read for the copy and both hashes."""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator

from cloche.core.limits import LIMITS
from cloche.store.blobs import CHUNK_BYTES, Blobs
from cloche.store.nodes import EXECUTABLE, FILE, LINK, Entry, Mode
from cloche.store.stamps import trusted_stamp
from cloche.worlds.confinement import check_open
from cloche.worlds.dependencies import link_target_in_world
from cloche.worlds.folders import INSTALLED, SOURCE, File
from cloche.worlds.git import object_hasher, object_id
from cloche.worlds.writers import READ_FLAGS

# It is given the descriptor before any byte is read, and says whether a stamp can prove anything.
OnOpen = Callable[[int], bool]
# It is given a small file's path and content, and whether it is executable. It gives the digest.
Put = Callable[[str, bytes, bool], str]


class _Changed(Exception):
    """The file changed kind or shrank while it was read."""


def read_file(
    blobs: Blobs,
    root: str,
    path: str,
    file: File,
    is_link: bool,
    form: str,
    on_open: OnOpen,
    put: Put,
) -> None:
    """Fill in `file`, with its Git id in object format `form`. One that is gone gets no entry."""
    for _ in range(LIMITS.read_attempts):
        try:
            if is_link:
                _read_link(blobs, root, path, file, form)
            else:
                _read_regular(blobs, root, path, file, form, on_open, put)
            return
        except (FileNotFoundError, NotADirectoryError) as error:
            if error.filename != f"{root}/{path}":
                raise
            return
        except _Changed:
            pass
        except OSError as error:
            if error.errno not in (errno.ELOOP, errno.EINVAL):
                raise
            is_link = not is_link
    raise OSError(errno.EAGAIN, "it keeps changing while it is read", f"{root}/{path}")


def _read_link(blobs: Blobs, root: str, path: str, file: File, form: str) -> None:
    now_ns = time.time_ns()
    file.stamp = trusted_stamp(os.lstat(f"{root}/{path}"), now_ns)
    target = os.readlink(f"{root}/{path}")
    if file.role is INSTALLED:
        target = link_target_in_world(root, path, target)
    content = os.fsencode(target)
    _keep(file, LINK, blobs.put(content), content, form)


def _read_regular(
    blobs: Blobs, root: str, path: str, file: File, form: str, on_open: OnOpen, put: Put
) -> None:
    now_ns = time.time_ns()
    descriptor = os.open(f"{root}/{path}", READ_FLAGS)
    try:
        check_open(descriptor)
        is_provable = on_open(descriptor)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise _Changed
        file.stamp = trusted_stamp(status, now_ns) if is_provable else b""
        executable = bool(status.st_mode & stat.S_IXUSR)
        mode = EXECUTABLE if executable else FILE
        if status.st_size <= CHUNK_BYTES:
            content = _read_whole(descriptor, status.st_size)
            _keep(file, mode, put(path, content, executable), content, form)
            return
        hasher = object_hasher(form, b"blob", status.st_size)

        def hashed() -> Iterator[bytes]:
            for chunk in _chunks(descriptor, status.st_size):
                if file.role is SOURCE:
                    hasher.update(chunk)
                yield chunk

        digest = blobs.put_chunks(hashed(), executable)
        file.entry = Entry(mode, digest, status.st_size)
        file.git_id = hasher.digest() if file.role is SOURCE else b""
    finally:
        os.close(descriptor)


def _read_whole(descriptor: int, size_bytes: int) -> bytes:
    data = os.read(descriptor, size_bytes)
    rest_bytes = size_bytes - len(data)
    return data + b"".join(_chunks(descriptor, rest_bytes)) if rest_bytes else data


def _chunks(descriptor: int, size_bytes: int) -> Iterator[bytes]:
    while size_bytes:
        if not (chunk := os.read(descriptor, min(size_bytes, CHUNK_BYTES))):
            raise _Changed
        size_bytes -= len(chunk)
        yield chunk


def _keep(file: File, mode: Mode, digest: str, content: bytes, form: str) -> None:
    file.entry = Entry(mode, digest, len(content))
    file.git_id = object_id(form, b"blob", content) if file.role is SOURCE else b""
