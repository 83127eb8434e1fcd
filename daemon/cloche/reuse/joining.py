"""Runs a file once for all the equal runs that want it at the same time.

Each call of the inner executor is a flight, which waits for no other, so nothing can deadlock. A
run takes seats on the flights that have its files, and starts one of its own for the rest. It gets
a copy of each outcome, and so never relies on another operation's T2.
"""

import asyncio
import functools
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from cloche.core.errors import Fault
from cloche.core.groups import Trees, name_of, trees_of
from cloche.core.turns import in_turns
from cloche.core.verdict import CLEAN
from cloche.execution.executor import Executor, Progress, Work
from cloche.execution.hints import hint_for_another
from cloche.execution.trace import Trace
from cloche.ledger.scanner import Stored
from cloche.reuse.executor import why_never
from cloche.reuse.flights import JoinedOutcome, Made
from cloche.reuse.keys import file_keys, joining_key
from cloche.reuse.records import Records
from cloche.runners.launching import shares_a_realm
from cloche.v1.dispatch_pb2 import FrozenDispatch, TestFile
from cloche.v1.result_pb2 import VERDICT_ERROR, FileRun


class JoiningExecutor:
    """Hands to `inner` only the files that no equal run has in flight."""

    def __init__(
        self, inner: Executor, records: Records, unsettled: Callable[[], Iterable[Stored]]
    ) -> None:
        self._inner = inner
        self._unsettled = unsettled
        self._records = records
        self._flights: dict[str, list[_Flight]] = {}
        # Equal runs board one at a time, so that no two start a flight for one file.
        self._gates = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def execute(self, work: Work, progress: Progress) -> None:
        if not _may_join(work.dispatch):
            return await self._inner.execute(work, progress)
        key, run = joining_key(work.dispatch), _Run(_Files(work), progress, self._records)
        try:
            while True:
                async with self._gates.setdefault(key, asyncio.Lock()):
                    own = await run.board([*self._flights.get(key, ())])
                    flight = self._start(key, own, run) if own.groups else None
                if flight:
                    await run.lead(flight)
                if not await run.has_returned_files():
                    return None
        finally:
            await run.leave()

    def _start(self, key: str, work: Work, owner: "_Run") -> "_Flight":
        own = replace(work, peers=set(self._peers(key, work)), hurried=set())
        flight = _Flight(self._inner, own, owner)
        self._flights.setdefault(key, []).append(flight)

        def forget(_task: object) -> None:
            self._flights[key].remove(flight)
            if not self._flights[key]:
                del self._flights[key]

        flight.task.add_done_callback(forget)
        return flight

    def _peers(self, key: str, work: Work) -> Iterator[str]:
        """Their flights may have passed files before this run came, which cannot be reused yet."""
        for other in (each.prepared for each in self._unsettled()):
            dispatch = other.dispatch
            if (
                other.operation_id != work.operation_id
                and dispatch.world.manifest == work.dispatch.world.manifest
                and _may_join(dispatch)
                and joining_key(dispatch) == key
            ):
                yield other.operation_id


class _Files:
    """Some work's files by name. A run that is alone never has these worked out."""

    def __init__(self, work: Work) -> None:
        self.work = work

    @functools.cached_property
    def trees(self) -> dict[str, Trees]:
        worlds = ((trees_of(self.work.dispatch, group), files) for group, files in self.work.groups)
        return {name_of(file): trees for trees, files in worlds for file in files}

    @functools.cached_property
    def keys(self) -> dict[str, tuple[str, ...]]:
        """Worktrees differ in their `.git`, which counts only for a file that looks there."""
        keys = file_keys(self.work.dispatch, self.work.groups)
        return {name: (key, *self.trees[name][:2]) for name, key in keys.items()}

    async def prepare(self) -> None:
        """Works out the keys in a turn of the loop that has no other long work of this run."""
        await asyncio.sleep(0)
        _ = self.keys
        await asyncio.sleep(0)


@dataclass(eq=False)
class _Seat:
    """A run's wait for one file, or for all the files of a realm, which stand or fall together."""

    run: "_Run"
    flight: "_Flight"
    names: Sequence[str]
    # The run has every file of the flight, and no more time than it.
    is_alike: bool
    outcomes: list[FileRun] = field(default_factory=list)


class _Flight:
    """One call of the inner executor. It outlasts its owner for as long as it is of use."""

    def __init__(self, inner: Executor, work: Work, owner: "_Run") -> None:
        self.files = _Files(work)
        self.owner: _Run | None = owner
        self.seats: dict[str, list[_Seat]] = {}
        self.running = set[str]()
        self.ended = set[str]()
        self.blocked_by: Fault | None = None
        progress = Progress(self._started, self._finished, self._blocked)
        self.task = asyncio.create_task(inner.execute(self.files.work, progress))
        self.task.add_done_callback(self._landed)

    @property
    def open_files(self) -> int:
        return len(self.files.trees) - len(self.ended)

    @property
    def is_over(self) -> bool:
        return bool(self.task.done() or self.task.cancelling())

    def end_if_useless(self) -> None:
        """With no owner, it goes on only for a file that is awaited and running, or for all."""
        if self.owner or self.task.cancelling():
            return
        is_all_awaited = self.seats and len(self.seats) == self.open_files
        if not is_all_awaited and self.seats.keys().isdisjoint(self.running):
            self.task.cancel()

    def _started(self, name: str) -> None:
        if name not in self.ended:
            self.running.add(name)
        for run in (self.owner, *(seat.run for seat in self.seats.get(name, ()))):
            if run:
                run.progress.started(name)

    def _finished(self, outcome: FileRun, traced: Trace | None) -> None:
        name = outcome.summary.path
        self.running.discard(name)
        self.ended.add(name)
        if self.owner:
            self.owner.finished(outcome, traced)
        if seats := self.seats.pop(name, None):
            copy = FileRun()
            copy.CopyFrom(outcome)
            _mark_joined(copy)
            for seat in seats:
                seat.run.offer(seat, copy, traced)
        self.end_if_useless()

    def _blocked(self, fault: Fault | None) -> None:
        if fault is not self.blocked_by:
            self.blocked_by = fault
            for run in self._passengers():
                run.progress.blocked(fault)
        if self.owner:
            self.owner.progress.blocked(fault)

    def _landed(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            # Only its owner hears of an error. The others run their files themselves.
            task.exception()
        for run in self._passengers():
            run.take_all_back(self)
        self.seats.clear()
        if self.owner:
            self.owner.changed.set()

    def _passengers(self) -> set["_Run"]:
        return {seat.run for seats in self.seats.values() for seat in seats}


class _Run:
    """One operation. Each of its files has a seat, is in its own flight, or has been returned."""

    def __init__(self, files: _Files, progress: Progress, records: Records) -> None:
        self._files = files
        self._records = records
        self._bails = files.work.dispatch.options.bail
        self._has_bailed = False
        # It has led or sat on each of these, and still has these seats there.
        self._flights: dict[_Flight, set[_Seat]] = {}
        self._has_boarded = False
        self._returned = set[str]()
        # After one outcome that would not do, a file waits only for its twin. After two, for none.
        self._refusals = Counter[str]()
        self.progress = progress
        self.changed = asyncio.Event()

    async def board(self, flights: Sequence[_Flight]) -> Work:
        """Takes every seat that it can, for all its files or for those that were returned.

        The rest is its own to run.
        """
        work = self._files.work.only(self._returned) if self._has_boarded else self._files.work
        self._has_boarded, self._returned = True, set()
        if not flights:
            return work
        await self._files.prepare()
        units, seated = [each async for each in in_turns(_joinable(work))], set[str]()
        for flight in flights:
            if units and not flight.is_over:
                await flight.files.prepare()
                seated.update(await self._take_seats(flight, units))
                units = [names for names in units if names[0] not in seated]
        return work.only(() if self._has_bailed else self._files.keys.keys() - seated)

    async def lead(self, flight: _Flight) -> None:
        self._flights[flight] = set()
        while not flight.task.done():
            await self._change()
            if self._has_bailed and not flight.task.done():
                return
        flight.task.result()

    async def has_returned_files(self) -> bool:
        """True as soon as a flight has failed to give it a file, and false at its end."""
        while any(self._flights.values()) and not (self._returned or self._has_bailed):
            await self._change()
        return bool(self._returned) and not self._has_bailed

    async def leave(self) -> None:
        """Returns once the processes that were only its own have ended."""
        for flight, seats in self._flights.items():
            for seat in list(seats):
                self._rise(seat)
            if flight.owner is self:
                flight.owner = None
            flight.end_if_useless()
        tasks = (flight.task for flight in self._flights)
        if ending := [task for task in tasks if task.cancelling() and not task.done()]:
            await asyncio.wait(ending)

    def finished(self, outcome: FileRun, traced: Trace | None) -> None:
        if isinstance(self._files.work.ran.get(outcome.summary.path), JoinedOutcome):
            _mark_joined(outcome)
        self._has_bailed |= self._bails and outcome.summary.verdict not in CLEAN
        self.progress.finished(outcome, traced)

    def offer(self, seat: _Seat, outcome: FileRun, traced: Trace | None) -> None:
        if not self._holds(seat, outcome, traced):
            self._refusals.update(seat.names)
            self._rise(seat)
            self._take_back(seat.flight, seat.names)
            return
        if outcome.failures and traced:
            outcome = self._with_own_hint(outcome, traced, seat.flight)
        seat.outcomes.append(outcome)
        is_last = self._bails and outcome.summary.verdict not in CLEAN
        if is_last or len(seat.outcomes) == len(seat.names):
            self._rise(seat)
            for each in seat.outcomes:
                self.finished(each, None)

    def take_all_back(self, flight: _Flight) -> None:
        seats, self._flights[flight] = self._flights[flight], set()
        self._take_back(flight, (name for seat in seats for name in seat.names))

    def _take_back(self, flight: _Flight, names: Iterable[str]) -> None:
        self._returned.update(names)
        self.changed.set()
        if flight.blocked_by:
            self.progress.blocked(None)

    def _with_own_hint(self, outcome: FileRun, traced: Trace, flight: _Flight) -> FileRun:
        own = FileRun()
        own.CopyFrom(outcome)
        checkouts = flight.files.work.dispatch, self._files.work.dispatch
        own.failures[0].hint = hint_for_another(own.failures[0].hint, traced, *checkouts)
        return own

    async def _change(self) -> None:
        await self.changed.wait()
        self.changed.clear()

    async def _take_seats(self, flight: _Flight, units: list[list[str]]) -> list[str]:
        mine, theirs, seated = self._files, flight.files, []
        # A command that runs whole has until its run's deadline.
        has_time = theirs.work.dispatch.deadline_ms >= mine.work.dispatch.deadline_ms
        is_alike = has_time and theirs.keys.items() <= mine.keys.items()
        async for names in in_turns(units):
            if flight.is_over or self._has_bailed:
                break
            seat = _Seat(self, flight, names, is_alike)
            if all(self._may_await(seat, name) for name in names):
                self._sit(seat)
                seated += names
        if len(mine.keys) < flight.open_files:
            theirs.work.hurried.update(seated)
        return seated

    def _may_await(self, seat: _Seat, name: str) -> bool:
        flight, mine, theirs = seat.flight, self._files, seat.flight.files
        if name in flight.ended or theirs.keys.get(name) != mine.keys[name]:
            return False
        # A file that has yet to start may be long in coming there, or never come.
        is_slower = theirs.work.jobs and not 0 < mine.work.jobs <= theirs.work.jobs
        if (is_slower or not flight.owner) and not (name in flight.running or name in flight.seats):
            return False
        is_twin = seat.is_alike and theirs.trees[name] == mine.trees[name]
        return self._refusals[name] < (2 if is_twin else 1)

    def _holds(self, seat: _Seat, outcome: FileRun, traced: Trace | None) -> bool:
        """Whether this run would have had the same outcome from a sandbox of its own."""
        summary = outcome.summary
        theirs, mine = seat.flight.files.trees[summary.path], self._files.trees[summary.path]
        made = Made(outcome, theirs, traced.inputs if traced else None)
        if summary.verdict == VERDICT_ERROR:
            return False
        if theirs != mine and not made.holds_in(mine, self._records):
            return False
        if seat.is_alike:
            return True
        if summary.verdict in CLEAN:
            # A batch that bailed has no proof of its own end, and its passes have no trace.
            return bool(traced or not self._bails or outcome.passed_unix_ms)
        # A limit, or a fault outside the tests, may be another file's doing.
        return not summary.limit and all(failure.test for failure in outcome.failures)

    def _sit(self, seat: _Seat) -> None:
        flight = seat.flight
        self._flights.setdefault(flight, set()).add(seat)
        for name in seat.names:
            flight.seats.setdefault(name, []).append(seat)
            if name in flight.running:
                self.progress.started(name)
        if flight.blocked_by:
            self.progress.blocked(flight.blocked_by)

    def _rise(self, seat: _Seat) -> None:
        self._flights[seat.flight].remove(seat)
        seats = seat.flight.seats
        for name in seats.keys() & seat.names:
            seats[name].remove(seat)
            if not seats[name]:
                del seats[name]
        self.changed.set()


def _may_join(dispatch: FrozenDispatch) -> bool:
    """What reuses no pass, whatever its file, neither joins nor is joined."""
    return not why_never(dispatch, TestFile())


def _joinable(work: Work) -> Iterator[list[str]]:
    """The names of the files that could each have a seat."""
    for group, files in work.groups:
        for unit in [files] if shares_a_realm(group) else ([file] for file in files):
            if not any(file.never_reuse or name_of(file) in work.ran for file in unit):
                yield list(map(name_of, unit))


def _mark_joined(outcome: FileRun) -> None:
    """A pass that was reused is so for every run that gets it."""
    if not outcome.summary.reused_from:
        outcome.summary.joined = True
        outcome.summary.ClearField("why")
        outcome.ClearField("usage")
