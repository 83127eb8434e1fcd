"""Which jobs run ahead of the next edit, and when."""

import asyncio
import contextvars
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

import psutil
import structlog

from cloche.core.groups import name_of
from cloche.core.limits import LIMITS
from cloche.core.verdict import is_observed_and_safe
from cloche.execution.edits import Edits
from cloche.execution.executor import Work
from cloche.execution.order import Batch
from cloche.execution.slots import Slots
from cloche.execution.spots import Launch, Spot, Waiting
from cloche.execution.standbys import Standby, WithCaches
from cloche.execution.visits import Claim, Visit
from cloche.execution.written import keeps_files
from cloche.runners import launching
from cloche.runners.known import RUNNERS
from cloche.store.store import Damaged, Missing, Store
from cloche.store.trees import Tree
from cloche.toolchains.images import Image
from cloche.v1 import dispatch_pb2 as pb
from cloche_sandbox.host import Host
from cloche_sandbox.job import Admit, Outcome

log = structlog.get_logger()
LaunchOf = Callable[[pb.Group, Sequence[pb.TestFile]], Launch]


class Parking:
    """The few spots of a daemon. They start sandboxes only while no slot is held."""

    def __init__(self, host: Host, store: Store, slots: Slots, most: int) -> None:
        self._host = host
        self._store = store
        self._slots = slots
        self._most = most
        self._room_bytes = min(LIMITS.parked_bytes, psutil.virtual_memory().total // 8)
        self._edits = Edits()
        # Newest first.
        self._spots: list[Spot] = []
        self._standbys: list[Standby] = []
        self._timer: asyncio.TimerHandle | None = None
        slots.on_use = self._give_way

    @property
    def _all(self) -> list[Spot]:
        """Those that save the most are first."""
        return [*self._spots, *self._standbys]

    def visit(self, work: Work, image: Image, launch_of: LaunchOf) -> Visit:
        """Finds the spots that can serve this work. Blocks, and changes no spot."""
        visit = Visit()
        for group, files in work.groups if self._most and _may_park(work, image) else ():
            runner = RUNNERS[group.runner]
            # V8 would count what stands in for an edited file too.
            is_measured = group.by_function or (group.coverage and not runner.loads_modules)
            if runner.runs_ahead and not (group.command or group.services or is_measured):
                place = work.dispatch.caller, work.dispatch.workspace, group.directory
                tree = launch_of(group, files[:1]).view.tree
                visit.edited[id(group)] = self._edits.note(place, tree)
                visit.claims.update(self._offers(group, files, launch_of))
        return visit

    def _offers(
        self, group: pb.Group, files: Sequence[pb.TestFile], launch_of: LaunchOf
    ) -> Iterator[tuple[str, tuple[Batch, Claim]]]:
        free = {file.path: file for file in files}
        is_indivisible = len(launching.batches(group, files[:2], 2)) == 1
        for spot in list(self._spots):
            batch = [free[path] for path in spot.launch.paths if path in free]
            if not batch or (is_indivisible and len(batch) < len(files)):
                continue
            launch = launch_of(group, batch)
            if spot.launch.is_like(launch) and (claim := self._claim(spot, launch.view.tree)):
                yield name_of(batch[0]), ((group, batch), claim)
                for file in batch:
                    del free[file.path]

    def _claim(self, spot: Spot, tree: Tree) -> Claim | None:
        """None if the spot cannot serve this world. Blocks."""
        waiting = spot.waiting
        # Nothing keeps a spot's own world from being collected.
        with suppress(Damaged, Missing):
            if spot.may_serve(tree):
                return Claim(spot, tree, self._store.changes(spot.launch.view.tree, tree), waiting)
        return None

    @contextmanager
    def during(self, work: Work, visit: Visit, launch_of: LaunchOf) -> Iterator[None]:
        """Lends a run the spots that it found, unless another run has taken them meanwhile."""
        for name, (_, claim) in list(visit.claims.items()):
            if claim.spot in self._spots:
                self._spots.remove(claim.spot)
            else:
                del visit.claims[name]
        try:
            yield
        finally:
            for _, claim in visit.claims.values():
                claim.spot.end()
        self._replace(work, visit, launch_of)

    async def relieve(self, visit: Visit, launch: Launch, admit: Admit) -> Outcome | None:
        """Runs a batch in a standby. None if it must run cold."""
        standby = next((each for each in self._standbys if each.can_take(launch)), None)
        if not (standby and visit.edited):
            return None
        self._standbys.remove(standby)
        try:
            claim = await asyncio.to_thread(self._claim, standby, launch.view.tree)
            return await claim.resume(launch.job, admit) if claim else None
        finally:
            standby.end()

    def stand_by(self, plain: Launch, with_caches: WithCaches) -> None:
        """Keeps runners started for batches like this one, and for no others."""
        for standby in self._standbys[:]:
            standby.until_s = time.monotonic() + LIMITS.warm_idle_s
            if not standby.is_for(plain):
                self._drop(standby)
        if lacking := min(LIMITS.standbys, self._slots.count, self._most) - len(self._standbys):
            self._standbys += (Standby(plain, with_caches) for _ in range(lacking))
            log.info("standby_parking", runs=lacking)
        self._tend_after(LIMITS.parking_delay_s)

    def renew_standbys(self) -> None:
        """They start again, since one with an older cache matches no batch."""
        for standby in self._standbys:
            standby.end()

    def _replace(self, work: Work, visit: Visit, launch_of: LaunchOf) -> None:
        """The batches that used an edited file get spots, in place of their earlier ones."""
        wanted = list(islice(self._wanted(work, visit, launch_of), self._most))
        for spot in reversed(wanted):
            for other in [each for each in self._spots if _overlap(each.launch, spot.launch)]:
                self._drop(other)
            self._spots.insert(0, spot)
        for spot in self._spots[self._most :]:
            self._drop(spot)
        if wanted:
            log.info("parking", runs=len(wanted))
        self._tend_after(LIMITS.parking_delay_s)

    def _wanted(self, work: Work, visit: Visit, launch_of: LaunchOf) -> Iterator[Spot]:
        for group, files in work.groups if visit.used else ():
            used = [file for file in files if name_of(file) in visit.used]
            # A file that is second in its sandbox has not run ahead at all.
            count = self._most if len(used) <= self._most else self._slots.count
            for batch in launching.batches(group, used, count):
                edited, head = visit.used[name_of(batch[0])]
                yield Spot(launch_of(group, batch), sorted(edited), head)

    def close(self) -> None:
        self._most = 0
        for spot in self._all:
            self._drop(spot)

    def _drop(self, spot: Spot) -> None:
        if isinstance(spot, Standby):
            self._standbys.remove(spot)
        else:
            self._spots.remove(spot)
        spot.end()

    def _give_way(self) -> None:
        for spot in self._all:
            spot.stop_coming()

    def _tend_after(self, delay_s: float) -> None:
        if self._timer:
            self._timer.cancel()
        if self._all:
            # It belongs to no operation, whose names the log would otherwise carry.
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(delay_s, self._tend, context=contextvars.Context())

    def _tend(self) -> None:
        for spot in self._all:
            if time.monotonic() > spot.until_s:
                self._drop(spot)
            elif not spot.waiting or spot.waiting.age_s > LIMITS.parked_renewal_s:
                busy = sum(bool(each.coming) for each in self._all)
                if self._slots.is_idle and not spot.coming and busy < self._slots.count:
                    spot.coming = asyncio.create_task(spot.park(self._host))
                    spot.coming.add_done_callback(functools.partial(self._arrived, spot))
        self._tend_after(LIMITS.parking_check_s)

    def _arrived(self, spot: Spot, coming: "asyncio.Task[Waiting]") -> None:
        if coming is not spot.coming or spot not in self._all:
            return
        spot.coming = None
        if error := coming.exception():
            spot.tell("not_parked", why=str(error))
            self._drop(spot)
        else:
            spot.end()
            spot.waiting = coming.result()
            spot.tell("parked", memory_bytes=spot.waiting.memory_bytes)
            while sum(s.waiting.memory_bytes for s in self._all if s.waiting) > self._room_bytes:
                self._drop(self._all[-1])
        self._tend()


def _may_park(work: Work, image: Image) -> bool:
    dispatch = work.dispatch
    # The values of variables may be secrets, which no process keeps past their run.
    is_plain = not (dispatch.fresh or work.env or work.attempt or keeps_files(dispatch.options))
    is_safe = is_observed_and_safe(dispatch)
    # A shorter limit could expire in the pause.
    is_patient = dispatch.file_timeout_ms > LIMITS.parked_age_s * 1000
    return is_plain and is_safe and is_patient and image.profile.world != "read-only"


def _overlap(one: Launch, other: Launch) -> bool:
    is_same_way = (one.caller, one.boot) == (other.caller, other.boot)
    return is_same_way and not set(one.paths).isdisjoint(other.paths)
