import json
import re

import pytest

from cloche.v1 import result_pb2 as pb
from tests.held import Held
from tests.support import git, make_repo, patched, wait_until, write

COMMAND = patched(script_probe_s=120, parking_delay_s=3600, warm_sandboxes=1)
TOKEN = "require('node:crypto').randomUUID()"


@pytest.fixture(scope="module")
def daemon(daemons_of_module):
    return daemons_of_module("slots = 3", start=False).start(COMMAND)


def worktrees(directory, files, count):
    main = make_repo(directory / "main", files)
    for number in range(count):
        git(main, "worktree", "add", "-b", f"agent{number}", directory / f"agent{number}")
    return [directory / f"agent{number}" for number in range(count)]


def wait_for(daemon, name, *operations):
    """Until each of them shows this as running."""
    for each in operations:
        updates = daemon.call("WatchOperation", operation_id=each)
        assert any(name in update.running for update in updates)
        updates.cancel()


def result_of(daemon, operation):
    return list(daemon.call("WatchOperation", operation_id=operation))[-1].result


def output_of(daemon, result, file=""):
    texts = daemon.call("ArchiveRead", uri=result.archives[0].uri, read={"file": file}).texts
    return "".join(each.text for each in texts)


def cancel(daemon, operation):
    daemon.call("CancelOperation", operation_id=operation)
    assert result_of(daemon, operation).verdict == pb.VERDICT_CANCELLED


def test_eight_worktrees_with_one_edit_share_the_build_and_each_file(daemon, tmp_path):
    build, test = Held(), Held()
    files = {
        "package.json": json.dumps({"scripts": {"test": "node build.js && node --test"}}),
        "build.js": f"{build.promise}.then(() => require('fs').writeFileSync('built', {TOKEN}));",
        "branch.test.js": "require('node:test')('reads', () => "
        "console.log(require('fs').readFileSync('.git/HEAD', 'utf8')));",
    }
    agents = worktrees(tmp_path, files | {".gitignore": "*.local"}, 8)
    edit = f"""require('node:test')('fails', async () => {{
      await {test.promise};
      for (let n = 0; n < 8; n++) require('fs').existsSync(`agent${{n}}.local`);
      throw new Error(require('fs').readFileSync('built') + {TOKEN});
    }});"""
    for agent in agents:
        write(agent, {"edited.test.js": edit, f"{agent.name}.local": ""})
    first = daemon.dispatch(agents[0]).operation_id
    building = build.wait()
    others = [daemon.dispatch(agent).operation_id for agent in agents[1:]]
    wait_for(daemon, "npm test", *others)
    cancel(daemon, first)
    assert build.processes() == building
    build.release()
    wait_for(daemon, "edited.test.js", *others)
    assert len(test.wait()) == 1
    test.release()

    results = [result_of(daemon, each) for each in others]
    assert {result.verdict for result in results} == {pb.VERDICT_FAILED}
    assert len({failure.message for result in results for failure in result.failures}) == 1
    joined = [[file.path for file in result.files if file.joined] for result in results]
    assert sorted(joined) == [[], *[["edited.test.js"]] * 6]
    for agent, result in zip(agents[1:], results, strict=True):
        assert f"refs/heads/{agent.name}" in output_of(daemon, result, "branch.test.js")
        assert re.findall(r"--include (\w+)", result.failures[0].hint) == [agent.name]


def test_a_joined_pass_stands_when_the_run_that_started_it_is_cancelled(daemon, tmp_path):
    held = Held()
    quick = f"require('node:test')('quick', () => console.log({TOKEN}));"
    agents = worktrees(tmp_path, {"held.test.js": held.test, "quick.test.js": quick}, 3)
    options = {"coverage": True}
    first = daemon.dispatch(agents[0], options=options).operation_id
    process = held.wait()
    assert any(each.counts.passed for each in daemon.call("WatchOperation", operation_id=first))
    others = [daemon.dispatch(each, options=options).operation_id for each in agents[1:]]
    wait_for(daemon, "held.test.js", *others)
    for each in others:
        assert any(it.counts.passed for it in daemon.call("WatchOperation", operation_id=each))

    late = daemon.run(agents[1], options=options, files=["held.test.js"], deadline_ms=200)
    assert late.verdict == pb.VERDICT_TIMED_OUT
    fresh = daemon.dispatch(agents[1], options=options, files=["held.test.js"], fresh=True)
    held.wait(2)
    cancel(daemon, fresh.operation_id)
    cancel(daemon, first)
    assert held.processes() == process
    held.release()

    token = output_of(daemon, result_of(daemon, first))
    for result in (result_of(daemon, each) for each in others):
        assert (result.verdict, result.counts.passed) == (pb.VERDICT_PASSED, 2)
        assert (result.counts.files_joined, result.counts.files_reused) == (2, 0)
        assert not any(file.reused_from for file in result.files)
        assert (result.usage.cpu_ms, result.coverage.unmeasured) == (0, [])
        assert output_of(daemon, result) == token
    why = daemon.cli("show", others[1], "--why").stdout
    assert "held.test.js  joined" in why
    assert "0 reused, 2 joined" in why
    receipt = daemon.call("GetOperation", operation_id=others[1]).receipt
    write(tmp_path, {"receipt": receipt, "key": daemon.call("DescribeDaemon").public_key})
    given = "--receipt", tmp_path / "receipt", "--key", tmp_path / "key", "--rev", "HEAD"
    verified = daemon.cli("verify", *given, cwd=agents[2])
    assert verified.returncode == 0, verified.stdout
    assert ["Joined", "2", "files"] in map(str.split, verified.stdout.replace(":", "").splitlines())
    assert daemon.run(agents[2], options=options).counts.files_reused == 2


@pytest.mark.parametrize(
    ("script", "never_reuse", "runs", "joined"),
    [
        ("node own.js", [], 1, 1),
        ("node own.js && node --test", [], 1, 0),
        ("node own.js", ["own.js"], 2, 0),
    ],
)
def test_a_script_that_fails_while_it_is_planned_runs_once_unless_it_is_never_reused(
    daemon, tmp_path, script, never_reuse, runs, joined
):
    held = Held()
    files = {
        "package.json": json.dumps({"scripts": {"test": script}}),
        "cloche.toml": f"never_reuse = {never_reuse}",
        "own.js": f"{held.promise}.then(() => {{ console.log({TOKEN}); process.exitCode = 1; }});",
    }
    operations = [daemon.dispatch(each).operation_id for each in worktrees(tmp_path, files, 2)]
    wait_for(daemon, "npm test", *operations)
    with held.releasing():
        results = [result_of(daemon, each) for each in operations]
    assert {result.verdict for result in results} == {pb.VERDICT_FAILED}
    outputs = {output_of(daemon, result) for result in results}
    assert ["-" in output for output in outputs] == [True] * runs
    assert sum(result.counts.files_joined for result in results) == joined


@pytest.mark.parametrize("runner", ["mocha", "tape"])
def test_files_that_share_a_realm_join_together(daemon, installed_repo, runner):
    held = Held()
    declare = {"mocha": "it", "tape": "require('tape')"}[runner]
    script = {"mocha": "mocha --timeout 0", "tape": "tape test/*.js"}[runner]
    root = installed_repo(
        "runners",
        {
            "package.json": json.dumps({"scripts": {"test": script}}),
            "test/a.js": f"{declare}('sets', async () => {{ global.token = {TOKEN}; }});",
            "test/b.js": f"{declare}('fails', async () => "
            f"{{ await {held.promise}; throw new Error(global.token); }});",
        },
    )
    first, *others = [daemon.dispatch(root).operation_id for _ in range(3)]
    wait_for(daemon, "test/b.js", first, *others)
    assert len(held.wait()) == 1
    cancel(daemon, first)
    with held.releasing():
        results = [result_of(daemon, each) for each in others]
    assert [(each.verdict, each.counts.files_joined) for each in results] == [
        (pb.VERDICT_FAILED, 2)
    ] * 2
    (message,) = {failure.message for each in results for failure in each.failures}
    assert "-" in message


def test_joined_runs_outlast_a_killed_daemon_and_join_again(daemon, tmp_path):
    held = Held()
    agents = worktrees(tmp_path, {"held.test.js": held.test}, 3)
    operations = [daemon.dispatch(each).operation_id for each in agents]
    wait_for(daemon, "held.test.js", *operations)
    held.wait()
    daemon.kill()
    wait_until(lambda: not held.processes())
    daemon.start(COMMAND)
    wait_for(daemon, "held.test.js", *operations)
    assert len(held.wait()) == 1
    held.release()
    results = [result_of(daemon, each) for each in operations]
    assert {result.verdict for result in results} == {pb.VERDICT_PASSED}
    assert sorted(result.counts.files_joined for result in results) == [0, 1, 1]
    assert daemon.cli("verify").returncode == 0
