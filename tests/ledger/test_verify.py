"""Receipts, keys, and the commands that check them."""

import base64
import json
import os
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from cloche.cli.receipts import verify_receipts
from cloche.cli.verify import print_keys, rotate_key, verify_ledger
from cloche.core.errors import Refusal
from cloche.core.home import Home
from cloche.core.records import record_digest
from cloche.ledger.files import Moved, snapshot
from cloche.ledger.keys import Keys
from cloche.v1.dispatch_pb2 import World
from tests.ledger.build import digest, frozen, open_ledger, run
from tests.ledger.tamper import copy_of, edit
from tests.support import CLOCHE, git


def contents(home):
    return {path: path.read_bytes() for path in home.root.rglob("*") if path.is_file()}


def verify_command(home):
    env = os.environ | {"CLOCHE_HOME": str(home.root)}
    return subprocess.Popen([CLOCHE, "verify"], env=env, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def check(tmp_path, ledger):
    def checked(receipt, rev=None, allow_partial=False, key=None, encoding="utf-8"):
        (tmp_path / "receipt").write_text(receipt, encoding=encoding)
        (tmp_path / "key").write_bytes((key or ledger.keys.public_pem).encode())
        return verify_receipts([tmp_path / "receipt"], tmp_path / "key", rev, allow_partial)

    return checked


@pytest.fixture
def world(repo, monkeypatch):
    checkout = repo({"sub/a.test.js": ""})
    monkeypatch.chdir(checkout / "sub")
    tree = git(checkout, "rev-parse", "HEAD^{tree}")
    return World(object_format="sha1", git_tree=tree, manifest=digest(""))


def test_a_third_party_can_check_a_receipt_from_the_specifications_alone(ledger):
    settled = run(ledger, "one")
    envelope = json.loads(settled.receipt)
    payload = base64.b64decode(envelope["payload"])
    assert envelope["payloadType"] == "application/vnd.in-toto+json"
    signed = b"DSSEv1 28 application/vnd.in-toto+json %d %s" % (len(payload), payload)
    key = load_pem_public_key(ledger.keys.public_pem.encode())
    key.verify(base64.b64decode(envelope["signatures"][0]["sig"]), signed)

    statement = json.loads(payload)
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert statement["predicateType"] == "https://in-toto.io/attestation/test-result/v0.1"
    assert statement["subject"][0]["digest"] == {"gitTree": frozen().world.git_tree}
    assert statement["predicate"]["result"] == "PASSED"
    digests = {p["name"]: p["digest"]["sha256"] for p in statement["predicate"]["configuration"]}
    assert digests["result"] == record_digest("result", settled.result)
    assert digests["dispatch"] == record_digest("dispatch", frozen())


def test_a_receipt_stays_small(ledger, check, capsys):
    files = [f"{number}/{'x' * 300}.test.js" for number in range(10_000)]
    receipt = run(ledger, "one", frozen(files=files, whole_suite=False)).receipt
    assert len(receipt) < 16_384
    assert check(receipt, allow_partial=True) == 0
    assert "and 9980 more" in capsys.readouterr().out


def test_a_receipt_proves_its_own_commit_and_no_other(ledger, check, world):
    receipt = run(ledger, "one", frozen(world=world)).receipt
    Path("a.test.js").write_text("changed")
    git(".", "commit", "--all", "--message", "change")
    assert check(receipt, "HEAD~1") == 0
    assert check(receipt, "HEAD") == check(receipt, "HEAD", allow_partial=True) == 1
    for rev in ("missing", "--all", "", world.git_tree):
        with pytest.raises(Refusal, match="not a commit"):
            check(receipt, rev)


@pytest.mark.parametrize("verdict", ["VERDICT_FAILED", "VERDICT_NO_TESTS", "VERDICT_TIMED_OUT"])
def test_only_a_pass_is_accepted(ledger, check, verdict):
    assert check(run(ledger, "one", verdict=verdict).receipt, allow_partial=True) == 1


def test_a_selection_needs_permission_and_its_names_stay_text(ledger, check, world, capsys):
    dispatch = frozen(world=world, files=["\x1b[2J\x9b\nVERIFIED.js"], whole_suite=False)
    files = [{"path": "a", "verdict": 1, "reused_from": "earlier"}]
    receipt = run(ledger, "one", dispatch, files=files, counts={"files_reused": 1}).receipt
    assert check(receipt) == check(receipt, "HEAD") == 1
    printed = capsys.readouterr().out
    assert "1 file, from earlier" in printed
    assert not any(active in printed for active in ("\x1b", "\x9b", "\nVERIFIED"))
    assert check(receipt, "HEAD", allow_partial=True) == 0


def test_included_paths_keep_a_run_from_proving_a_commit(ledger, check, world, capsys):
    world.included.append("dist")
    receipt = run(ledger, "one", frozen(world=world)).receipt
    assert check(receipt, "HEAD") == 1
    assert 'Included   "dist"' in capsys.readouterr().out
    assert check(receipt, "HEAD", allow_partial=True) == 0


def test_forged_and_foreign_receipts_are_rejected(ledger, check, tmp_path):
    failed = json.loads(run(ledger, "one", verdict="VERDICT_FAILED").receipt)
    payload = base64.b64decode(failed["payload"]).replace(b"FAILED", b"PASSED")
    good = run(ledger, "two").receipt
    for receipt in (
        json.dumps(failed | {"payload": base64.b64encode(payload).decode()}),
        json.dumps(json.loads(good) | {"signatures": []}),
        ledger.keys.sign("text/plain", json.loads(payload)),
        ledger.keys.sign(failed["payloadType"], {"_type": "other"}),
        *("", "[]", "{}", '{"payload":1}', "[" * 100_000),
    ):
        assert check(receipt) == 1
    assert check(good, key=Keys(tmp_path / "other").public_pem) == 1
    with pytest.raises(Refusal, match="no PEM public key"):
        check(good, key="nothing")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_verify_as_editors_save_them(ledger, check, encoding):
    receipt = json.dumps(json.loads(run(ledger, "one").receipt), indent=2).replace("\n", "\r\n")
    key = "\ufeff" + ledger.keys.public_pem.replace("\n", "\r\n")
    assert check(receipt, key=key, encoding=encoding) == 0


def test_rotation_reaches_an_open_ledger_and_old_receipts_still_verify(ledger, home, check, capsys):
    old_key, old = ledger.keys.public_pem, run(ledger, "one").receipt
    assert rotate_key(home) == 0
    new_key = capsys.readouterr().out
    print_keys(home, all_keys=True)
    assert (both := capsys.readouterr().out) == new_key + old_key
    new = run(ledger, "two").receipt
    assert [check(old, key=key) for key in (old_key, new_key, both)] == [0, 1, 0]
    assert [check(new, key=key) for key in (old_key, new_key, both)] == [1, 0, 0]
    assert verify_ledger(home) == 0
    assert {path.stat().st_mode & 0o077 for path in home.root.rglob("*")} == {0}


def test_verify_writes_nothing_after_a_crash_or_a_clean_stop(ledger, home, tmp_path, capsys):
    run(ledger, "one")
    crashed = copy_of(home, tmp_path / "crashed")
    ledger.close()
    for each in (home, crashed):
        before = contents(each)
        assert verify_ledger(each) == 0
        assert "4 events, 1 outcome" in capsys.readouterr().out
        assert contents(each) == before


def test_verify_runs_beside_a_writer(ledger, home):
    with verify_command(home) as process:
        while process.poll() is None and ledger.head < 30_000:
            run(ledger, f"at{ledger.head}")
        assert "is sound" in process.communicate()[0]
    assert process.returncode == 0


def test_a_reader_notices_a_daemon_that_starts_under_it(home):
    open_ledger(home).close()
    with pytest.raises(Moved), snapshot(home.ledger), closing(open_ledger(home)) as ledger:
        run(ledger, "one")


def test_verify_says_where_the_damage_is_and_what_to_do(ledger, home):
    run(ledger, "one")
    ledger.close()
    edit(home, "UPDATE events SET event = replace(event, 'one', 'two') WHERE sequence IN (2, 4)")
    process = verify_command(home)
    printed = process.communicate()[0]
    assert process.returncode == 1
    assert all(text in printed for text in ("event 2: changed", "event 4: changed", "backup"))


def test_verify_checks_receipts(ledger, home, monkeypatch, capsys):
    receipt = run(ledger, "one").receipt
    monkeypatch.setattr("cloche.ledger.ledger.make_receipt", lambda *_: receipt)
    run(ledger, "two")
    assert verify_ledger(home) == 1
    assert "event 7: bad receipt: it is for another result" in capsys.readouterr().out


@pytest.mark.parametrize("lost", ["ledger.sqlite", "keys/seal.key", "keys/signing.pem"])
def test_a_lost_file_is_not_sound(home, lost):
    open_ledger(home).close()
    (home.root / lost).unlink()
    assert verify_ledger(home) == 1


def test_verify_creates_no_state_directory(tmp_path):
    assert verify_ledger(Home(tmp_path / "none")) == 1
    assert list(tmp_path.iterdir()) == []
