import shutil
import tempfile
import time
import tracemalloc
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche.archive.archive import open_archive
from cloche.archive.pages import Contents
from cloche.archive.result_builder import ResultBuilder
from cloche.cli.verify import verify_ledger
from cloche.core.errors import Reason, Refusal
from cloche.core.home import Home
from cloche.core.limits import LIMITS, MIB
from cloche.core.result_json import json_size
from cloche.store.cache import Cache
from cloche.v1 import result_pb2 as pb
from cloche.v1.archive_pb2 import ArchiveReadRequest
from tests.archive.runs import file_run
from tests.ledger.build import CALLER, call, frozen, open_ledger, outcome, run

FOREVER = 2**62


class Archived:
    def __init__(self, directory):
        self.home = Home(directory)
        self.ledger = open_ledger(self.home)
        self.cache = Cache(self.home.cache)
        self.archive = open_archive(self.home.archive, self.ledger, enabled=True, cache=self.cache)

    def close(self):
        self.ledger.close()

    def settle(self, runs):
        name = f"at{self.ledger.head}"
        self.ledger.commit_prepared(call(name), frozen())
        writer, builder = self.archive.writer(name), ResultBuilder(1)
        for each in runs:
            writer.add(each)
            builder.add(each)
        base = outcome(name, frozen(), archives=[writer.finish()])
        self.result = self.ledger.commit_outcome(builder.result(base)).result
        self.uri, self.path = self.result.archives[0].uri, self.home.archive / name

    def page(self, caller=CALLER, **fields):
        answer = self.archive.read(caller, ArchiveReadRequest(**{"uri": self.uri} | fields))
        assert answer.ByteSize() < json_size(answer) <= LIMITS.archive_answer_bytes
        return answer

    def items(self, **fields):
        found, token = [], ""
        for _ in range(1000):
            answer = self.page(page_token=token, **fields)
            found += [*answer.files, *answer.texts, *answer.tests]
            if not (token := answer.next_page_token):
                return found
        pytest.fail("the pages do not end")

    def text(self, file="", **fields):
        return "".join(item.text for item in self.items(read={"file": file}, **fields))

    def refusal(self, **fields):
        with pytest.raises(Refusal) as raised:
            self.page(**fields)
        return raised.value.reason


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setattr("cloche.archive.archive.SETTLED_STAMP_NS", -FOREVER)
    with closing(Archived(tmp_path / "home")) as archived:
        archived.settle([file_run("a.js", 2, output=b"hello\n"), file_run("b.js", 1, [{}], b"bye")])
        yield archived


def test_inspect_lists_the_files_with_non_passes_first(kept):
    files = kept.items(page_size=1)
    assert [(f.summary.path, f.counts.passed, f.output_bytes) for f in files] == [
        ("b.js", 1, 3),
        ("a.js", 2, 6),
    ]
    assert (kept.text(), kept.text("a.js")) == ("byehello\n", "hello\n")


def test_query_filters_by_file_name_and_status(kept):
    broken = file_run("c.js", 1, [{"message": "first"}, {"message": "x" * 1_000_000}])
    broken.failures.add(file="c.js", message="crashed")
    kept.settle([file_run("a.js", 5000), broken])

    def names(**query):
        return [test.record.name for test in kept.items(query=query)]

    assert names(file="a.js") == [f"passes {number}" for number in range(5000)]
    assert names(name="es 4999") == ["passes 4999"]
    assert names(file="c.js", status="TEST_STATUS_PASSED") == ["passes 0"]
    failed = kept.items(query={"status": "TEST_STATUS_FAILED"}, page_size=2)
    assert [(test.record.name, test.failure.message[:7]) for test in failed] == [
        ("fails 0", "first"),
        ("fails 1", "xxxxxxx"),
        ("", "crashed"),
    ]


PIECES = st.sampled_from([b"a", b"ab", b"\n", b"\0", "é😀".encode(), b"\xff", b"\xf0\x9f"])
OUTPUTS = st.lists(st.lists(PIECES, max_size=15).map(b"".join), min_size=1, max_size=3)


@pytest.fixture(scope="module")
def shared():
    with tempfile.TemporaryDirectory() as directory, closing(Archived(directory)) as archived:
        yield archived


@settings(max_examples=60)
@given(outputs=OUTPUTS, page_size=st.integers(0, 6), window=st.integers(1, 30))
def test_pages_join_up_to_the_whole(shared, outputs, page_size, window):
    shared.settle(file_run(f"{n}.js", output=output) for n, output in enumerate(outputs))
    texts = [output.decode(errors="replace") for output in outputs]
    assert shared.text(page_size=page_size) == "".join(texts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cloche.archive.pages.SEARCH_WINDOW_BYTES", window)
        found = shared.items(search={"text": "a"}, page_size=page_size)
    assert [(match.file, match.line, match.text) for match in found] == [
        (f"{n}.js", number, line)
        for n, text in enumerate(texts)
        for number, line in enumerate(text.split("\n"), 1)
        if "a" in line
    ]


@pytest.mark.parametrize("unit", ["x", "\0", "😀"])
def test_answers_stay_bounded_whatever_the_output(kept, unit):
    output = unit * 200_000 + "needle" + unit * 1000
    kept.settle([file_run("a.js", output=output.encode())])
    assert kept.text() == output
    (match,) = kept.items(search={"text": "needle"})
    assert "needle" in match.text


def test_a_late_page_reads_about_a_page(kept, monkeypatch):
    kept.settle([file_run("a.js", 50_000, output=b"line\n" * 1_000_000)])
    sizes, read = [], Contents.read
    monkeypatch.setattr(Contents, "read", lambda *a: sizes.append(len(data := read(*a))) or data)
    kept.page(read={}, page_token="0.4000000.0")
    kept.page(query={}, page_token="0.8.0")
    assert 0 < sum(sizes) < 400_000


def test_the_cap_keeps_head_and_tail_and_favours_failing_files(kept):
    def runs():
        for number in range(40):
            yield file_run(f"{number}.js", output=b"head" + b"." * 4 * MIB + b"tail")
        yield file_run("failing.js", 0, [{}], b"!" * 16 * MIB)

    tracemalloc.start()
    kept.settle(runs())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5 * 16 * MIB
    assert 0 < kept.path.stat().st_size - LIMITS.archived_output_bytes < 20_000
    failing, passing, *_ = kept.items()
    assert (failing.output_bytes, failing.output_omitted_bytes) == (16 * MIB, 0)
    text = kept.text("0.js")
    assert (text[:4], text[-4:]) == ("head", "tail")
    assert f"[{passing.output_omitted_bytes} bytes of output left out]" in text
    assert text.count(".") + passing.output_omitted_bytes == 4 * MIB


def test_hydration_puts_back_all_that_was_left_out(kept):
    failures = [{"message": "m" * 200}] * 10
    kept.settle(file_run(f"{number:05}.js", 0, failures) for number in range(10_000))
    assert kept.result.omitted.failures > 99_000
    whole = kept.archive.hydrate(CALLER, kept.result)
    assert (len(whole.files), len(whole.failures), whole.omitted) == (10_000, 100_000, pb.Omitted())
    assert whole.failures[-1] == file_run("09999.js", 0, failures).failures[-1]


def test_only_the_owner_of_a_settled_result_can_read(kept):
    kept.ledger.commit_prepared(call("running"), frozen())
    running = kept.archive.writer("running").finish().uri
    for uri in (running, "", kept.path.name, f"{kept.uri}/", "cloche://archive/../ledger.sqlite"):
        assert kept.refusal(uri=uri) == Reason.ARCHIVE_UNKNOWN
    assert kept.refusal(caller="another") == Reason.ARCHIVE_UNKNOWN
    with pytest.raises(Refusal):
        kept.archive.hydrate("another", kept.result)
    with pytest.raises(ValueError, match="final"):
        kept.archive.writer(kept.path.name)


def test_bad_requests_are_refused(kept):
    for fields in ({"page_token": "-1.0.0"}, {"search": {}}, {"read": {"file": "missing.js"}}):
        assert kept.refusal(**fields) == Reason.INVALID_REQUEST
    for action in ({"read": {}}, {"query": {}}, {"search": {"text": "zz"}}):
        for token in ("9.0.0", "1.999999999999.999999999999"):
            assert kept.page(page_token=token, **action).ByteSize() == 0


@pytest.mark.parametrize("fault", ["changed", "longer", "missing", "falsely expired"])
def test_damage_is_found_even_after_a_good_read(kept, fault, capsys):
    kept.page()
    data = kept.path.read_bytes()
    if fault in ("changed", "longer"):
        new = kept.path.with_name("new")
        new.write_bytes(data.replace(b"hello", b"jello" if fault == "changed" else b"hello!"))
        new.replace(kept.path)
    else:
        kept.path.unlink()
    if fault == "falsely expired":
        kept.path.with_suffix(".expired").touch()
    assert kept.refusal() == Reason.ARCHIVE_DAMAGED
    assert verify_ledger(kept.home) == 1
    assert kept.uri in capsys.readouterr().out


def test_an_expired_reference_says_so_and_the_ledger_stays_sound(kept):
    run(kept.ledger, "unreferenced")
    shutil.copy(kept.path, kept.home.archive / "unreferenced")
    size_bytes = kept.path.stat().st_size
    assert kept.archive.expire(0) == (0, size_bytes)
    assert kept.page().files
    assert kept.archive.expire(FOREVER) == (1, size_bytes)
    assert kept.archive.expire(FOREVER) == (0, 0)
    assert kept.refusal() == Reason.ARCHIVE_EXPIRED
    assert verify_ledger(kept.home) == 0


def test_the_archive_cannot_be_turned_off_under_a_reference(kept):
    with pytest.raises(Refusal, match="cannot be turned off"):
        open_archive(kept.home.archive, kept.ledger, enabled=False)
    kept.archive.expire(FOREVER)
    assert open_archive(kept.home.archive, kept.ledger, enabled=False) is None


def test_what_a_crash_left_unfinished_is_removed(kept):
    kept.ledger.commit_prepared(call("running"), frozen())
    kept.archive.writer("running").finish()
    kept.archive.expire(0)
    assert (kept.home.archive / "running").exists()
    open_archive(kept.home.archive, kept.ledger, enabled=True)
    assert list(kept.home.archive.iterdir()) == [kept.path]


def test_waiting_outputs_take_no_memory(kept):
    tracemalloc.start()
    kept.settle(file_run(f"{n}.js", output=b"%d" % n * 100_000) for n in range(100, 300))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 6 * MIB
    assert kept.text("177.js").startswith("177177")


LINES = b"".join(b"line %d\n" % number for number in range(20_000))


def settle_reused(kept, **summary):
    kept.settle([file_run("a.js", 3000, output=LINES, **summary)])
    return kept.path


def test_a_reused_file_borrows_its_output_and_its_records(kept):
    first = settle_reused(kept)
    answers = [kept.items(**{action: {}}) for action in ("read", "query")]
    assert settle_reused(kept, reused_from=first.name).stat().st_size < 1000
    assert [kept.items(**{action: {}}) for action in ("read", "query")] == answers
    assert kept.items(search={"text": "line 19999"})[0].line == 20_000
    assert verify_ledger(kept.home) == 0


def test_an_expired_lender_keeps_its_file_until_its_borrowers_expire(kept):
    first, first_uri = settle_reused(kept), kept.uri
    time.sleep(0.005)
    second = settle_reused(kept, reused_from=first.name)
    kept.archive.expire(kept.ledger.operation(second.name).prepared_unix_ms)
    assert kept.refusal(uri=first_uri) == Reason.ARCHIVE_EXPIRED
    assert kept.text() == LINES.decode()
    sizes = [settle_reused(kept, reused_from=first.name).stat().st_size for _ in range(2)]
    assert sizes[0] > len(LINES) > 1000 > sizes[1]
    assert verify_ledger(kept.home) == 0
    kept.archive.expire(FOREVER)
    assert {path.suffix for path in kept.home.archive.iterdir()} == {".expired"}


def test_a_lender_stays_for_an_archive_that_is_still_being_written(kept):
    first = settle_reused(kept)
    writer = kept.archive.writer("running")
    writer.add(file_run("a.js", 3000, reused_from=first.name))
    kept.archive.expire(FOREVER)
    assert first.exists()


def test_damage_to_borrowed_bytes_is_found_and_not_borrowed_again(kept, capsys):
    first = settle_reused(kept)
    settle_reused(kept, reused_from=first.name)
    first.write_bytes(first.read_bytes().replace(b"line 7\n", b"lime 7\n"))
    assert kept.refusal(read={}) == Reason.ARCHIVE_DAMAGED
    assert verify_ledger(kept.home) == 1
    assert kept.uri in capsys.readouterr().out
    settle_reused(kept, reused_from=first.name)
    assert kept.text() == LINES.decode()
