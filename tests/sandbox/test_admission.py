"""A large outcome stays out of its caller's memory until the caller admits it."""

import asyncio
import tracemalloc

import pytest

from cloche_sandbox.job import ROOT, Job
from cloche_sandbox.limits import SMALL_OUTCOME_BYTES
from tests.sandbox.conftest import PERL
from tests.sandbox.macos.test_supervision import SEATBELT, stand_in  # noqa: F401

SIZE_BYTES = 8_000_000
JOB = Job((), (), b"", 60)


@pytest.fixture(params=["launcher", "thread"])
def start(request, new_bench, stand_in):  # noqa: F811
    bench = new_bench()
    program, profile = (ROOT + PERL, "default") if request.param == "launcher" else (PERL, SEATBELT)

    def printing(size_bytes):
        argv = (program, "-e", f"print 'x' x {size_bytes}")
        return bench.wait, bench.start(argv, profile, env=(("LC_ALL", "C"),))

    tracemalloc.start()
    yield printing
    tracemalloc.stop()


def test_only_a_large_outcome_waits(start):
    asked = []

    async def admit(size_bytes):
        await asyncio.sleep(0.3)
        asked.append((size_bytes, tracemalloc.get_traced_memory()[0]))

    for size_bytes in (SMALL_OUTCOME_BYTES // 2, SIZE_BYTES):
        wait, sandbox = start(size_bytes)
        assert len(wait(sandbox.run(JOB, admit)).output) == size_bytes
    ((announced_bytes, held_bytes),) = asked
    assert held_bytes < SIZE_BYTES / 2 < announced_bytes < 2 * SIZE_BYTES


def test_an_outcome_that_is_cancelled_while_it_waits_is_never_loaded(start):
    async def cancel(_size_bytes):
        running.cancel()
        await asyncio.Event().wait()

    async def run():
        nonlocal running
        running = asyncio.current_task()
        await sandbox.run(JOB, cancel)

    running = None
    wait, sandbox = start(SIZE_BYTES)
    with pytest.raises(asyncio.CancelledError):
        wait(run())
    assert tracemalloc.get_traced_memory()[1] < SIZE_BYTES / 2
    wait, sandbox = start(3)
    assert wait(sandbox.run(JOB)).output == b"xxx"
