"""Takes a state directory for one daemon, and chooses where that daemon listens."""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from cloche.core.home import Home

# This is the smallest `sun_path` of the supported systems, less its NUL.
_SOCKET_PATH_BYTES = 103
_POLL_S = 0.2


class HomeTaken(Exception):
    """Another daemon holds the state directory."""


@contextmanager
def hold(home: Home) -> Iterator[str]:
    """Yields the gRPC address to listen on. A bind proves nothing, so the lock decides."""
    check_place(home)
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.root.chmod(0o700)
    with locked(home) as lock:
        _withdraw(home)
        shutil.rmtree(home.scratch, ignore_errors=True)
        home.scratch.mkdir(exist_ok=True)
        home.profiles.mkdir(exist_ok=True)
        # Inside a checkout, the keys would otherwise be untracked files, and enter its world.
        if not _ignore_rules(home):
            (home.root / ".gitignore").write_text("*\n")
        socket = _socket(home)
        try:
            with _exiting_if_lost(home, lock, socket):
                path = socket.as_posix()
                yield f"unix:{quote(path, safe='/:') if sys.platform == 'win32' else path}"
        finally:
            _withdraw(home)


@contextmanager
def locked(home: Home) -> Iterator[os.stat_result]:
    """Keeps daemons out, and yields the status of the lock. It needs no free space."""
    with home.lock.open("a") as lock:
        _lock(lock.fileno())
        yield os.fstat(lock.fileno())


def _ignore_rules(home: Home) -> list[bytes]:
    file = home.root / ".gitignore"
    return file.read_bytes().split() if file.exists() else []


def check_place(home: Home) -> None:
    """Raises `OSError`, with the fix, if no daemon can work in this directory."""
    is_source = (home.root / ".git").exists() or _ignore_rules(home) not in ([], [b"*"])
    if is_source or "node_modules" in home.root.resolve().parts:
        raise OSError(
            f"{home.root} holds a checkout's source or dependencies, so tests could read the keys "
            "there. Set CLOCHE_HOME to a directory of its own."
        )
    if sys.platform == "linux":
        nearest = next(filter(Path.exists, (home.root, *home.root.parents)))
        if os.statvfs(nearest).f_flag & os.ST_NOEXEC:
            raise OSError(
                f"{home.root} is on a noexec mount, and Node runs from a copy there. "
                "Set CLOCHE_HOME to another directory."
            )
    is_root = sys.platform != "win32" and os.geteuid() == 0
    if is_root and home.lock.exists() and (user := home.lock.stat().st_uid):
        raise OSError(
            f"{home.root} belongs to user {user}, who could not read what root writes there. "
            "Run as that user, or set CLOCHE_HOME to another directory."
        )


@contextmanager
def _exiting_if_lost(home: Home, lock: os.stat_result, socket: Path) -> Iterator[None]:
    """Once the directory is deleted or moved, the lock keeps no new daemon out of its path."""
    released = threading.Event()

    def look() -> None:
        try:
            if os.path.samestat(lock, home.lock.stat()):
                return
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            return
        if socket.parent != home.root:
            shutil.rmtree(socket.parent, ignore_errors=True)
        with suppress(OSError):
            os.write(2, os.fsencode(f"cloche: {home.root} was deleted or replaced.\n"))
        # An orderly stop would remove the new daemon's socket and address.
        os._exit(3)

    def watch() -> None:
        while not released.wait(_POLL_S):
            look()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        look()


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
            loop.call_later(_POLL_S, look)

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
