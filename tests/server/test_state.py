"""A state directory that is deleted, misplaced or handed to another user."""

import os
import shutil
import subprocess
import sys

import pytest

from cloche.v1.result_pb2 import VERDICT_PASSED
from tests.support import CLOCHE, PASSING, Daemon, git

WRITES_ITSELF = (
    "require('node:test')('writes', () => require('fs').appendFileSync(__filename, ' '))"
)
SEES_NO_STATE = """
require('node:test')('sees no state', () => {
  require('node:assert').deepEqual(require('fs').readdirSync('.'), ['.git', 'a.test.js']);
});
"""


def failed_start(home):
    command = [sys.executable, "-I", "-m", "cloche.server"]
    env = os.environ | {"CLOCHE_HOME": str(home)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=30)
    assert done.returncode == 3
    return done.stderr


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda root: root.rename(f"{root}-moved")])
def test_a_daemon_that_lost_its_directory_leaves_the_next_one_alone(new_daemon, repo, remove):
    old = new_daemon()
    remove(old.home.root)
    new = Daemon(old.home.root).start()
    try:
        assert old.process.wait(30) == 3
        assert new.home.address.exists()
        assert new.run(repo({"a.test.js": PASSING})).verdict == VERDICT_PASSED
    finally:
        new.stop()


def test_a_state_directory_in_a_checkout_stays_out_of_its_world(repo):
    project = repo({"a.test.js": SEES_NO_STATE})
    daemon = Daemon(project / ".cloche").start()
    try:
        assert daemon.run(project).verdict == VERDICT_PASSED
    finally:
        daemon.stop()
    assert git(project, "status", "--porcelain") == ""


def test_a_state_directory_among_dependencies_is_refused(tmp_path):
    assert "tests could read the keys" in failed_start(tmp_path / "node_modules/.cache/cloche")


def test_a_source_directory_is_refused_and_left_as_it_is(repo):
    project = repo({"lib/.gitignore": "dist\n"})
    for place in (project, project / "lib"):
        assert "a directory of its own" in failed_start(place)
    assert git(project, "status", "--porcelain", "--ignored") == ""


# Only root can mount, and has a choice of users.
if os.geteuid() == 0:

    @pytest.mark.parametrize(("command", "code"), [("serve", 3), ("doctor", 1)])
    def test_a_noexec_mount_is_named(tmp_path, command, code):
        script = 'mount -t tmpfs -o noexec tmpfs "$1" && CLOCHE_HOME="$1/state" exec "$2" "$3"'
        private = ["unshare", "--mount", "sh", "-c", script, "sh", tmp_path, CLOCHE, command]
        done = subprocess.run(private, capture_output=True, text=True, timeout=30)
        assert done.returncode == code
        assert "is on a noexec mount" in done.stdout + done.stderr

    def test_root_leaves_another_users_state_directory_alone(tmp_path):
        (tmp_path / "daemon.lock").touch()
        os.chown(tmp_path / "daemon.lock", 60998, 60998)
        assert "belongs to user 60998" in failed_start(tmp_path)
        assert os.listdir(tmp_path) == ["daemon.lock"]

    def test_stored_files_follow_a_change_of_the_sandboxes_user(new_daemon, repo):
        daemon, project = new_daemon(), repo({"a.test.js": WRITES_ITSELF})
        assert daemon.run(project).verdict == VERDICT_PASSED
        daemon.stop()
        daemon.home.config.write_text("sandbox_uid = 60997")
        assert daemon.start().run(project, fresh=True).verdict == VERDICT_PASSED
        daemon.stop()
        subprocess.run(["chown", "-R", "0:0", daemon.home.root], check=True)
        assert daemon.start().run(project, fresh=True).verdict == VERDICT_PASSED
