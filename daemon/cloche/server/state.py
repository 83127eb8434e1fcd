"""Takes a state directory for one daemon, and chooses where that daemon listens."""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from cloche.core.home import Home

# The smallest `sun_path` of the supported systems, less its NUL.
_SOCKET_PATH_BYTES = 103
_STOP_POLL_S = 0.2


class HomeTaken(Exception):
    """Another daemon holds the state directory."""


@contextmanager
def hold(home: Home) -> Iterator[str]:
    """Yields the gRPC address to listen on. A bind proves nothing, so the lock decides."""
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.root.chmod(0o700)
    with home.lock.open("a") as lock:
        _lock(lock.fileno())
        _withdraw(home)
        shutil.rmtree(home.scratch, ignore_errors=True)
        home.scratch.mkdir(exist_ok=True)
        home.profiles.mkdir(exist_ok=True)
        try:
            path = _socket(home).as_posix()
            yield f"unix:{quote(path, safe='/:') if sys.platform == 'win32' else path}"
        finally:
            _withdraw(home)


def _lock(descriptor: int) -> None:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if sys.platform != "win32" and not isinstance(error, BlockingIOError):
            raise
        raise HomeTaken from None


def on_stop(home: Home, stop: Callable[[], None]) -> None:
    """Has the running loop call `stop` when someone asks the daemon to drain."""
    loop = asyncio.get_running_loop()
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop)
        return

    # No signal asks a Windows process to stop, so a client leaves a file.
    def look() -> None:
        if (home.scratch / "stop").exists():
            stop()
        else:
            loop.call_later(_STOP_POLL_S, look)

    signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(stop))
    look()


def publish(home: Home, address: str) -> None:
    draft = home.scratch / "address"
    draft.write_text(address)
    draft.replace(home.address)


def _socket(home: Home) -> Path:
    socket = home.root / "daemon.sock"
    # A gRPC address is a URI, in which these characters would mean something else.
    plain = str(socket).isascii() and not set("%?# ") & set(str(socket))
    if (plain or sys.platform == "win32") and len(os.fsencode(socket)) <= _SOCKET_PATH_BYTES:
        return socket
    if sys.platform == "win32":
        raise OSError(f"{socket} is too long for a socket. Set CLOCHE_HOME to a shorter path.")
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
