"""A few of the random edits, where a transformer has inputs of its own, in several projects."""

import pytest

from tests.reuse.runner_edits import compare


@pytest.mark.parametrize(("runner", "seed"), [("jest", 1), ("vitest", 7)])
def test_reuse_agrees_with_a_fresh_run(daemon, tmp_path, runner, seed):
    reused, ran = compare(daemon, tmp_path / "repo", runner, seed, edits=3)
    assert reused
    assert ran
