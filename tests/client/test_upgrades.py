"""Two installs of different versions with one state directory."""

import shutil
import sys
from pathlib import Path

import pytest

import cloche
from cloche.core.errors import Reason
from cloche.v1 import result_pb2 as pb
from cloche.v1.service_pb2 import DispatchRequest, DispatchResponse
from tests.client.daemons import started_by_clients
from tests.support import NODES, PASSING, sleeping

SERVE = "import runpy; runpy.run_module('cloche.server', run_name='__main__')"
OLDER = "import cloche.core.version as version; version.VERSION = '0.0.9'; "
# The first release did not know `successor`, and so never retired by itself.
DEAF = "import cloche.server.service as service; service.is_older = lambda *_: False; "


@pytest.fixture
def unstarted(new_daemon):
    with started_by_clients(new_daemon(start=False)) as daemon:
        yield daemon


def serving(daemon):
    return cloche.connect(home=daemon.home.root).describe_daemon().pid


@pytest.mark.parametrize("kind", [OLDER, OLDER + DEAF], ids=["retires", "is signalled"])
def test_an_older_daemon_is_replaced_only_once_its_runs_have_ended(unstarted, repo, node, kind):
    daemon = unstarted.start([sys.executable, "-I", "-c", kind + SERVE, "--auto"])
    checkout = repo({"a.test.js": sleeping(100_000), "b.test.js": PASSING})
    running = daemon.dispatch(checkout, files=["a.test.js"]).operation_id
    newer = cloche.connect(home=daemon.home.root)
    assert newer.describe_daemon().pid == daemon.process.pid
    with pytest.raises(cloche.Refusal, match="would ignore"):
        newer.test(checkout, ["b.test.js"], node=node, checks=True)

    daemon.call("CancelOperation", operation_id=running)
    list(daemon.call("WatchOperation", operation_id=running))
    assert serving(daemon) != daemon.process.pid
    assert daemon.process.wait(30) == 0


def test_a_daemon_that_no_client_started_is_never_replaced(unstarted):
    daemon = unstarted.start([sys.executable, "-I", "-c", OLDER + SERVE])
    assert serving(daemon) == daemon.process.pid


def test_an_option_that_the_daemon_does_not_know_is_refused(daemon):
    request = DispatchRequest(request_id="newer")
    request.options.MergeFromString(b"\xf8\x7f\x01")  # Field 2047, with the value 1.
    with pytest.raises(cloche.Refusal, match="does not know an option"):
        cloche.connect(home=daemon.home.root, start=False).call(request, DispatchResponse)


@pytest.mark.parametrize("evicted", [False, True])
def test_a_retry_across_an_upgrade_joins_its_operation(new_daemon, repo, tmp_path, node, evicted):
    old = shutil.copytree(Path(cloche.__file__).parent, tmp_path / "old/cloche")
    with (old / "runners/js/report.cjs").open("a") as script:
        script.write("\n// This is another release.\n")
    daemon, checkout = new_daemon(start=False), repo({"a.test.js": PASSING})
    first_path = f"import sys; sys.path.insert(0, {str(old.parent)!r}); "
    daemon.start([sys.executable, "-I", "-c", first_path + SERVE])
    client = cloche.connect(home=daemon.home.root, start=False)
    first = client.test(checkout, node=node, request_id="kept")
    digest = client.toolchain(node)
    daemon.stop()
    if evicted:
        shutil.rmtree(daemon.home.store)
        daemon.home.cache.unlink()
    daemon.start()

    if not evicted:
        # This client still remembers the old digest.
        assert client.test(checkout, node=node).verdict == pb.VERDICT_PASSED
    client = cloche.connect(home=daemon.home.root, start=False)
    assert client.toolchain(node) != digest
    assert client.test(checkout, node=node, request_id="kept") == first
    for other in ({"node": NODES[22]}, {"node": node, "fresh": True}):
        with pytest.raises(cloche.Refusal) as refusal:
            client.test(checkout, request_id="kept", **other)
        assert refusal.value.reason is Reason.REQUEST_CONFLICT
