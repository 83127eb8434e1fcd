"""What `--watch` takes for an edit."""

import signal
import subprocess
import sys

import pytest

from cloche.cli.edits import Changes, Checkout
from cloche.core.limits import LIMITS
from cloche.v1.service_pb2 import DispatchRequest
from tests.cli.terminal import save
from tests.support import FAILING, PASSING, git, make_repo, wait_until, write


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def runs(path, appends_s, until_s):
    """When runs start, if `path` grows at these times, with a poll every tenth of a second."""
    changes, started = Changes(), []
    for tick in range(until_s * 10):
        changed = [str(path)] if tick / 10 in appends_s else []
        if changed:
            append(path, f"line {tick}\n")
        if changes.due(changed, tick / 10):
            started.append(tick / 10)
    return started


@pytest.mark.parametrize("period_s", [0.5, 2, 10])
def test_a_log_soon_starts_no_more_runs(tmp_path, period_s):
    assert len(runs(tmp_path / "log", {n * period_s for n in range(600)}, 300)) <= 3


def test_each_addition_to_code_starts_a_run_at_once(tmp_path):
    assert runs(tmp_path / "a.js", {0, 1, 2, 3}, 4) == [0.1, 1.1, 2.1, 3.1]


def test_additions_to_data_are_tested_once_they_pause(tmp_path):
    assert len(runs(tmp_path / "data.csv", {0, 1, 1.5}, 5)) == 2


def test_a_file_that_is_rewritten_longer_is_no_log(tmp_path):
    changes, path = Changes(), tmp_path / "a.css"
    for number in range(4):
        path.write_text(f"{'a' * number} {{}}\n")
        assert not changes.due([str(path)], number)
        assert changes.due([], number + 0.1)


def test_every_part_of_the_world_is_looked_at(repo):
    root = repo({".gitignore": "node_modules\ndist\nout\nkept", "a/package.json": "{}", "old": ""})
    make_repo(root / "nested", {"x": ""})
    checkout = Checkout(
        DispatchRequest(workspace=str(root), include=["dist"], global_ignore="*.swp")
    )
    checkout.include(["kept"])
    seen = ["new", "nested/x", "dist/x", "kept/x", "a/node_modules/b/x"]
    write(root, dict.fromkeys([*seen, "out/x", "x.swp", "node_modules/.cache/x"], "changed"))
    (root / "old").unlink()
    expected, changed = {str(root / name) for name in (*seen, "old")}, set()
    wait_until(lambda: changed.update(checkout.changed()) or changed >= expected)
    assert changed == expected


def test_with_a_revision_only_a_commit_is_an_edit(repo):
    root = repo({"a": ""})
    checkout = Checkout(DispatchRequest(workspace=str(root), rev="HEAD"))
    write(root, {"a": "changed"})
    assert not checkout.changed()
    git(root, "commit", "--all", "--message", "next")
    assert checkout.changed()


# The log grows before each look at the checkout, so a stall never passes for a pause in it.
BESIDE_A_LOG = """
from cloche.cli import edits, main
def changed(checkout, real=edits.Checkout.changed):
    with open("server.log", "a") as log:
        log.write("served\\n")
    return real(checkout)
edits.Checkout.changed = changed
main.main()
"""


def test_it_runs_for_edits_beside_its_own_output_and_a_growing_log(daemon, repo, node):
    checkout = repo({"a.test.js": FAILING, "server.log": ""})

    def lines(name):
        return (checkout / name).read_text().splitlines()

    def summaries():
        return [line.split()[0] for line in lines("out.txt") if " | world " in line]

    def worlds():
        accepted = (event.world_accepted.workspace for event in daemon.events())
        return sum(workspace == str(checkout) for workspace in accepted)

    command = [sys.executable, "-c", BESIDE_A_LOG, "test", "--watch", "--node", node]
    with (checkout / "out.txt").open("w") as out:
        process = subprocess.Popen(command, cwd=checkout, env=daemon.env, stdout=out, stderr=out)
    try:
        wait_until(summaries)
        save(checkout / "a.test.js", PASSING)
        wait_until(lambda: "PASSED" in summaries())
        looks = len(lines("server.log")) + 2.5 * LIMITS.watch_quiet_s / LIMITS.watch_poll_s
        wait_until(lambda: len(lines("server.log")) > looks)
        assert (summaries(), worlds()) == (["FAILED", "PASSED"], 2)
    finally:
        process.send_signal(signal.SIGINT)
        process.wait()
