from hypothesis import given, settings
from hypothesis import strategies as st

from cloche.archive.result_builder import ResultBuilder
from cloche.core.limits import LIMITS
from cloche.core.result_json import result_json
from cloche.v1 import result_pb2 as pb
from tests.archive.runs import file_run
from tests.ledger.build import frozen, outcome

BASE = outcome("one", frozen(), verdict="VERDICT_FAILED", usage={"wall_ms": 7})


def fold(runs, base=BASE):
    builder, files, failures = ResultBuilder(10_000), 0, 0
    for run in runs:
        builder.add(run)
        files, failures = files + 1, failures + len(run.failures)
    result = builder.result(base)
    assert len(result_json(result).encode()) + 1 <= LIMITS.result_bytes
    assert result.ByteSize() <= LIMITS.result_bytes
    assert len(result.files) + result.omitted.files == files
    assert len(result.failures) + result.omitted.failures == failures
    return result


def test_ten_thousand_files_and_a_hundred_thousand_failures_fit():
    failures = [{"message": "m" * 300, "stack": "s" * 1000}] * 10
    result = fold(file_run(f"{number:05}.js", 0, failures) for number in reversed(range(10_000)))
    assert result.counts.failed == 100_000
    assert len(result.failures) > 50
    assert len(result.files) > 20
    assert (result.failures[0].file, result.failures[0].stack) == ("00000.js", "s" * 1000)


def test_what_fits_is_kept_whole():
    texts = {"message": "m" * 3000, "stack": "s", "source": "a\nb", "source_line": 3, "output": "o"}
    run = file_run("a.js", 1, [texts] * 15)
    result = fold([run])
    assert result.failures == run.failures
    assert result.omitted == pb.Omitted()


def test_a_huge_message_does_not_hide_a_short_one():
    huge = {"message": "x" * 8_000_000, "actual": "\0" * 100_000, "output": "o" * 99_999 + "end"}
    result = fold([file_run("a.js", 0, [huge] * 3 + [{"message": "short", "stack": "here"}])])
    first, *_, last = result.failures
    assert (last.message, last.stack) == ("short", "here")
    kept = first.message.count("x")
    assert kept > 1000
    assert first.message.endswith(f"({8_000_000 - kept} more characters)")
    assert first.output.endswith("end")
    assert result.omitted.shortened_failures == 3


def test_one_file_with_many_failures_does_not_hide_another():
    result = fold([file_run("a.js", 0, [{}] * 5000), file_run("z.js", 0, [{"message": "mine"}])])
    assert result.failures[-1].message == "mine"


def test_counts_usage_and_the_order_of_files():
    ran, reused = file_run("a.js", 2), file_run("b.js", 3, reused_from="earlier")
    skipped = file_run("d.js", verdict="VERDICT_NO_TESTS")
    skipped.counts.skipped = 1
    ran.usage.cpu_ms = ran.usage.peak_memory_kib = 5
    reused.usage.cpu_ms = reused.usage.peak_memory_kib = 100
    others = [file_run("c.js", verdict="VERDICT_NO_TESTS"), file_run("z.js", 0, [{}])]
    result = fold([reused, ran, skipped, *others])
    assert result.counts == pb.Counts(
        passed=5, failed=1, skipped=1, files=10_000, files_reused=1, files_without_tests=1
    )
    assert result.usage == pb.Usage(wall_ms=7, cpu_ms=5, peak_memory_kib=5)
    assert [file.path for file in result.files] == ["z.js", "c.js", "d.js", "a.js", "b.js"]


TEXT = st.builds(
    str.__mul__, st.sampled_from("a\0é😀"), st.sampled_from([0, 1, 161, 600, 5000, 20_000])
)
FAILURE = st.dictionaries(st.sampled_from(["message", "expected", "source", "output"]), TEXT)
FILE = st.tuples(st.sampled_from([1, 4000]), FAILURE, st.sampled_from([0, 1, 3, 150]))


@settings(max_examples=40)
@given(st.lists(FILE, max_size=5), TEXT)
def test_the_result_is_bounded_and_the_same_in_any_order(files, error):
    runs = [
        file_run(f"{index}{'é' * length}", 1, [failure] * count)
        for index, (length, failure, count) in enumerate(files)
    ]
    base = outcome("one", frozen(), error={"reason": "R", "message": error})
    result = fold(runs, base)
    assert result == fold(reversed(runs), base)
    assert bool(result.failures) == any(run.failures for run in runs)
