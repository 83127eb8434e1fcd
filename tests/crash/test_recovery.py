"""The recovery table, row by row, on a real daemon. `test_kills` has the row for no T1."""

import json
import shutil
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing, suppress

import pytest

from cloche.v1 import result_pb2 as pb
from tests.crash.crashing import ENDLESS, ONCE, REPLAYED, Crashing
from tests.held import Held
from tests.support import FAILING, PASSING, wait_until, write


def interrupt(daemon, repo, source=ENDLESS, **fields):
    """Kills the daemon during a run on a world of its own. Returns its id and its dispatch."""
    name = uuid.uuid4().hex
    files = {"a.test.js": f"// {name}\n{source}", "node_modules/dependency/index.js": f"// {name}"}
    project = repo(files | {".gitignore": "node_modules"})
    daemon.dispatch(project, request_id=name, **fields)
    reply = daemon.call("GetOperation", operation_id=name)
    daemon.kill()
    return name, reply.dispatch


def check_error(daemon, name, reason, history=ONCE):
    result = daemon.result(name)
    assert (result.verdict, result.error.reason) == (pb.VERDICT_ERROR, reason)
    assert "The daemon stopped during this run" in result.error.message
    assert daemon.history(name) == history


def test_a_settled_operation_is_returned_and_never_run_again(serving, repo):
    project = repo({"a.test.js": PASSING})
    first = serving.run(project, request_id="settled", fresh=True)
    receipt = serving.call("GetOperation", operation_id="settled").receipt
    serving.kill()
    shutil.rmtree(project)
    serving.reopen()
    assert serving.call("DescribeDaemon").active_operations == 0
    assert serving.run(project, request_id="settled", fresh=True) == first
    assert serving.call("GetOperation", operation_id="settled").receipt == receipt
    assert serving.history("settled") == ONCE


def test_a_replay_runs_the_frozen_dispatch_whatever_has_changed_around_it(serving, repo):
    profile = serving.home.profiles / "zone.toml"
    profile.write_text('extends = "default"\nenv = { ZONE = "frozen" }')
    check = "require('assert').equal(process.env.ZONE, 'frozen'); require('dependency');"
    held = Held()
    name, dispatch = interrupt(serving, repo, check + held.test, profile="zone")
    profile.write_text('extends = "default"\nenv = { ZONE = "edited" }')
    write(dispatch.workspace, {"a.test.js": FAILING, "node_modules/dependency/index.js": FAILING})
    for cache in serving.home.root.glob("cache.sqlite*"):
        cache.unlink()
    serving.reopen()
    with held.releasing():
        result = serving.result(name)
    assert (result.verdict, result.world_digest) == (pb.VERDICT_PASSED, dispatch.world_digest)
    assert serving.history(name) == REPLAYED


def test_a_run_with_effects_outside_the_sandbox_is_never_replayed(serving, repo, tmp_path):
    (tmp_path / "shared").mkdir()
    text = f'extends = "default"\nread_only = ["{tmp_path / "shared"}"]'
    (serving.home.profiles / "open.toml").write_text(text)
    name, _ = interrupt(serving, repo, profile="open")
    serving.reopen()
    check_error(serving, name, "AT_MOST_ONCE")


def test_the_third_attempt_is_the_last(serving, repo):
    name, _ = interrupt(serving, repo)
    for _ in range(2):
        serving.doom("nowhere")
        wait_until(lambda: serving.family("straggler"))
        serving.process.terminate()
        serving.died()
    serving.reopen()
    history = ["called", "prepared", "attempted", "attempted", "settled"]
    check_error(serving, name, "ATTEMPTS_SPENT", history)


def blob(home, digest):
    (path,) = [*home.store.glob(f"executables/{digest}")] or home.store.glob(f"blobs/{digest}")
    return path


def listed(home, record, word):
    """The digest of a file that a stored toolchain or profile lists."""
    files = json.loads(blob(home, record).read_bytes())["value"]["files"]
    return next(file["digest"] for file in files if word in file["path"])


def change(home, digest):
    path = blob(home, digest)
    path.chmod(path.stat().st_mode | 0o200)

    def append():
        # A program is busy until the last sandbox of the killed daemon has ended.
        with suppress(OSError), path.open("ab", 0) as file:
            return file.write(b"\n")

    wait_until(append)


def remove(home, digest):
    """From the store, and from every directory that was built of it."""
    blob(home, digest).unlink()
    shutil.rmtree(home.store / "directories")


def forget(home, manifest):
    with closing(sqlite3.connect(home.store / "index.sqlite")) as index, index:
        assert index.execute("DELETE FROM nodes WHERE key = ?", [manifest]).rowcount == 1


def in_toolchain(word):
    return lambda home, dispatch: listed(home, dispatch.toolchain_digest, word)


IDENTITIES = {
    "node": in_toolchain("bin/node"),
    # The usual programs have no copy of this one, from which the store could restore it.
    "library": in_toolchain("libuv.so"),
    "entrypoint": in_toolchain("boot.cjs"),
    "toolchain": lambda _, dispatch: dispatch.toolchain_digest,
    "profile": lambda _, dispatch: dispatch.profile_digest,
    "program": lambda home, dispatch: listed(home, dispatch.profile_digest, "bin/sh"),
    "test file": lambda _, dispatch: dispatch.groups[0].files[0].digest,
    "world": lambda _, dispatch: dispatch.world.manifest,
    "dependencies": lambda _, dispatch: dispatch.dependencies.manifest,
}


@pytest.mark.parametrize(
    ("identity", "harm", "reason"),
    [
        ("node", change, "TOOLCHAIN_DAMAGED"),
        ("node", remove, "TOOLCHAIN_UNKNOWN"),
        ("library", change, "LIBRARY_DAMAGED"),
        ("library", remove, "TOOLCHAIN_UNKNOWN"),
        ("entrypoint", change, "ENTRYPOINT_DAMAGED"),
        ("entrypoint", remove, "TOOLCHAIN_UNKNOWN"),
        ("toolchain", change, "TOOLCHAIN_DAMAGED"),
        ("toolchain", remove, "TOOLCHAIN_DAMAGED"),
        ("profile", change, "PROGRAM_DAMAGED"),
        ("profile", remove, "PROGRAM_DAMAGED"),
        ("program", change, "PROGRAM_DAMAGED"),
        ("program", remove, "TOOLCHAIN_UNKNOWN"),
        ("test file", change, "FILE_DAMAGED"),
        ("test file", remove, "FILE_DAMAGED"),
        ("world", forget, "FILE_DAMAGED"),
        ("dependencies", forget, "FILE_DAMAGED"),
    ],
)
def test_an_identity_that_differs_or_is_missing_is_named(serving, repo, identity, harm, reason):
    name, dispatch = interrupt(serving, repo)
    harm(serving.home, IDENTITIES[identity](serving.home, dispatch))
    serving.reopen()
    check_error(serving, name, reason)


@pytest.mark.parametrize(
    ("file", "text", "reason"),
    [
        ("allowed-toolchains", "0" * 64, "TOOLCHAIN_NOT_ALLOWED"),
        ("config.toml", 'bubblewrap = "/nonexistent/bwrap"', "SANDBOX_UNAVAILABLE"),
    ],
)
def test_a_replay_needs_the_admins_consent_and_the_same_sandbox(serving, repo, file, text, reason):
    name, _ = interrupt(serving, repo)
    config = serving.home.config.read_text()
    (serving.home.root / file).write_text(text)
    try:
        serving.reopen()
        check_error(serving, name, reason)
    finally:
        serving.stop()
        (serving.home.root / file).unlink()
        serving.home.config.write_text(config)


def test_a_replay_needs_the_very_guarantees_that_were_frozen(serving, repo):
    name, _ = interrupt(serving, repo)
    other_host = """
import runpy
from cloche.toolchains.images import Images

async def fewer(*arguments, real=Images.guarantees):
    return (await real(*arguments))[1:]

Images.guarantees = fewer
runpy.run_module("cloche.server")
"""
    try:
        check_error(serving.start([sys.executable, "-c", other_host]), name, "SANDBOX_UNAVAILABLE")
    finally:
        serving.stop()


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM events WHERE kind = 'called'",
        "UPDATE events SET event = replace(event, 'local', 'other') WHERE kind = 'prepared'",
    ],
    ids=["order", "identity"],
)
def test_malformed_history_fails_closed(serving, repo, tmp_path, edit):
    name, _ = interrupt(serving, repo)
    copy = Crashing(tmp_path / "copy")
    shutil.copytree(serving.home.keys, copy.home.keys)
    for path in serving.home.root.glob("ledger.sqlite*"):
        shutil.copy(path, copy.home.root)
    serving.start().call("CancelOperation", operation_id=name)
    serving.result(name)
    with closing(sqlite3.connect(copy.home.ledger, isolation_level=None)) as ledger:
        ledger.executescript(f"DROP TRIGGER no_update; DROP TRIGGER no_delete; {edit}")
        before = ledger.execute("SELECT * FROM events").fetchall()
        command = [sys.executable, "-I", "-m", "cloche.server"]
        done = subprocess.run(command, env=copy.env, capture_output=True, text=True, timeout=60)
        assert ledger.execute("SELECT * FROM events").fetchall() == before
    assert (done.returncode, "is damaged" in done.stderr) == (3, True)
    assert copy.cli("verify").returncode == 1


def test_stopping_is_bounded_and_leaves_a_long_run_to_the_next_daemon(serving, repo):
    serving.dispatch(repo({"a.test.js": ENDLESS}), request_id="drained")
    (straggler,) = wait_until(lambda: serving.family("straggler"))
    done = serving.cli("stop")
    assert (done.returncode, serving.process.wait()) == (0, 0), done.stderr
    assert not straggler.is_running()
    serving.reopen()
    wait_until(lambda: serving.family("straggler"))
    assert serving.call("CancelOperation", operation_id="drained").cancelled
    assert serving.result("drained").verdict == pb.VERDICT_CANCELLED
    assert serving.history("drained") == ["called", "prepared", "attempted", "cancelled", "settled"]
