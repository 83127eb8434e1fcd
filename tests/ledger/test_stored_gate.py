"""What an earlier release stored and signed for a gate still opens and verifies."""

import cloche
from cloche.cli.verify import verify_ledger
from tests.ledger.build import CALLER, WORKSPACE

STORED = "gate"


def test_it_verifies(home):
    assert verify_ledger(home) == 0


def test_a_run_of_an_earlier_world_answers_as_it_did(ledger):
    stored = ledger.request(CALLER, "earlier")
    dispatch = stored.dispatch
    assert (dispatch.earlier_world, dispatch.epoch) == (True, 1)
    assert dispatch.absent_submodules == ["v"]
    assert dispatch.world.dependencies == dispatch.dependencies.manifest
    assert ledger.accepted(CALLER, dispatch.workspace).epoch == 2
    assert ledger.accepted_as(CALLER, WORKSPACE, epoch=1) is None
    assert 0 < stored.settled.result.oldest_pass_unix_ms < stored.prepared_unix_ms


def test_its_shards_verify_together_under_a_policy(ledger, tmp_path):
    shards = [ledger.request(CALLER, f"shard-{number}") for number in (1, 2)]
    dispatch, policy = shards[0].dispatch, tmp_path / "gate.toml"
    policy.write_text(
        "allow.absent_submodules = true\n"
        f'callers = ["{CALLER}"]\nmax_age = "36500d"\n'
        f'node_builds = ["{dispatch.node_build}"]\ndependencies = ["{dispatch.install_digest}"]'
    )
    receipts = [each.settled.receipt for each in shards]
    found = cloche.verify(receipts, ledger.keys.public_pem, policy=policy)
    assert (found.verified, found.whole_suite) == (True, True)
    assert [each["result"]["base"]["files_run"] for each in found.receipts] == [1, 1]
