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
from tests.support import patched


def test_a_file_that_waits_keeps_no_other_from_running(new_daemon, repo):
    held = Held()
    root = repo(files := {f"{name}.test.js": held.test for name in "abc"})
    one_core = ["taskset", "-c", str(psutil.Process().cpu_affinity()[0])]
    # Other tests keep this host busy.
    daemon = new_daemon(start=False).start([*one_core, *patched(spare_cores=-1e9)])
    for jobs, most in ((0, 2), (1, 1)):
        reply = daemon.dispatch(root, files=list(files), jobs=jobs, fresh=True)
        held.wait(most)
        time.sleep(0.5)
        assert len(held.processes()) == most
        with held.releasing():
            *_, last = daemon.call("WatchOperation", operation_id=reply.operation_id)
        assert (last.result.verdict, last.result.counts.passed) == (VERDICT_PASSED, 3)


def test_there_is_no_room_without_an_unused_core_and_memory(monkeypatch):
    def has_room(memory_bytes):
        return asyncio.run(spares.Spares(2).has_room(memory_bytes))

    monkeypatch.setattr(spares, "_busy_s", lambda: 0.0)
    assert has_room(1)
    assert not has_room(psutil.virtual_memory().total)
    monkeypatch.setattr(spares, "_busy_s", lambda: 100 * time.monotonic())
    assert not has_room(1)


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
