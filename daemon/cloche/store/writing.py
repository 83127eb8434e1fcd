"""Making the store's files. A writer process imports only this, so that it starts quickly."""

import contextlib
import os
import pickle
import stat
import sys
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from cloche.store.stamps import SECOND_NS, disk_bytes, stamp

# An mtime is no part of a digest, so tests must not see it vary. Any later write moves it, which
# is why the stamp of a file that the store made can be trusted at once.
FIXED_TIMES_NS = (1_000_000_000 * SECOND_NS,) * 2
_NICENESS = 5
_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)

Owner = tuple[int, int] | None
# This has a file's inode, its stamp, its room on the disk, and whether it is a blob too.
Written = tuple[int, bytes, int, bool]


class Order(NamedTuple):
    """Files to make below a directory that exists."""

    directory: str
    owner: Owner
    # Each has its path there, its content, whether it is executable, and a blob's path or "".
    files: list[tuple[str, bytes, bool, str]]


def create(
    path: str, chunks: Iterable[bytes], executable: bool, owner: Owner, link: str = ""
) -> os.stat_result:
    """Once the file is whole it is linked to `link`, unless that is taken or not possible."""
    mode = 0o755 if executable else 0o644
    descriptor = os.open(path, _FLAGS, mode)
    try:
        for chunk in chunks:
            while chunk:
                chunk = chunk[os.write(descriptor, chunk) :]
        if sys.platform != "win32" and owner:
            os.fchown(descriptor, *owner)
        os.utime(path if sys.platform == "win32" else descriptor, ns=FIXED_TIMES_NS)
        if link:
            try:  # noqa: SIM105 (this runs for every file)
                os.link(path, link)
            except OSError:
                pass
        status = os.fstat(descriptor)
        if sys.platform == "win32" or stat.S_IMODE(status.st_mode) == mode:
            return status
        os.fchmod(descriptor, mode)
        return os.fstat(descriptor)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(path)
        raise
    finally:
        os.close(descriptor)


def folders_of(paths: Iterable[str]) -> set[str]:
    parents = {path.rpartition("/")[0] for path in paths} - {""}
    return {each for path in parents for each in accumulate(path.split("/"), "{}/{}".format)}


def carry_out(order: Order) -> list[Written]:
    """It replaces and removes no blob, so it needs no lock, and may outlive its daemon."""
    for folder in sorted(folders_of(file[0] for file in order.files)):
        with contextlib.suppress(FileExistsError):
            os.mkdir(f"{order.directory}/{folder}")
    written = []
    for path, data, executable, blob in order.files:
        status = create(f"{order.directory}/{path}", (data,), executable, order.owner, blob)
        written.append((status.st_ino, stamp(status), disk_bytes(status), status.st_nlink > 1))
    return written


def serve() -> None:
    """Answers each order on the standard input, for as long as the daemon is there."""
    # This spares each file a change of its mode.
    os.umask(0o022)
    if sys.platform != "win32":
        # The daemon's one reading thread feeds all writers, so it should not wait for a core.
        os.nice(_NICENESS)
    with contextlib.suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            order = pickle.load(sys.stdin.buffer)
            answer: list[Written] | OSError
            try:
                answer = carry_out(order)
            except OSError as error:
                answer = error
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()
