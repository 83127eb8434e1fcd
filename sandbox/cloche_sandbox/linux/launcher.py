"""A launcher: a small, single-threaded process that serves one sandbox at a time.

Its standard input is a socket to the daemon, and it ends when that does.
"""

import contextlib
import fcntl
import functools
import gc
import os
import pickle
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from cloche_sandbox.job import Job, Outcome, SandboxError
from cloche_sandbox.linux import attributes, kernel, namespaces
from cloche_sandbox.linux.cell import Cell, NeedsCopy
from cloche_sandbox.linux.entry import enter_namespaces
from cloche_sandbox.linux.supervisor import Supervisor
from cloche_sandbox.linux.wire import HEADER, Park, Settings, Start, encode

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_PROGRAM_FDS = 8

MakeCell = Callable[[Settings, Start, contextlib.ExitStack], Cell]


class _Daemon:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: object) -> None:
        self._socket.sendall(encode(message))

    def receive(self) -> object:
        return pickle.loads(self._exactly(*HEADER.unpack(self._exactly(HEADER.size))))

    def _exactly(self, size_bytes: int) -> bytes:
        data = b""
        while len(data) < size_bytes:
            if not (more := self._socket.recv(size_bytes - len(data), socket.MSG_WAITALL)):
                raise SystemExit
            data += more
        return data


def main(bubblewrap: str) -> None:
    """`bubblewrap` is the last argument. It is empty where there are no namespaces to enter."""
    # This comes first, since nobody can wait for a child while SIGCHLD is ignored.
    attributes.reset()
    if bubblewrap:
        enter_namespaces(bubblewrap, [*sys.orig_argv[:-1], ""])
    # Nothing of ours may sit where a forked child puts the program's descriptors.
    daemon = _Daemon(fcntl.fcntl(0, fcntl.F_DUPFD_CLOEXEC, _PROGRAM_FDS))
    while os.open(os.devnull, os.O_RDONLY) < _PROGRAM_FDS:
        pass

    def serve(
        start: Start, cleanup: contextlib.ExitStack, job: Job | Park | None = None
    ) -> Outcome | SandboxError:
        try:
            supervisor = Supervisor(settings, start, make_cell(settings, start, cleanup), cleanup)
            return supervisor.run(daemon, job)
        except (OSError, SandboxError) as error:
            return SandboxError(str(error))
        except NeedsCopy:
            cleanup.close()
        # The old cgroup may not have gone yet, so the new one has another name.
        start = replace(start, plan=replace(start.plan, world="copy"), name=f"{start.name}0")
        return serve(start, cleanup, supervisor.job)

    try:
        settings = cast(Settings, daemon.receive())
        make_cell = _prepare(settings)
        gc.freeze()
        while True:
            if isinstance(start := daemon.receive(), Start):
                # Taking the sandbox apart comes after the reply.
                with contextlib.ExitStack() as cleanup:
                    daemon.send(serve(start, cleanup))
                # An idle launcher holds no output.
                gc.collect()
    except ConnectionError:
        pass
    except (OSError, SandboxError) as error:
        sys.exit(str(error))


def _prepare(settings: Settings) -> MakeCell:
    if settings.bubblewrap:
        return functools.partial(namespaces.NamespaceCell, namespaces.prepare_launcher(settings))
    from cloche_sandbox.linux.landlock import LandlockCell

    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    return LandlockCell
