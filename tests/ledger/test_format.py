"""What an earlier release stored still opens, whole."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from cloche.archive.archive import open_archive
from cloche.cli.verify import verify_ledger
from cloche.core.errors import Refusal
from cloche.core.home import Home
from cloche.ledger.decoder import KINDS
from cloche.v1 import result_pb2 as pb
from cloche.v1.archive_pb2 import ArchiveReadRequest
from tests.ledger.build import CALLER, open_ledger, outcome, run


@pytest.fixture
def home(tmp_path):
    return Home(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "home"))


def test_format_1_verifies(home, capsys):
    assert verify_ledger(home) == 0
    assert "18 events, 4 outcomes, 1 not settled" in capsys.readouterr().out


def test_format_1_answers_as_it_did(ledger):
    assert {event.WhichOneof("body") for event in ledger.events(CALLER, 0, 100)} == KINDS - {
        "planned"
    }
    assert [(each.request_id, each.verdict) for _, each in ledger.operations(CALLER, None, 9)] == [
        ("unsettled", pb.VERDICT_UNSPECIFIED),
        ("recovered", pb.VERDICT_PASSED),
        ("cancelled", pb.VERDICT_CANCELLED),
        ("failed", pb.VERDICT_FAILED),
        ("expired", pb.VERDICT_PASSED),
    ]
    assert ledger.request(CALLER, "recovered").attempts == 2


def test_format_1_archives_can_be_read(home, ledger):
    archive = open_archive(home.archive, ledger, enabled=True)

    def read(request_id, **action):
        uri = ledger.request(CALLER, request_id).settled.result.archives[0].uri
        return archive.read(CALLER, ArchiveReadRequest(uri=uri, **action))

    assert [file.summary.path for file in read("failed").files] == ["fail.test.js", "pass.test.js"]
    assert read("failed", read={"file": "pass.test.js"}).texts[0].text == "hello, wörld\n"
    assert read("failed", query={"name": "fails"}).tests[0].failure.expected == "2"
    with pytest.raises(Refusal, match="has expired"):
        read("expired")


def test_an_archive_of_format_2_reads_what_it_borrows_from_an_expired_one(tmp_path):
    home = Home(shutil.copytree(Path(__file__).with_name("archive-2"), tmp_path / "other"))
    assert verify_ledger(home) == 0
    with closing(open_ledger(home)) as ledger:
        archive = open_archive(home.archive, ledger, enabled=True)
        lender, borrower = (
            ledger.request(CALLER, name).settled.result.archives[0] for name in ("fresh", "reused")
        )
        answer = archive.read(CALLER, ArchiveReadRequest(uri=borrower.uri, read={}))
        assert answer.texts[0].text == "hello, wörld\n" * 100
        assert borrower.size_bytes < 1000
        with pytest.raises(Refusal, match="has expired"):
            archive.read(CALLER, ArchiveReadRequest(uri=lender.uri))


def test_format_1_can_be_written_to(home):
    with closing(open_ledger(home)) as ledger:
        (stored,) = ledger.unsettled()
        ledger.commit_outcome(outcome(stored.called.operation_id, stored.prepared.dispatch))
        run(ledger, "new")
    assert verify_ledger(home) == 0
