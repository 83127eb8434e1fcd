import os
import sys
import time

import pytest

from cloche.v1 import result_pb2 as pb
from tests.reuse import edits
from tests.support import FAILING, PASSING, git, wait_until, write


def unique(body=PASSING):
    """Reuse works across workspaces, so tests that share a daemon need files of their own."""
    return f"// {os.urandom(8).hex()}\n{body}"


def why(result):
    return {file.path: file.why for file in result.files if not file.reused_from}


def test_an_edit_runs_only_the_files_that_saw_it(daemon, repo):
    files = {"a.test.js": unique(f"require('./lib.js');{PASSING}"), "b.test.js": unique()}
    project = repo({**files, "lib.js": "", "README.md": ""})
    first = daemon.run(project)
    assert set(why(first).values()) == {"it has not run before"}
    write(project, {"README.md": "new"})
    second = daemon.run(project)
    assert (second.counts.passed, second.counts.files_reused) == (2, 2)
    assert {file.reused_from for file in second.files} == {first.operation_id}
    write(project, {"lib.js": "// new"})
    assert why(daemon.run(project)) == {"a.test.js": "lib.js changed"}
    write(project, {"b.test.js": unique(f"{PASSING}// longer")})
    assert why(daemon.run(project)) == {"b.test.js": "the file changed"}
    assert daemon.run(project, fresh=True).counts.files_reused == 0


def test_reuse_works_across_branches_worktrees_and_restarts(new_daemon, repo, tmp_path):
    daemon = new_daemon()
    project = repo({"a.test.js": f"require('./lib.js');{PASSING}", "lib.js": ""})
    daemon.run(project)
    git(project, "switch", "--create", "other")
    write(project, {"lib.js": "// other"})
    git(project, "commit", "--all", "--message", "other")
    assert daemon.run(project).counts.files_reused == 0
    daemon.kill()
    daemon.start()
    git(project, "worktree", "add", tmp_path / "linked", "main")
    assert daemon.run(tmp_path / "linked").counts.files_reused == 1
    assert daemon.run(project).counts.files_reused == 1
    daemon.stop()
    daemon.home.cache.unlink()
    assert daemon.start().run(project).counts.files_reused == 0


def test_another_toolchain_profile_or_timeout_is_another_run(daemon, repo, nodes):
    project = repo({"a.test.js": unique()})
    daemon.run(project)
    for fields in ({"node": nodes[22]}, {"profile": "strict"}, {"file_timeout_ms": 99_000}):
        assert daemon.run(project, **fields).counts.files_reused == 0
        assert daemon.run(project, **fields).counts.files_reused == 1


def test_a_failure_is_never_reused(daemon, repo):
    project = repo({"a.test.js": unique(FAILING)})
    daemon.run(project)
    assert why(daemon.run(project)) == {"a.test.js": "it has failed on the same inputs"}


def test_a_later_failure_revokes_a_pass_durably_and_a_flaky_pass_is_not_reused(new_daemon, repo):
    daemon = new_daemon()
    coin = "require('node:test')('coin', () => { if (Math.random() < 0.5) throw Error(); });"
    for attempt in range(60):
        project = repo({"a.test.js": f"// {attempt}\n{coin}"})
        if daemon.run(project).verdict == pb.VERDICT_PASSED:
            break
    assert daemon.run(project).counts.files_reused == 1
    wait_until(lambda: daemon.run(project, fresh=True).verdict == pb.VERDICT_FAILED)
    daemon.kill()
    daemon.start()
    assert daemon.run(project).counts.files_reused == 0
    wait_until(lambda: daemon.run(project).verdict == pb.VERDICT_PASSED)
    assert daemon.run(project).counts.files_reused == 0


def test_a_profile_with_effects_outside_the_sandbox_is_never_reused(daemon, repo):
    (daemon.home.profiles / "online.toml").write_text('extends = "default"\nnetwork = "host"')
    project = repo({"a.test.js": unique()})
    for _ in range(2):
        result = daemon.run(project, profile="online")
        assert (result.verdict, result.counts.files_reused) == (pb.VERDICT_PASSED, 0)


def test_a_pass_expires_after_a_day(new_daemon, repo):
    daemon = new_daemon()
    project = repo({"a.test.js": PASSING})
    daemon.run(project)
    for hours, reused in ((23, 1), (25, 0)):
        daemon.stop()
        later = f"import time; time.time = lambda: {time.time() + hours * 3600}"
        daemon.start([sys.executable, "-c", f"{later}; import cloche.server.__main__"])
        assert daemon.run(project).counts.files_reused == reused


@pytest.mark.parametrize("seeds", [(0, 2), (1, 3)])
def test_reuse_agrees_with_a_fresh_run_after_random_edits(daemon, tmp_path, in_turn, seeds):
    for seed in in_turn(str(seeds), seeds):
        reused, ran = edits.compare(daemon, tmp_path / str(seed), seed, 6, edits.LOOKS[seed::4])
        assert reused > 0
        assert ran > 0


def test_each_way_of_looking_sees_an_edit_to_what_it_looked_at(daemon, repo):
    tests = {
        f"t{n}.test.js": edits.looker(look, "d/x", "d/y") for n, look in enumerate(edits.LOOKS)
    }
    project = repo({**tests, "d/x": "exports.v=1", "d/y": "1", "e/x": "exports.v=5", "e/y": "5"})
    daemon.run(project)

    def link_elsewhere():
        edits.clear(project / "d/x")
        (project / "d/x").symlink_to("../e/x")

    for change in (
        lambda: write(project, {"d/x": "exports.v=2"}),
        link_elsewhere,
        lambda: write(project, {"e/x": "exports.v=6"}),
        lambda: edits.clear(project / "d/x"),
    ):
        change()
        result = daemon.run(project)
        files = [file.path for file in result.files if file.reused_from] or list(tests)
        fresh = edits.seen(
            daemon, daemon.run(project, files=files, fresh=True, file_timeout_ms=99_000)
        )
        assert fresh.items() <= edits.seen(daemon, result).items()
