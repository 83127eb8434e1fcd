import asyncio
import itertools
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import anyio
import psutil
import pytest

import cloche
from cloche.client.methods import Methods
from cloche.core.errors import Reason
from cloche.v1 import result_pb2 as pb
from cloche.v1 import service_pb2
from tests.client.daemons import prepared, started_by_clients
from tests.held import Held
from tests.support import FAILING, PASSING

SUITE = {"a.test.js": PASSING, "b.test.js": FAILING}


@pytest.fixture
def client(daemon):
    with cloche.connect(home=daemon.home.root, start=False) as client:
        yield client


@pytest.fixture
def unstarted(new_daemon):
    with started_by_clients(new_daemon(start=False)) as daemon:
        yield daemon


def test_test_returns_the_result_message(client, repo, node):
    checkout = repo(SUITE)
    result = client.test(checkout, files=[checkout / "a.test.js"], fresh=True, node=node)
    assert (result.verdict, result.counts.passed, result.counts.files) == (pb.VERDICT_PASSED, 1, 1)
    assert client.get_operation(operation_id=result.operation_id).result == result


def test_every_call_of_the_service_has_a_method():
    names = {name.replace("_", "") for name in vars(Methods)}
    service = service_pb2.DESCRIPTOR.services_by_name["ClocheService"]
    assert {method.name.lower() for method in service.methods} <= names


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"files": ["gone.test.js"]}, Reason.FILE_MISSING),
        ({"profile": "nonesuch"}, Reason.PROFILE_UNKNOWN),
        ({"files": [os.fsdecode(b"\xff.js")]}, Reason.INVALID_REQUEST),
        ({"runner": "karma"}, Reason.INVALID_REQUEST),
        ({"timeout_s": 0}, Reason.INVALID_REQUEST),
    ],
)
def test_a_refusal_carries_its_reason(client, repo, node, options, reason):
    with pytest.raises(cloche.Refusal) as refusal:
        client.test(repo(SUITE), node=node, **options)
    assert refusal.value.reason is reason


def test_a_misspelt_option_is_not_ignored(client):
    with pytest.raises(TypeError, match="frsh"):
        client.test(".", frsh=True)


def test_the_asyncio_client_runs_streams_and_refuses(daemon, repo, node):
    checkout = repo(SUITE)

    async def main():
        async with cloche.connect_async(home=daemon.home.root, start=False) as client:
            runs = [client.test(checkout, [name], node=node) for name in SUITE]
            results = await asyncio.gather(*runs)
            updates = [each async for each in client.watch_operation(results[0].operation_id)]
            with pytest.raises(cloche.Refusal) as refusal:
                await client.get_operation(operation_id="nonesuch")
            return results, updates[-1].result, refusal.value.reason

    results, watched, reason = asyncio.run(main())
    assert [result.verdict for result in results] == [pb.VERDICT_PASSED, pb.VERDICT_FAILED]
    assert (watched, reason) == (results[0], Reason.OPERATION_UNKNOWN)


def test_clients_that_start_a_daemon_at_once_get_one_detached_daemon(unstarted):
    home = unstarted.home.root
    home.rmdir()
    with ThreadPoolExecutor() as pool:
        (pid,) = set(pool.map(lambda _: cloche.connect(home=home).describe_daemon().pid, range(3)))
    assert (os.getsid(pid), psutil.Process(pid).cwd()) == (pid, "/")
    assert stat.S_IMODE(home.stat().st_mode) == 0o700


def test_a_start_up_failure_shows_the_daemons_own_line(new_daemon):
    daemon = new_daemon("slotz = 1\n", start=False)
    with pytest.raises(cloche.Unavailable, match="slotz"):
        cloche.connect(home=daemon.home.root).describe_daemon()


def test_waiting_for_a_daemon_is_bounded(tmp_path):
    with pytest.raises(cloche.Unavailable, match="No daemon"):
        cloche.connect(home=tmp_path, start=False, patience_s=0.05).describe_daemon()


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_waiting_call_gets_its_one_result_across_a_kill(unstarted, repo, node, asynchronous):
    held = Held()
    daemon, checkout = unstarted.start(), repo({"a.test.js": held.test})
    connect = cloche.connect_async if asynchronous else cloche.connect
    client = connect(home=daemon.home.root)

    def run():
        outcome = client.test(checkout, node=node, request_id="once")
        return asyncio.run(outcome) if asynchronous else outcome

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(run)
        operation = prepared(daemon, "once")
        daemon.kill()
        with held.releasing():
            result = waiting.result()
    assert (result.operation_id, result.verdict) == (operation.operation_id, pb.VERDICT_PASSED)
    assert len(cloche.connect(home=daemon.home.root).list_operations().operations) == 1


def test_the_ledger_stream_gives_each_event_once_across_a_kill(unstarted, repo):
    daemon, checkout = unstarted.start(), repo(SUITE)
    daemon.run(checkout)
    count = len(daemon.events())
    replies = cloche.connect(home=daemon.home.root, start=False).watch_ledger()
    seen = list(itertools.islice(replies, count))
    daemon.kill()
    daemon.start().run(checkout)
    seen += itertools.islice(replies, len(daemon.events()) - count)
    assert [reply.event for reply in seen] == daemon.events()


def test_a_cancelled_call_raises_the_cancellation_that_it_was_given(daemon, repo, node):
    project = repo({"a.test.js": Held().test})

    async def give_up():
        async with cloche.connect_async(home=daemon.home.root, start=False) as client:
            request = await client.request(project, node=node, fresh=True)
            request.wait = True
            with anyio.move_on_after(0.3) as scope:
                await client.submit(request)
            return scope.cancelled_caught

    assert asyncio.run(give_up())
