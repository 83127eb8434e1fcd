"""A host has only one cgroup version, so v2's files are also tried on an ordinary directory."""

import os

import pytest

from cloche_sandbox.job import Limit
from cloche_sandbox.linux import cgroups
from tests.support import write


@pytest.fixture
def v2(tmp_path):
    files = {
        "proc/cgroup": "0::/unit\n",
        "proc/mountinfo": f"30 1 0:26 / {tmp_path}/fs rw shared:4 - cgroup2 cgroup2 rw\n",
        "fs/unit/cgroup.controllers": "cpu memory pids\n",
        "fs/unit/cgroup.subtree_control": "",
        "fs/unit/cgroup.procs": f"{os.getpid()}\n",
        "fs/unit/cloche-daemon/cgroup.procs": "",
    }
    write(tmp_path, files)
    return tmp_path / "fs/unit"


def test_alone_in_its_group_the_daemon_steps_aside_and_hands_out_controllers(v2, tmp_path):
    assert cgroups.find_delegation(f"{tmp_path}/proc") == cgroups.Delegation(2, *[str(v2)] * 3)
    assert (v2 / "cloche-daemon/cgroup.procs").read_text() == "0"
    assert (v2 / "cgroup.subtree_control").read_text() == "+memory +pids"


def test_a_shared_group_is_left_alone(v2, tmp_path):
    (v2 / "cgroup.procs").write_text(f"1\n{os.getpid()}\n")
    assert cgroups.find_delegation(f"{tmp_path}/proc") is None
    assert not (v2 / "cgroup.subtree_control").read_text()


def test_the_figures_of_v2_are_read(v2):
    files = {
        "memory.events": "low 0\nhigh 0\nmax 9\noom 0\noom_kill 0\n",
        "pids.events": "max 2\n",
        "cpu.stat": "usage_usec 1500000\nuser_usec 1\n",
        "memory.peak": "4096\n",
    }
    write(v2 / "run", files)
    group = cgroups.Group(cgroups.Delegation(2, *[str(v2)] * 3), "run")
    assert group.limit_hit() == Limit.PROCESSES
    assert (group.cpu_s(), group.peak_memory_bytes()) == (1.5, 4096)


def test_only_the_groups_of_dead_daemons_are_removed(tmp_path):
    beyond_any_pid = 1 << 23
    kept = {cgroups.group_name(), "other"}
    for name in (*kept, f"cloche-{beyond_any_pid}-ab"):
        (tmp_path / name).mkdir()
    cgroups.remove_leftovers(cgroups.Delegation(2, *[str(tmp_path)] * 3))
    assert set(os.listdir(tmp_path)) == kept
