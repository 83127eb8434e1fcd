"""The fields of the daily options, as an earlier release stored them, still open."""

from cloche.archive.archive import open_archive
from cloche.cli.verify import verify_ledger
from cloche.ledger.receipts import UNPROVEN, read_receipt
from cloche.v1.archive_pb2 import ArchiveReadRequest
from tests.ledger.build import CALLER

STORED = "options"


def test_it_verifies(home, capsys):
    assert verify_ledger(home) == 0
    assert "13 outcomes, 1 not settled" in capsys.readouterr().out


def test_it_answers_as_it_did(ledger):
    def result(name):
        return ledger.request(CALLER, name).settled.result

    def group(name):
        return ledger.request(CALLER, name).dispatch.groups[0]

    assert result("retried").flaky[0].message == "Error: unlucky"
    assert group("retried").files[0].never_reuse
    assert result("bailed").counts.files_bailed == 1
    assert result("named").output == "3\n"
    assert result("by-function").counts.files_reused_by_function == 1
    assert [each.name for each in result("compared").base.removed] == ["goes"]
    assert result("compared").coverage.unrun_changes[0].file == "add.js"
    assert result("project").failures[0].project == "till"
    assert group("isolated").isolate
    assert (group("tool").coverage_tool[0], group("tool").has_thresholds) == ("c8", True)
    (waiting,) = ledger.unsettled()
    assert waiting.dispatch.unplanned.failed == ["till.js"]
    receipt = ledger.request(CALLER, "snapshots").settled.receipt
    assert read_receipt(receipt, ledger.keys.trusted())["result"]["verdict"] == UNPROVEN


def test_its_archives_have_their_kept_files(home, ledger):
    archive = open_archive(home.archive, ledger, enabled=True)
    for name, start in (("retried", b"kept"), ("snapshots", b"exports["), ("compared", b"SF:")):
        uri = ledger.request(CALLER, name).settled.result.archives[0].uri
        (kept,) = archive.read(CALLER, ArchiveReadRequest(uri=uri, kept={})).kept
        assert start in kept.content
