import json
import subprocess

import pytest

from cloche.cli.main import COMMANDS, parser_for
from tests.support import CLOCHE, FAILING, PASSING, sleeping, write

TALKING = "for (let n = 0; n < 20000; n++) console.log(`line ${n}`);\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_80_columns(command):
    lines = parser_for(command).format_help().splitlines()
    assert lines[0].startswith(f"usage: cloche {command}")
    assert max(map(len, lines)) <= 80


def test_a_misspelt_command_gets_a_suggestion(daemon):
    done = daemon.cli("tset")
    assert (done.returncode, "Did you mean test?" in done.stderr) == (2, True)


def test_log_show_and_cancel(daemon, repo):
    started = daemon.dispatch(repo({"a.test.js": sleeping(60_000)}), request_id="to cancel")
    assert "still running" in daemon.cli("show", "to cancel").stderr
    assert daemon.cli("cancel", "to cancel").returncode == 0
    list(daemon.call("WatchOperation", operation_id=started.operation_id))
    (line,) = daemon.cli("log", "--json", "-n", "1").stdout.splitlines()
    expected = {"request_id": "to cancel", "verdict": "VERDICT_CANCELLED"}
    assert json.loads(line).items() >= (expected | {"operation_id": started.operation_id}).items()
    assert daemon.cli("show", "nonesuch").returncode == 2


def test_why_names_the_operation_that_a_pass_came_from(daemon, repo):
    checkout = repo({"why.test.js": PASSING, "b.test.js": FAILING})
    first, second = daemon.run(checkout, fresh=True), daemon.run(checkout)
    shown = daemon.cli("show", second.operation_id, "--why").stdout
    assert f"why.test.js  reused from {first.operation_id}" in shown
    assert "b.test.js  ran: " in shown


def test_archive_commands_walk_every_page(daemon, repo):
    result = daemon.run(repo({"a.test.js": PASSING, "b.test.js": TALKING + FAILING}))
    uri = result.archives[0].uri

    def archive(*arguments):
        return daemon.cli("archive", *arguments).stdout.splitlines()

    read = archive("read", uri, "--file", "b.test.js")
    assert [line for line in read if line.startswith("line ")] == [
        f"line {n}" for n in range(20000)
    ]
    assert archive("search", uri, "line 19999") == ["b.test.js:20000: line 19999"]
    assert archive("query", uri, "--status", "passed") == ["passed  a.test.js > passes"]
    (page,) = map(json.loads, archive("inspect", uri, "--json", "--page-size", "1"))
    assert len(archive("inspect", uri, f"--page-token={page['next_page_token']}")) == 1


def test_a_receipt_verifies_with_the_printed_key(daemon, repo, tmp_path):
    checkout = repo({"a.test.js": PASSING})
    receipt = daemon.cli("receipt", daemon.run(checkout).operation_id).stdout
    write(tmp_path, {"receipt": receipt, "key": daemon.cli("key").stdout})
    files = ["--receipt", tmp_path / "receipt", "--key", tmp_path / "key"]
    assert daemon.cli("verify", *files, "--rev", "HEAD", cwd=checkout).returncode == 0
    assert daemon.cli("verify", *files[:2]).returncode == 2
    assert daemon.cli("verify").returncode == 0


def test_serve_runs_until_stop(new_daemon):
    daemon = new_daemon(start=False).start([CLOCHE, "serve"])
    assert json.loads(daemon.cli("status", "--json").stdout)["pid"] == daemon.process.pid
    assert daemon.cli("stop").returncode == 0
    assert daemon.process.wait(60) == 0


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("te", "test"),
        ("test --fr", "--fresh"),
        ("test --runner mo", "mocha"),
        ("archive q", "query"),
    ],
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$({CLOCHE} completion bash)"
        COMP_WORDS=(cloche {typed}) COMP_CWORD={len(typed.split())}
        _cloche; echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], text=True).strip() == offered
