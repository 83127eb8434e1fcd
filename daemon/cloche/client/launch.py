"""Starts and stops the daemon of a state directory."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from typing import BinaryIO

from cloche.client.errors import Unavailable
from cloche.core.home import Home
from cloche.core.limits import LIMITS
from cloche.worlds.host_paths import Untrusted

LOCK_HELD = 75
RESTART_PAUSE_S = 0.5
EXIT_PATIENCE_S = LIMITS.drain_s + 20


class Launch:
    """One client's effort to get a daemon running. The daemon's lock settles races."""

    def __init__(self, home: Home, directories: Iterable[str], private_pem: str = "") -> None:
        self._home = home
        self._private_pem = private_pem
        self._untrusted = Untrusted(os.curdir, *directories)
        self._child: subprocess.Popen[bytes] | None = None
        self._next_start_s = 0.0
        self._log_offset = 0

    def advance(self) -> None:
        """Called while no daemon answers: starts one, unless ours is still on its way."""
        if self._child is not None:
            code = self._child.poll()
            if code is None:
                return
            if code > 0 and code != LOCK_HELD:
                raise Unavailable(f"The daemon did not start: {self._last_line()}")
            self._child, self._next_start_s = None, time.monotonic() + RESTART_PAUSE_S
        if time.monotonic() >= self._next_start_s:
            try:
                self._child = self._start()
            except OSError as error:
                raise Unavailable(
                    f"Cannot start a daemon in {self._home.root}: {error.strerror}. "
                    "Set CLOCHE_HOME to a directory of your own."
                ) from error

    def finish(self, serving_pid: int) -> None:
        """Ends our daemon if it lost the race, or it could take over when the winner stops."""
        # On Windows the child is a launcher, whose pid is never the daemon's.
        if self._child is not None and self._child.pid != serving_pid and os.name == "posix":
            self._child.terminate()

    def _start(self) -> subprocess.Popen[bytes]:
        self._home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Unlike a variable, a pipe leaves no copy of the key where other processes can read it.
        options = ["--auto", "--key-on-stdin"] if self._private_pem else ["--auto"]
        with self._home.log.open("ab") as log, _pipe_with(self._private_pem) as stdin:
            self._log_offset = log.tell()
            child = subprocess.Popen(
                # With -I, the daemon would not find a package that is in the user's site.
                [sys.executable, "-P", "-m", "cloche.server", *options],
                cwd=self._home.root.anchor,
                env=self._environment(),
                stdin=stdin,
                stdout=log,
                stderr=log,
                start_new_session=True,
                # On Windows it needs a hidden console, or each Git that it runs would open one.
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        threading.Thread(target=child.wait, daemon=True).start()  # That leaves no zombie.
        return child

    def _environment(self) -> dict[str, str]:
        env = self._untrusted.environment(os.environ) | {"CLOCHE_HOME": str(self._home.root)}
        places = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        ours = os.path.realpath(os.path.join(__file__, os.pardir, os.pardir, os.pardir))
        found = [place for place in places if place and os.path.realpath(place) == ours]
        if any(map(self._untrusted.holds, found)):
            # Cloche itself was installed in the checkout, and the daemon must be the same code.
            env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, filter(None, places)))
        return env

    def _last_line(self) -> str:
        with self._home.log.open("rb") as log:
            log.seek(self._log_offset)
            lines = log.read().decode(errors="replace").strip().splitlines()
        return lines[-1].removeprefix("cloche: ") if lines else f"see {self._home.log}"


def _pipe_with(text: str) -> BinaryIO:
    """The text must be short enough for a pipe to hold it."""
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(text.encode())
    return open(reading, "rb")


def stop_daemon(home: Home, pid: int) -> None:
    """Ask the daemon to drain, and wait until it has gone."""
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        # A daemon in another PID namespace reports a number that is someone else's here.
        try:
            held = {file.path for file in process.open_files()}
        except psutil.AccessDenied:
            held = set()
        if os.path.realpath(home.lock) not in held:
            if not home.address.exists():
                return  # It was on its way out.
            raise Unavailable(f"Process {pid} is not the daemon here. Stop it where it started.")
        if sys.platform == "win32":
            # There a signal would kill it, so it looks for this file.
            (home.scratch / "stop").touch()
        else:
            process.terminate()
        deadline_s = time.monotonic() + EXIT_PATIENCE_S
        while process.is_running() and not _has_ended(process.status(), process.num_threads()):
            if time.monotonic() > deadline_s:
                raise Unavailable(f"The daemon, process {pid}, did not exit. See {home.log}.")
            time.sleep(0.01)


def _has_ended(status: str, threads: int) -> bool:
    """Its parent may never reap it, and the lock is free only once the last thread has gone."""
    return status == "zombie" and threads <= 1
