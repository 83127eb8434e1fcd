"""A launcher: a small, single-threaded process that serves one sandbox at a time.

Its standard input is a socket to the daemon, and it ends when that does.
"""

import contextlib
import fcntl
import gc
import os
import pickle
import resource
import signal
import socket
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from cloche_sandbox.job import Outcome, SandboxError
from cloche_sandbox.linux import kernel, namespaces
from cloche_sandbox.linux.supervisor import Supervisor
from cloche_sandbox.linux.wire import HEADER, Settings, Start, encode

if TYPE_CHECKING:
    from cloche_sandbox.linux.supervisor import Cell

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_PROGRAM_FDS = 8


def main() -> None:
    # Nothing of ours may sit where a forked child puts the program's descriptors.
    daemon = socket.socket(fileno=fcntl.fcntl(0, fcntl.F_DUPFD_CLOEXEC, _PROGRAM_FDS))
    while os.open(os.devnull, os.O_RDONLY) < _PROGRAM_FDS:
        pass
    _reset_inheritance()

    def exactly(size_bytes: int) -> bytes:
        data = daemon.recv(size_bytes, socket.MSG_WAITALL)
        while len(data) < size_bytes:
            if not (more := daemon.recv(size_bytes - len(data), socket.MSG_WAITALL)):
                raise SystemExit
            data += more
        return data

    def receive() -> object:
        return pickle.loads(exactly(*HEADER.unpack(exactly(HEADER.size))))

    def serve(start: Start, cleanup: contextlib.ExitStack) -> Outcome | SandboxError:
        try:
            cell = make_cell(settings, start, cleanup)
            return Supervisor(settings, start, cell, cleanup).run(daemon.fileno(), receive)
        except (OSError, SandboxError) as error:
            return SandboxError(str(error))

    try:
        settings = cast(Settings, receive())
        make_cell = _prepare(settings)
        gc.freeze()
        while True:
            if isinstance(start := receive(), Start):
                # Taking the sandbox apart comes after the reply.
                with contextlib.ExitStack() as cleanup:
                    daemon.sendall(encode(serve(start, cleanup)))
                # An idle launcher holds no output.
                gc.collect()
    except ConnectionError:
        pass
    except (OSError, SandboxError) as error:
        sys.exit(str(error))


def _prepare(settings: Settings) -> Callable[[Settings, Start, contextlib.ExitStack], "Cell"]:
    if settings.bubblewrap:
        namespaces.prepare_launcher(settings)
        return namespaces.NamespaceCell
    from cloche_sandbox.linux.landlock import LandlockCell

    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    return LandlockCell


def _reset_inheritance() -> None:
    """A program must not depend on how the daemon happened to be started."""
    os.umask(0o022)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE}:
        signal.signal(number, signal.SIG_DFL)
