"""Files that wait make room for others, unless someone has set a bound."""

import asyncio
import time

import psutil
import pytest

from cloche.execution import spares
from cloche.server.config import load_config
from cloche.server.cores import Cores, cores
from cloche.v1.result_pb2 import VERDICT_PASSED
from tests.held import Held
from tests.support import patched, wait_until, write


def test_a_file_that_waits_keeps_no_other_from_running(new_daemon, repo):
    held = Held()
    root = repo(files := {f"{name}.test.js": held.test for name in "abc"})
    one_core = ["taskset", "-c", str(psutil.Process().cpu_affinity()[0])]
    # Other tests keep this host busy.
    daemon = new_daemon(start=False).start([*one_core, *patched(spare_cores=-1e9)])
    for jobs, most in ((0, 2), (1, 1)):
        reply = daemon.dispatch(root, files=list(files), jobs=jobs, fresh=True)
        held.wait(most)
        # A file shows as running well before its process has started.
        updates = daemon.call("WatchOperation", operation_id=reply.operation_id)
        assert len(next(updates).running) == most
        with held.releasing():
            *_, last = updates
        assert (last.result.verdict, last.result.counts.passed) == (VERDICT_PASSED, 3)
    # A cancel ends a spare sandbox too, and the next run has its place.
    for _ in range(2):
        daemon.dispatch(root, files=list(files), fresh=True)
        held.wait(2)
        daemon.end_operations()
        wait_until(lambda: not held.processes())


def test_there_is_no_room_without_an_unused_core_and_memory(monkeypatch):
    def has_room(memory_bytes):
        return asyncio.run(spares.Spares(2).has_room(memory_bytes))

    monkeypatch.setattr(spares, "_busy_s", lambda: 0.0)
    assert has_room(1)
    assert not has_room(psutil.virtual_memory().total)
    monkeypatch.setattr(spares, "_busy_s", lambda: 100 * time.monotonic())
    assert not has_room(1)


@pytest.mark.parametrize(
    ("controller", "limit", "used", "cache", "unlimited"),
    [
        ("", "max", "current", "inactive_file", "max"),
        ("memory", "limit_in_bytes", "usage_in_bytes", "total_inactive_file", str(2**63)),
    ],
)
def test_spares_fit_together_under_a_cgroups_limit(
    monkeypatch, tmp_path, controller, limit, used, cache, unlimited
):
    for group, most in (("service", "1000"), ("service/leaf", unlimited)):
        files = {limit: most, used: "900", "stat": f"anon 500\n{cache} 400\n"}
        write(tmp_path / group, {f"memory.{name}": text for name, text in files.items()})
    monkeypatch.setattr(spares, "own_groups", lambda: {controller: f"{tmp_path}/service/leaf"})
    monkeypatch.setattr(spares, "_busy_s", lambda: 0.0)

    async def scenario():
        room = spares.Spares(8)
        assert await room.has_room(300)
        async with room.hold(300):
            assert (await room.has_room(300), await room.has_room(100)) == (False, True)

    asyncio.run(scenario())


def test_runs_that_watch_together_take_no_more_spares_than_cores(monkeypatch):
    monkeypatch.setattr(spares, "_busy_s", lambda: 0.0)

    async def scenario():
        room = spares.Spares(1)
        first, second = (asyncio.create_task(room.has_room(1)) for _ in range(2))
        assert await first
        async with room.hold(1):
            assert not await second

    asyncio.run(scenario())


def test_an_admins_slots_are_told_from_the_hosts_cores(tmp_path):
    (path := tmp_path / "config.toml").write_text("warm = false")
    assert isinstance(load_config(path).slots, Cores)
    path.write_text(f"slots = {cores()}")
    assert not isinstance(load_config(path).slots, Cores)


@pytest.mark.parametrize(
    ("files", "is_limited"),
    [
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_a_containers_quota_bounds_its_cores(tmp_path, files, is_limited):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cores(tmp_path) == (1 if is_limited else len(psutil.Process().cpu_affinity()))
