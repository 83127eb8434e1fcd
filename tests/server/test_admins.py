import json

import pytest

import cloche
from cloche.core.errors import Reason
from cloche.core.identities import Identities
from cloche.execution.slots import Slots
from cloche.server.config import ConfigError
from cloche.server.shares import Shares
from cloche.v1.result_pb2 import VERDICT_CANCELLED, VERDICT_PASSED
from tests.held import Held
from tests.server.test_identities import refusal
from tests.support import NODES, make_repo, wait_until


@pytest.fixture
def admin(site):
    with cloche.connect(home=site.daemon.home.root, start=False) as client:
        yield client


def start(client, checkout):
    return client.submit(client.request(checkout, node=NODES[24])).operation_id


def result_of(client, operation_id):
    return list(client.watch_operation(operation_id))[-1].result


def listed(client, **fields):
    return [
        (each.caller, each.operation_id) for each in client.list_operations(**fields).operations
    ]


def test_identities_never_join_and_an_admin_lists_and_cancels_their_runs(site, alice, admin):
    held, bot = Held(), site.connect(site.certs("merge-bot"))
    files = {"held.test.js": held.test}
    places = [make_repo(site.place(name, "equal"), files) for name in ("alice", "merge-bot")]
    hers = start(alice, places[0])
    (her_process,) = held.wait()
    his, again = start(bot, places[1]), start(alice, places[0])
    assert any(update.running for update in alice.watch_operation(again))

    def wanted():
        shares = admin.list_shares().shares
        return [each.caller for each in shares for _ in range(each.held + each.waiting)]

    wait_until(lambda: wanted() == ["alice", "merge-bot"])
    running = [("alice", again), ("merge-bot", his), ("alice", hers)]
    assert listed(admin, all_callers=True, running=True) == running
    assert listed(admin, all_callers=True, page_size=3) == running
    page = admin.list_operations(all_callers=True, running=True, page_size=2).next_page_token
    assert listed(admin, all_callers=True, running=True, page_token=page) == running[2:]
    assert listed(admin, caller="merge-bot", page_size=1) == running[1:2]
    assert listed(admin, running=True) == []
    assert listed(alice, caller="alice", running=True) == running[::2]
    for fields in ({"all_callers": True}, {"caller": "merge-bot"}, {"caller": "local"}):
        assert refusal(alice.list_operations, **fields) == Reason.NOT_ALLOWED
    assert refusal(alice.cancel_operation, operation_id=his) == Reason.OPERATION_UNKNOWN

    lines = site.daemon.cli("log", "--all", "--running").stdout.splitlines()
    assert [tuple(line.split()[1::-1]) for line in lines] == running
    own = admin.test(make_repo(site.directory / "empty", {}), node=NODES[24], request_id=his)
    assert not admin.cancel_operation(operation_id=his).cancelled, own
    assert site.daemon.cli("cancel", hers).returncode == 0
    assert result_of(alice, hers).verdict == VERDICT_CANCELLED
    held.release(her_process)
    assert result_of(alice, again).counts.files_joined == 1
    assert listed(admin, all_callers=True, running=True) == [("merge-bot", his)]
    with held.releasing():
        result = wait_until(
            lambda: (it := bot.get_operation(operation_id=his)).receipt and it
        ).result
    assert (result.verdict, result.counts.files_joined) == (VERDICT_PASSED, 0)
    assert (result.counts.files_reused, bool(result.usage.cpu_ms)) == (0, True)


def test_only_an_admin_sets_a_share_and_the_next_daemon_has_it(site, alice, admin):
    assert refusal(alice.list_shares) == Reason.NOT_ALLOWED
    assert refusal(alice.set_share, caller="alice", weight=9) == Reason.NOT_ALLOWED
    for caller, weight in (("nobody", 2), ("reader", 2), ("", 2), ("bob", 0), ("bob", 101)):
        assert refusal(admin.set_share, caller=caller, weight=weight) == Reason.INVALID_REQUEST
    lines = site.daemon.cli("share", "bob", 3, "--json").stdout.splitlines()
    weights = {each["caller"]: each["weight"] for each in map(json.loads, lines)}
    assert list(map(weights.get, ("local", "alice", "bob", "reader"))) == [1, 1, 3, None]
    Shares(site.daemon.home.shares, slots := Slots(1), Identities())
    assert slots.weight("bob") == 3
    assert admin.set_share(caller="bob", weight=1).share.weight == 1


@pytest.mark.parametrize("text", [b"", b"[]", b'{"a": 0}', b'{"a": true}', b"\xff"])
def test_a_damaged_file_of_shares_is_named(tmp_path, text):
    (path := tmp_path / "shares.json").write_bytes(text)
    with pytest.raises(ConfigError, match=r"shares\.json must be"):
        Shares(path, Slots(1), Identities())
