import shutil

from cloche.v1.result_pb2 import VERDICT_PASSED
from tests.support import PASSING, TOOLS


def runs(command, expected):
    printed = f"require('child_process').execSync('{command}').toString()"
    return f"require('node:test')('runs', () => require('assert').match({printed}, /{expected}/));"


def test_a_listed_program_runs_with_its_own_libraries(daemon, repo):
    profile = f'extends = "default"\nprograms = ["{TOOLS}/git/bin/git"]'
    (daemon.home.profiles / "git.toml").write_text(profile)
    project = repo({"a.test.js": runs("git --version", "git version")})
    assert daemon.run(project, profile="git").verdict == VERDICT_PASSED


def test_a_profiles_digest_covers_the_bytes_of_its_programs(daemon, repo, tmp_path):
    tool = shutil.copy("/bin/echo", tmp_path / "tool")
    (daemon.home.profiles / "tool.toml").write_text(f'extends = "default"\nprograms = ["{tool}"]')
    project = repo({"a.test.js": PASSING})

    def frozen_digest():
        operation_id = daemon.run(project, profile="tool").operation_id
        return daemon.call("GetOperation", operation_id=operation_id).dispatch.profile_digest

    first = frozen_digest()
    shown = daemon.cli("profile", "show", "tool").stdout
    assert first in shown
    assert "REPLAY_SAFE" in shown
    shutil.copy("/bin/true", tool)
    assert frozen_digest() != first


def test_check_names_the_file_the_key_and_the_nearest_match(new_daemon):
    daemon = new_daemon(start=False)
    assert daemon.cli("profile", "check").returncode == 0
    daemon.home.profiles.mkdir()
    (daemon.home.profiles / "typo.toml").write_text('limits = { memroy = "1GiB" }')
    checked = daemon.cli("profile", "check")
    assert checked.returncode == 1
    assert all(word in checked.stdout for word in ("typo.toml", "memroy", "memory"))
    assert daemon.cli("profile", "show", "typo").returncode == 2
