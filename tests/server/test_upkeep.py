import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import psutil
import pytest

import cloche
import cloche_sandbox
from cloche.core.records import sha256
from cloche.v1.result_pb2 import VERDICT_PASSED
from tests.client.daemons import started_by_clients
from tests.support import (
    CLOCHE,
    NODES,
    PASSING,
    Daemon,
    free_port,
    patched,
    reason,
    sleeping,
    wait_until,
    write,
)

READS_LATE = """
require('node:test')('reads', async () => {
  await new Promise((done) => setTimeout(done, 200));
  require('node:assert').equal(require('package'), require('./data.json'));
});
"""


def test_gc_during_eight_concurrent_runs_breaks_none(new_daemon, repo):
    daemon = new_daemon("slots = 4")
    client = cloche.connect(home=daemon.home.root, start=False)

    def work(project):
        for number in range(3):
            value = json.dumps(f"{project} {number}")
            write(project, {"data.json": value, "node_modules/package/index.json": value})
            result = client.test(project, node=NODES[24])
            assert (result.verdict, result.counts.files_reused) == (VERDICT_PASSED, 0), result

    projects = [repo({"a.test.js": READS_LATE, "b": "", "c": "", "d": ""}) for _ in range(8)]
    freed_bytes = 0
    with ThreadPoolExecutor(8) as threads:
        runs = [threads.submit(work, project) for project in projects]
        while not all(run.done() for run in runs):
            freed_bytes += client.collect_garbage(store_budget_bytes=0).store_freed_bytes
    for run in runs:
        run.result()
    assert freed_bytes
    assert len(client.list_operations().operations) == 24
    assert daemon.cli("verify").returncode == 0


def test_what_was_evicted_is_stored_again_with_no_refusal(new_daemon, repo):
    daemon = new_daemon("warm = false", start=False).start(patched(accepted_grace_s=0))
    project = repo({"a.test.js": PASSING})
    client = cloche.connect(home=daemon.home.root, start=False)
    for rev in ("", "HEAD"):
        assert client.test(project, node=NODES[24], rev=rev, fresh=True).counts.passed == 1
        events = daemon.events()
        assert re.search(r"now takes 0\.\d MiB", daemon.cli("gc", "--all").stdout)
        assert daemon.events() == events
        assert not list(daemon.home.store.glob("*/*"))
    with pytest.raises(cloche.Refusal, match="AcceptWorld"):
        client.test(project, node=NODES[24], use_accepted_world=True)
    assert daemon.cli("test", "--rev", "HEAD", "--fresh", cwd=project).returncode == 0


def test_the_store_keeps_to_its_budget_by_itself(new_daemon, repo):
    daemon = new_daemon("store_mib = 4", start=False)
    daemon.start(patched(accepted_grace_s=0, upkeep_check_s=0.05, upkeep_pause_s=0))
    project = repo({})
    digests = []
    for _ in range(8):
        write(project, {"data": (data := os.urandom(1 << 20))})
        digests.append(sha256(data))
        daemon.call("AcceptWorld", workspace=str(project))
    blobs = daemon.home.store / "blobs"
    wait_until(lambda: sum((blobs / digest).exists() for digest in digests) < 4)
    latest = (project / "data").read_bytes()
    assert (blobs / sha256(latest)).read_bytes() == latest


def test_gc_makes_room_on_a_full_disk(new_daemon, repo):
    daemon = new_daemon(start=False)
    small = daemon.home.store
    small.mkdir()
    bubblewrap = daemon.env.get("CLOCHE_BWRAP", "bwrap")
    private = [bubblewrap, "--dev-bind", "/", "/", "--size", str(8 << 20), "--tmpfs", str(small)]
    daemon.start([*private, "--die-with-parent", *patched(accepted_grace_s=0)])
    project = repo({})
    for _ in range(3):
        write(project, {"data": os.urandom(1 << 20)})
        daemon.call("AcceptWorld", workspace=str(project))
    filler = Path(f"/proc/{daemon.call('DescribeDaemon').pid}/root{small}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(8 << 20))
    assert daemon.call("CollectGarbage", store_budget_bytes=0).store_freed_bytes > 3 << 20
    write(project, {"data": os.urandom(1 << 20)})
    assert daemon.call("AcceptWorld", workspace=str(project)).epoch == 4


def test_gc_makes_room_on_a_full_disk_with_no_daemon(repo, tmp_path):
    project = repo({"a.test.js": PASSING})
    (tmp_path / "small").mkdir()
    script = f"""
        trap '{CLOCHE} stop' EXIT
        {CLOCHE} test && {CLOCHE} stop || exit 9
        ! cat /dev/zero > "$CLOCHE_HOME/../filler" && {CLOCHE} gc && {CLOCHE} verify
    """
    env = os.environ | {"CLOCHE_HOME": f"{tmp_path}/small/home"}
    env["PATH"] = f"{Path(NODES[24]).parent}:{env['PATH']}"
    mount = f'mount -t tmpfs -o size=300m none {tmp_path}/small && exec sh -c "$0"'
    private = ["unshare", "-m" if os.geteuid() == 0 else "-cm", "--keep-caps", "sh", "-c", mount]
    done = subprocess.run([*private, script], cwd=project, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done
    assert float(re.search(r"Freed (\S+) MiB", done.stdout)[1]) > 60


def test_a_deleted_store_or_cache_heals_under_a_running_daemon(new_daemon, repo):
    daemon = new_daemon()
    project = repo({"a.test.js": READS_LATE, "data.json": "1"})
    write(project, {"node_modules/package/index.json": "1"})
    assert daemon.run(project).verdict == VERDICT_PASSED
    for pattern in ("store", "store/directories/dependencies-*", "cache.sqlite*", "store/*/*"):
        paths = list(daemon.home.root.glob(pattern))
        assert paths
        # A warm sandbox that boots meanwhile may make a part again, which fails the removal.
        subprocess.run(["rm", "-rf", *paths], check=False)
        done = daemon.cli("test", "--fresh", cwd=project)
        assert done.returncode == 0, (pattern, done)
    assert daemon.home.cache.exists()


def test_archives_expire_only_when_told_to(new_daemon, repo):
    daemon = new_daemon()
    uri = daemon.run(repo({"a.test.js": PASSING})).archives[0].uri
    for words in (["--all"], ["--expire-archives", "1h"]):
        assert daemon.cli("gc", *words).returncode == 0
        assert daemon.call("ArchiveRead", uri=uri, inspect={}).files
    assert daemon.cli("gc", "--expire-archives", "30").returncode == 2
    assert "Expired 1 archive," in daemon.cli("gc", "--expire-archives", "0s").stdout
    with pytest.raises(grpc.RpcError) as caught:
        daemon.call("ArchiveRead", uri=uri, inspect={})
    assert reason(caught.value) == "ARCHIVE_EXPIRED"
    assert daemon.cli("verify").returncode == 0


def test_a_restored_backup_verifies_and_serves_its_results(new_daemon, repo, tmp_path):
    daemon, project = new_daemon("slots = 3"), repo({"a.test.js": PASSING})
    write(daemon.home.profiles, {"own.toml": ""})
    daemon.run(project)
    daemon.call("CollectGarbage", archive_age_s=0)
    result = daemon.run(project, profile="own")
    running = daemon.dispatch(repo({"a.test.js": sleeping(300_000)})).operation_id
    assert daemon.cli("backup", tmp_path / "serving").returncode == 0
    assert daemon.cli("backup", tmp_path / "serving").returncode == 2
    daemon.kill()
    assert daemon.cli("backup", tmp_path / "stopped").returncode == 0
    assert Daemon(tmp_path / "stopped").cli("verify").returncode == 0

    restored = Daemon(tmp_path / "serving")
    assert "2 outcomes, 1 not settled" in restored.cli("verify").stdout
    restored.start()
    try:
        assert restored.call("GetOperation", operation_id=result.operation_id).result == result
        assert restored.call("ArchiveRead", uri=result.archives[0].uri, inspect={}).files
        assert list(restored.call("WatchOperation", operation_id=running))[-1].result.error.reason
        assert restored.call("DescribeDaemon").slots == 3
        assert restored.run(project, profile="own").verdict == VERDICT_PASSED
    finally:
        restored.stop()


def test_metrics_are_served_on_loopback_only_when_asked_for(daemon, new_daemon, repo):
    def listening(each):
        found = psutil.Process(each.process.pid).net_connections("tcp")
        return [tuple(one.laddr) for one in found if one.status == "LISTEN"]

    assert listening(daemon) == []
    port = free_port()
    measured = new_daemon(f"metrics_port = {port}")
    assert listening(measured) == [("127.0.0.1", port)]
    project = repo({"a.test.js": PASSING})
    archived_bytes = sum(measured.run(project).archives[0].size_bytes for _ in range(3))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    assert 'cloche_calls_total{call="Dispatch",outcome="OK"} 3.0' in text
    assert 'cloche_operations_settled_total{verdict="VERDICT_PASSED"} 3.0' in text
    for source, count in (("ran", 1), ("reused", 2), ("joined", 0)):
        assert f'cloche_files_total{{source="{source}"}} {count}.0' in text
    assert "cloche_slot_wait_seconds_count 1.0" in text
    assert f"cloche_archive_bytes {archived_bytes}.0" in text


def test_the_log_of_a_daemon_that_a_client_started_is_bounded(new_daemon):
    daemon = new_daemon(start=False).start([*patched(log_bytes=1000), "--auto"])
    for _ in range(50):
        with pytest.raises(grpc.RpcError):
            daemon.call("GetOperation", operation_id="none")
    for path in (daemon.home.log, Path(f"{daemon.home.log}.1")):
        assert path.stat().st_size < 1500
        last = json.loads(path.read_text().splitlines()[-1])
        assert (last["event"], last["caller"]) == ("refused", "local")


def test_a_daemon_is_replaced_when_its_code_changes(new_daemon, tmp_path):
    for package in (cloche, cloche_sandbox):
        shutil.copytree(package.__path__[0], tmp_path / package.__name__)
    with started_by_clients(new_daemon(env={"PYTHONPATH": str(tmp_path)}, start=False)) as daemon:
        daemon.start([sys.executable, "-m", "cloche.server", "--auto"])
        assert cloche.connect(home=daemon.home.root).describe_daemon().pid == daemon.process.pid
        (tmp_path / "cloche/core/text.py").touch()
        assert cloche.connect(home=daemon.home.root).describe_daemon().pid != daemon.process.pid
