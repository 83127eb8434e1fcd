"""Tells a failing file what it looked for and was not given, and which setting gives it."""

import dataclasses
import os
import posixpath
import shlex
import time
from collections.abc import Iterator

from cloche.core.text import clean
from cloche.execution.executor import Executor, Progress, Work
from cloche.execution.rigs import Rigs
from cloche.execution.trace import Trace
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.v1.result_pb2 import FileRun
from cloche_sandbox.profile import Profile

_NAMES_SHOWN = 3


class HintingExecutor:
    def __init__(self, inner: Executor, rigs: Rigs) -> None:
        self._inner = inner
        self._rigs = rigs

    async def execute(self, work: Work, progress: Progress) -> None:
        started_s = time.time()

        def finished(run: FileRun, traced: Trace | None) -> None:
            if run.failures and traced:
                profile = self._rigs.profile(work.dispatch.profile_digest)
                found = hints(work.dispatch, profile, traced, started_s)
                run.failures[0].hint = clean(" ".join(found))
            progress.finished(run, traced)

        await self._inner.execute(work, dataclasses.replace(progress, finished=finished))


def hints(
    dispatch: FrozenDispatch, profile: Profile, traced: Trace, started_s: float
) -> Iterator[str]:
    ignored = [path for path in traced.absent if _left_out(dispatch.workspace, path, started_s)]
    for path in ignored[:_NAMES_SHOWN]:
        yield (
            f"It looked for {path}, which is in the checkout but is ignored or not in this commit."
            f" To add it, pass `--include {shlex.quote(path)}` from the checkout's root."
        )
    for path in traced.escaping[:_NAMES_SHOWN]:
        yield f"{path} is a link that leaves the world, so it was not followed. Copy its target in."
    given = {"node", *map(posixpath.basename, profile.programs)}
    withheld = [path for path in traced.programs if posixpath.basename(path) not in given]
    for path in withheld[:_NAMES_SHOWN]:
        yield (
            f"It looked for the program {posixpath.basename(path)}, which the profile"
            f' "{profile.name}" withholds. Use a profile that lists it under `programs`.'
        )
    if traced.wanted_network and profile.network != "host":
        yield (
            f'It tried to reach the network, which the profile "{profile.name}" withholds.'
            ' Use a profile with `network = "host"`.'
        )


def _left_out(workspace: str, path: str, started_s: float) -> bool:
    """The checkout had this path when the run began. It words a hint, and decides nothing."""
    try:
        changed_s = os.lstat(os.path.join(workspace, path)).st_ctime
    except OSError:
        return False
    return changed_s < started_s and ".git" not in path.split("/")
