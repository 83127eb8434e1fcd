"""`--base` marks failures as new or old, and lists the tests that went or are skipped."""

import json

import pytest

from cloche.archive.comparison import Comparer
from cloche.v1 import result_pb2 as pb
from tests.support import git, write

HEAD = "const { test } = require('node:test');\n"
BREAKS = "() => { throw new Error('broken'); }"


def run_of(path, fault=False, **statuses):
    run = pb.FileRun(summary={"path": path, "verdict": pb.VERDICT_PASSED})
    for name, status in statuses.items():
        name = name.replace("_", " > ")
        run.tests.add(file=path, name=name, status=f"TEST_STATUS_{status.upper()}")
        if status == "failed":
            run.failures.add(file=path, test=name)
    if fault:
        run.failures.add(file=path)
    if run.failures:
        run.summary.verdict = pb.VERDICT_FAILED
    return run


@pytest.mark.parametrize(
    ("now", "is_partial", "removed"),
    [
        ([run_of("a", one="passed")], False, ["one > sub", "two"]),
        ([run_of("a", fault=True)], False, []),
        ([run_of("a", one="failed")], False, ["two"]),
        ([run_of("b", one="passed", one_sub="passed", two="passed")], False, []),
        ([run_of("b", one="passed", one_sub="passed", two="skipped")], False, ["two"]),
        ([], False, ["one", "one > sub", "two"]),
        ([], True, []),
    ],
    ids=["gone", "crashed", "threw", "moved", "moved and skipped", "unselected", "other shard"],
)
def test_only_a_test_that_is_surely_gone_counts_as_removed(now, is_partial, removed):
    before = run_of("a", one="passed", one_sub="passed", two="passed")
    comparer = Comparer(pb.Comparison(), [("a", before)], lambda _: False)
    for run in now:
        comparer.mark(run)
    comparison = comparer.comparison(is_partial=is_partial)
    assert [test.name for test in comparison.removed] == removed
    assert (comparison.removed_count, comparison.newly_skipped_count) == (len(removed), 0)


def test_a_run_is_compared_with_its_base_which_runs_once(daemon, repo):
    root = repo(
        {
            "old.test.js": f"{HEAD}test('old', {BREAKS}); test('sound', () => {{}});",
            "gone.test.js": f"{HEAD}test('gone', () => {{}});",
            "skip.test.js": f"{HEAD}test('skipped', () => {{}});",
            "same.test.js": f"{HEAD}test('same', () => {{}});",
        }
    )
    (root / "gone.test.js").unlink()
    write(
        root,
        {
            "old.test.js": f"{HEAD}test('old', {BREAKS}); test('sound', {BREAKS});",
            "skip.test.js": f"{HEAD}test.skip('skipped', () => {{}});",
            "new.test.js": f"{HEAD}test('fresh', {BREAKS});",
        },
    )
    reply = daemon.dispatch(root, wait=True, options={"base": "main"})
    result, base = reply.result, reply.result.base
    marks = {each.test: each.failed_before for each in result.failures}
    assert marks == {"old": True, "sound": False, "fresh": False}
    counts = result.counts
    assert (counts.failed, counts.failed_before, counts.files_reused) == (3, 1, 1)
    assert (base.commit, base.verdict) == (git(root, "rev-parse", "HEAD"), pb.VERDICT_FAILED)
    assert [(each.file, each.name) for each in base.removed] == [("gone.test.js", "gone")]
    assert [each.name for each in base.newly_skipped] == ["skipped"]
    assert daemon.call("GetOperation", operation_id=reply.operation_id).dispatch.epoch == 1

    again = daemon.run(root, options={"base": "HEAD"})
    assert again.base == base
    said = daemon.cli("test", "--base", "HEAD", cwd=root).stdout
    for text in ("old (fails on the base too)", "sound (new)", "3 failed (1 on the base too)"):
        assert text in said
    assert "  gone.test.js > gone\n" in said

    named = json.loads(daemon.cli("test", "--json", "--base=HEAD", "new.test.js", cwd=root).stdout)
    assert (named["base"]["operation_id"], named["failures"][0]["failed_before"]) == ("", False)
    unknown = daemon.cli("test", "--base", "nowhere", cwd=root)
    assert unknown.returncode == 2
    assert "nowhere" in unknown.stderr
