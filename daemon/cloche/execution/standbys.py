"""A runner that has started and parked, and takes its files only with its job."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from cloche.execution.spots import Launch, Spot, Waiting
from cloche.runners.ahead import standing_by, without_files
from cloche_sandbox.host import Host
from cloche_sandbox.job import Job

# This gives a launch's job the caches that hold for it now.
WithCaches = Callable[[Launch], Awaitable[Job]]


class Standby(Spot):
    """Serves an edit to any file that the runner does not need in order to start."""

    log_prefix = "standby_"

    def __init__(self, plain: Launch, with_caches: WithCaches) -> None:
        """The launch's one file is only for a transformer to warm up on."""
        super().__init__(plain, (), None)
        self._plain = plain
        self._with_caches = with_caches

    def is_for(self, plain: Launch) -> bool:
        return _for_any_files(self._plain).is_like(_for_any_files(plain))

    def can_take(self, launch: Launch) -> bool:
        return bool(self.waiting) and _for_any_files(self.launch).is_like(_for_any_files(launch))

    async def park(self, host: Host) -> Waiting:
        job = await self._with_caches(self._plain)
        if job != self.launch.job:
            self.stop_waiting()
            self.launch = replace(self._plain, job=job)
        return await super().park(host)

    def _message(self) -> bytes:
        return standing_by(self.launch.job.message, self._drafts(self.launch.paths))


def _for_any_files(launch: Launch) -> Launch:
    job = replace(launch.job, message=without_files(launch.job.message), timeout_s=0)
    return replace(launch, job=job, paths=())
