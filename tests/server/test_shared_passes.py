"""Passes cross between identities only as `share_passes` and `calls` allow."""

import pytest

import cloche
from cloche.core.errors import Reason
from cloche.server.config import ConfigError, load_config
from cloche.v1.result_pb2 import VERDICT_FAILED, VERDICT_PASSED
from tests.server.test_identities import refusal
from tests.support import NODES, PASSING, make_repo

# Chance is no input, so this passes and fails on the same ones.
CHANCY = "require('node:test')('by chance', () => require('node:assert')(Math.random() < 0.5));"


def runner(site, name, leaf, files):
    client, root = site.connect(site.certs(name)), make_repo(site.place(name, leaf), files)
    return client, root, lambda **options: client.test(root, node=NODES[24], **options)


def origins(result):
    return {file.path: file.reused_from for file in result.files}


def test_one_identity_feeds_another_and_never_the_reverse(site):
    files = {f"{name}.test.js": f"{PASSING} // {name}" for name in ("fed", "own")}
    (_, _, ci), (reader, _, laptop), (_, _, bob) = (
        runner(site, name, "fed", files) for name in ("ci", "laptop", "bob")
    )
    ci(files=["fed.test.js"])
    result = laptop()
    assert origins(result) == {"fed.test.js": "identity:ci", "own.test.js": ""}
    assert (result.shared_by, result.imported_keys, result.counts.passed) == (["ci"], [], 2)
    receipt = reader.get_operation(operation_id=result.operation_id).receipt
    found = cloche.verify(receipt, reader.describe_daemon().public_key)
    assert (found.verified, found.receipts[0]["result"]["shared_by"]) == (True, ["ci"])
    assert origins(ci())["own.test.js"] == ""
    assert bob().counts.files_reused == 0


@pytest.mark.parametrize("failing", ["laptop", "ci"])
def test_a_readers_failure_revokes_a_pass_for_itself_and_a_feeders_for_all(site, failing):
    for attempt in range(60):
        files = {"a.test.js": f"{CHANCY} // {failing} {attempt}"}
        _, _, ci = runner(site, "ci", f"chancy-{failing}{attempt}", files)
        if ci().verdict == VERDICT_PASSED:
            break
    _, _, laptop = runner(site, "laptop", f"chancy-{failing}", files)
    assert origins(laptop()) == {"a.test.js": "identity:ci"}
    run = laptop if failing == "laptop" else ci
    assert any(run(fresh=True).verdict == VERDICT_FAILED for _ in range(60))
    assert laptop().counts.files_reused == 0
    assert ci().counts.files_reused == (failing == "laptop")


def test_files_of_passes_need_an_admins_word_and_serve_one_identity(site):
    files = {"a.test.js": f"{PASSING} // imported"}
    (ci, root, test), (laptop, own, on_laptop), (bob, his, as_bob) = (
        runner(site, name, "carried", files) for name in ("ci", "laptop", "bob")
    )
    local = cloche.connect(home=site.daemon.home.root)
    local.test(root, node=NODES[24])
    file, key = local.export_passes(root).file, ci.describe_daemon().public_key
    assert ci.export_passes(root).passes == 0
    assert refusal(ci.export_passes, own) == Reason.NOT_ALLOWED
    assert refusal(bob.export_passes, his) == Reason.NOT_ALLOWED
    assert refusal(bob.import_passes, file, key) == Reason.NOT_ALLOWED
    ci.import_passes(file, key)
    assert test().counts.files_imported == 1
    assert (as_bob().counts.files_reused, on_laptop().counts.files_reused) == (0, 0)
    assert refusal(laptop.export_passes, own) == Reason.NOT_ALLOWED


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('pass_age = "31d"', "from 1s to 30d"),
        ("pass_age = 7", "needs a number and a unit"),
        ('share_passes.local = ["nobody"]', "`nobody` is no identity"),
        ('share_passes.w = ["local"]\nidentities.w.worker = true', "`w` is no identity"),
    ],
)
def test_a_mistake_in_the_settings_of_passes_is_named(tmp_path, text, said):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(ConfigError, match=said):
        load_config(tmp_path / "config.toml")
