"""However the daemon is built, a reference is issued only where `ArchiveRead` can read it."""

import subprocess
import sys
import time
from contextlib import closing

import grpc
import pytest

import cloche
from cloche.archive.archive import open_archive
from cloche.core.limits import LIMITS
from cloche.core.result_json import json_size
from cloche.v1 import result_pb2 as pb
from tests.crash.crashing import ENDLESS, Crashing
from tests.ledger.build import open_ledger
from tests.support import FAILING, NODES, reason

NOISY = f"console.log('x'.repeat(200_000), 'needle');\n{FAILING}"


def switch(daemon, archive):
    daemon.stop()
    daemon.home.config.write_text(f"archive = {str(archive).lower()}")


def check_run(daemon, project, archive):
    """The daemon, the frozen dispatch and the result agree. Returns the result."""
    result = daemon.run(project)
    reply = daemon.call("GetOperation", operation_id=result.operation_id, hydrate=True)
    assert daemon.call("DescribeDaemon").capabilities.archive == archive
    assert reply.dispatch.capabilities.archive == archive
    assert ("cloche://" in f"{result}{reply}") == archive
    assert (result.verdict, len(result.archives)) == (pb.VERDICT_FAILED, archive)
    for reference in result.archives:
        found = daemon.call("ArchiveRead", uri=reference.uri, search={"text": "needle"})
        assert "needle" in str(found)
    return result


def test_no_switch_of_the_archive_leaves_a_reference_dangling(tmp_path, repo):
    daemon, project = Crashing(tmp_path / "home"), repo({"a.test.js": NOISY})
    try:
        switch(daemon, archive=False)
        check_run(daemon.start(), project, archive=False)
        daemon.dispatch(repo({"a.test.js": ENDLESS}), request_id="across")
        daemon.kill()

        switch(daemon, archive=True)
        across = daemon.start().result("across")
        assert (across.error.reason, across.archives) == ("CAPABILITIES_CHANGED", [])
        (reference,) = check_run(daemon, project, archive=True).archives

        switch(daemon, archive=False)
        command = [sys.executable, "-I", "-m", "cloche.server"]
        done = subprocess.run(command, env=daemon.env, capture_output=True, text=True, timeout=60)
        assert (done.returncode, "cannot be turned off" in done.stderr) == (3, True)

        with closing(open_ledger(daemon.home)) as ledger:
            open_archive(daemon.home.archive, ledger, enabled=True).expire(time.time() * 1000 + 1)
        check_run(daemon.start(), project, archive=False)
        with pytest.raises(grpc.RpcError) as gone:
            daemon.call("ArchiveRead", uri=reference.uri)
        assert reason(gone.value) in ("ARCHIVE_EXPIRED", "ARCHIVE_UNKNOWN")
        assert daemon.cli("verify").returncode == 0
    finally:
        daemon.stop()


def test_no_list_of_calls_takes_archive_read_from_a_caller(new_daemon, repo, tmp_path):
    project, certs = repo({"a.test.js": NOISY}), tmp_path / "certs"
    config = f"""
    listen = "127.0.0.1:0"
    [identities.narrow]
    roots = ["{project}"]
    toolchains = ["{NODES[24]}"]
    calls = ["Dispatch"]
    """
    daemon = new_daemon(config, start=False)
    for arguments in (["ca"], ["server", "127.0.0.1"], ["client", "narrow", certs]):
        assert daemon.cli("certs", *arguments).returncode == 0
    (anothers,) = check_run(daemon.start(), project, archive=True).archives
    toolchain = daemon.call("AcceptToolchain", path=NODES[24]).digest
    with cloche.connect(address=daemon.call("DescribeDaemon").tcp_address, certs=certs) as client:
        result = client.test(project, toolchain_digest=toolchain)
        found = client.archive_read(uri=result.archives[0].uri, search={"text": "needle"})
        assert "needle" in str(found)
        with pytest.raises(cloche.Refusal, match="may not use the call GetOperation"):
            client.get_operation(operation_id=result.operation_id)
        with pytest.raises(cloche.Refusal, match="None of your results"):
            client.archive_read(uri=anothers.uri)


def test_thousands_of_failures_stay_within_the_bound_and_hydrate(serving, repo):
    source = """
    for (let i = 0; i < 1500; i++)
      require('node:test')(`case ${i}`, () => { throw new Error(`${'é'.repeat(170)} ${i}`); });
    """
    result = serving.run(repo({"a.test.js": source, "b.test.js": source}))
    assert max(result.ByteSize(), json_size(result)) <= LIMITS.result_bytes == 64 * 1024
    assert len(result.failures) + result.omitted.failures == result.counts.failed == 3000
    whole = serving.call("GetOperation", operation_id=result.operation_id, hydrate=True).result
    assert len({(failure.file, failure.test) for failure in whole.failures}) == 3000
    assert all(f"{'é' * 170} {each.test.split()[1]}" in each.message for each in whole.failures)
    assert whole.omitted == pb.Omitted()
