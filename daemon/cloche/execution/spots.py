"""One job that runs ahead of an edit, and whether it can serve a newer world."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import structlog

from cloche.core.limits import LIMITS
from cloche.execution.inputs import WHOLE_WORLD, changed_input, changes
from cloche.execution.trace import Trace, trace
from cloche.runners.ahead import pragmas_of, running_ahead
from cloche.store.trees import Mode, Tree
from cloche.store.views import View
from cloche.toolchains.images import Image
from cloche_sandbox.host import Host, Sandbox
from cloche_sandbox.job import Boot, Job, SandboxError

log = structlog.get_logger()
_FILES = (Mode.FILE, Mode.EXECUTABLE)


@dataclass(frozen=True)
class Launch:
    """All that a batch's sandbox is started with."""

    caller: str
    image: Image
    boot: Boot
    job: Job
    view: View
    paths: tuple[str, ...]

    def is_like(self, other: "Launch") -> bool:
        """Whether they differ only by changes to the same layers."""
        job = replace(other.job, changes=self.job.changes)
        return self == replace(other, job=job, view=self.view)


@dataclass(frozen=True)
class Waiting:
    """A sandbox that has parked."""

    sandbox: Sandbox
    seen: Trace
    memory_bytes: int
    # This is the wall clock, which goes on while the machine sleeps.
    started_s: float

    @property
    def age_s(self) -> float:
        return abs(time.time() - self.started_s)

    @property
    def is_old(self) -> bool:
        return self.age_s > LIMITS.parked_age_s


class Spot:
    """Keeps a sandbox parked for one batch, before its first use of an edited file."""

    log_prefix = ""

    def __init__(self, launch: Launch, edited: Sequence[str], head: object) -> None:
        self.launch = launch
        self.edited = edited
        self.until_s = time.monotonic() + LIMITS.warm_idle_s
        self.waiting: Waiting | None = None
        self.coming: asyncio.Task[Waiting] | None = None
        self._head = head
        # With these, the runner sets up for an edited test file without reading it.
        self._pragmas: str | None = None

    async def park(self, host: Host) -> Waiting:
        launch, started_s = self.launch, time.time()
        message = await asyncio.to_thread(self._message)
        job = replace(launch.job, message=message, timeout_s=LIMITS.parking_s)
        sandbox = await host.start(launch.image.profile, launch.boot)
        try:
            parked = await sandbox.park(job, self.edited)
            seen = await asyncio.to_thread(trace, parked.observations, launch.view.tree, [])
            if seen.inputs.startswith(WHOLE_WORLD):
                raise SandboxError("It depends on the whole world.")
        except BaseException:
            sandbox.discard()
            raise
        return Waiting(sandbox, seen, parked.memory_bytes, started_s)

    def _message(self) -> bytes:
        self._pragmas = self._pragmas_in(self.launch.view.tree)
        drafts = self._drafts(self.edited)
        return running_ahead(self.launch.job.message, self._pragmas, self._head, drafts)

    def _drafts(self, paths: Sequence[str]) -> dict[str, bytes]:
        tree = self.launch.view.tree
        entries = ((path, tree.entry(path)) for path in paths[: LIMITS.edited_files])
        return {
            path: tree.read(path)
            for path, entry in entries
            if entry and entry.mode in _FILES and entry.size_bytes <= LIMITS.parked_head_bytes
        }

    def _pragmas_in(self, tree: Tree) -> str | None:
        path, *others = self.launch.paths
        return None if others or path not in self.edited else pragmas_of(tree.read(path))

    def may_serve(self, tree: Tree) -> bool:
        """Before it has parked, only the edit that it expects is worth the wait. Blocks."""
        if waiting := self.waiting:
            return self.holds(waiting, tree)
        differences = self.launch.view.tree.diff(tree)
        return bool(self.coming) and all(path in self.edited for path, _, _ in differences)

    def holds(self, waiting: Waiting, tree: Tree) -> bool:
        """Whether it would have done just the same in this world. Blocks."""
        before = self.launch.view.tree
        changed = changes(before, tree)
        if changed is None or waiting.is_old:
            return False
        # Loaders look at a file before they read it. A project that looks is parked first.
        unread = {path for path in self.edited if _is_same_kind(before, tree, path)}
        unread.difference_update(waiting.seen.read)
        rest = {token: path for token, path in changed.items() if path not in unread}
        is_changed = changed_input(waiting.seen.inputs, rest) is not None
        return not is_changed and self._pragmas == self._pragmas_in(tree)

    def tell(self, event: str, **fields: object) -> None:
        log.info(self.log_prefix + event, **fields)

    def end(self) -> None:
        self.stop_coming()
        self.stop_waiting()

    def stop_waiting(self) -> None:
        if self.waiting:
            self.waiting.sandbox.discard()
            self.waiting = None

    def stop_coming(self) -> None:
        coming, self.coming = self.coming, None
        if coming and not coming.cancel() and not (coming.cancelled() or coming.exception()):
            coming.result().sandbox.discard()


def _is_same_kind(before: Tree, after: Tree, path: str) -> bool:
    old, new = before.entry(path), after.entry(path)
    return old is not None and new is not None and old.mode == new.mode and new.mode in _FILES
