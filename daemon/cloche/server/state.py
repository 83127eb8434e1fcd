"""Takes a state directory for one daemon, and chooses where that daemon listens."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cloche.core.home import Home

# The smallest `sun_path` of the supported systems, less its NUL.
_SOCKET_PATH_BYTES = 103


class HomeTaken(Exception):
    """Another daemon holds the state directory."""


@contextmanager
def hold(home: Home) -> Iterator[str]:
    """Yields the gRPC address to listen on. A bind proves nothing, so the lock decides."""
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.root.chmod(0o700)
    with home.lock.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HomeTaken from None
        _withdraw(home)
        shutil.rmtree(home.scratch, ignore_errors=True)
        home.scratch.mkdir(exist_ok=True)
        home.profiles.mkdir(exist_ok=True)
        try:
            yield f"unix:{_socket(home)}"
        finally:
            _withdraw(home)


def publish(home: Home, address: str) -> None:
    draft = home.scratch / "address"
    draft.write_text(address)
    draft.replace(home.address)


def _socket(home: Home) -> Path:
    socket = home.root / "daemon.sock"
    # A gRPC address is a URI, in which these characters would mean something else.
    plain = str(socket).isascii() and not set("%?# ") & set(str(socket))
    if plain and len(os.fsencode(socket)) <= _SOCKET_PATH_BYTES:
        return socket
    # The link lets the next daemon remove this directory after a kill.
    elsewhere = Path(tempfile.mkdtemp(prefix="cloche-", dir="/tmp"), socket.name)
    socket.symlink_to(elsewhere)
    return elsewhere


def _withdraw(home: Home) -> None:
    home.address.unlink(missing_ok=True)
    socket = home.root / "daemon.sock"
    if socket.is_symlink():
        with suppress(OSError):
            socket.readlink().unlink(missing_ok=True)
            socket.readlink().parent.rmdir()
    socket.unlink(missing_ok=True)
