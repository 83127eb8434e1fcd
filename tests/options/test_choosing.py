"""Which files a run has, what it reuses, and what it refuses."""

import json

import pytest

from cloche import Refusal
from cloche.cli.report import print_report
from cloche.core.env import Env
from cloche.v1.result_pb2 import FileRun
from tests.held import Held
from tests.options.shops import SECRET, make_shop
from tests.support import FAILING, PASSING, wait_until, write


def using(module):
    return f"require('node:test')('uses {module}', () => require('./{module}'));\n"


def paths(result):
    return sorted(file.path for file in result.files)


def manifest(tmp_path, script="node --test"):
    """Its name keeps these tests from reusing the passes of others."""
    return {"package.json": json.dumps({"name": tmp_path.name, "scripts": {"test": script}})}


def test_a_source_file_follows_what_was_seen_and_runs_what_was_not(repo, run, tmp_path):
    modules = {f"{name}.js": "exports.one = 1;\n" for name in ("a", "b", "unused")}
    others = {"effect.js": "global.x = 1;", "data.json": "1", "odd.js": "require('./b.test.js');"}
    tests = {"a.test.js": using("a") + using("effect"), "b.test.js": using("b") + using("data")}
    checkout = repo(modules | others | tests | manifest(tmp_path, "node --test | cat"))

    def chosen(*names, verdict="PASSED"):
        return paths(run(checkout, verdict, patterns=names))

    assert chosen("a.js") == ["a.test.js", "b.test.js"]
    assert chosen("a.js") == chosen("effect.js") == ["a.test.js"]
    assert chosen("data.json") == ["b.test.js"]
    assert chosen("a.js", "b.test.js") == ["a.test.js", "b.test.js"]
    assert chosen("unused.js", verdict="NO_TESTS") == []
    # It exports nothing, and no test reads it, so it may be one.
    assert chosen("odd.js") == ["odd.js"]

    write(checkout, {"b.js": "exports.two = 2;\n", "b.test.js": f"{tests['b.test.js']}// edited"})
    assert chosen("a.js") == ["a.test.js"]
    write(checkout, {"b.js": "exports.two = require('./a');\n"})
    assert chosen("a.js") == ["a.test.js", "b.test.js"]


def test_a_source_file_reaches_tests_through_a_build(repo, run, tmp_path):
    files = {"a.js": "exports.a = 1;\n", "a.test.js": using("built.js"), "b.test.js": PASSING}
    checkout = repo(files | manifest(tmp_path, "cp a.js built.js && node --test"))
    run(checkout, "PASSED")
    write(checkout, {"a.js": "exports.a = broken;\n"})
    assert paths(run(checkout, "FAILED", files=["a.js"])) == ["a.test.js"]


def test_a_name_is_looked_for_in_each_file_that_may_have_it(repo, run, tmp_path):
    named = "require('node:test')(require('./title.json'), () => {});\n"
    files = {"a.test.js": PASSING, "b.test.js": named, "title.json": '"old"'}
    checkout = repo(files | manifest(tmp_path))
    run(checkout, "PASSED")
    assert paths(run(checkout, "NO_TESTS", name="new")) == []
    run(checkout, "PASSED", {"passed": 1, "files": 2}, name="o.d")
    write(checkout, {"title.json": '"new"'})
    assert paths(run(checkout, "PASSED", name="new")) == ["b.test.js"]


def test_only_what_can_reach_a_test_ends_its_reuse(repo, run, receipt, tmp_path):
    checkout = repo({"a.test.js": PASSING, "b.test.js": PASSING} | manifest(tmp_path))
    shares = [run(checkout, "PASSED", {"files": 1}, shard=(number, 2)) for number in (1, 2)]
    assert [paths(each) for each in shares] == [["a.test.js"], ["b.test.js"]]
    assert not any(each.whole_suite or receipt(each)["dispatch"]["whole_suite"] for each in shares)
    assert run(checkout, "PASSED", {"files_reused": 2}, bail=True, deadline_s=99).whole_suite
    reaching = {
        "force_exit": True,
        "retries": 1,
        "env": {"A": "1"},
        "runner_arguments": ["--expose-gc"],
    }
    for name, value in reaching.items():
        first = run(checkout, "PASSED", {"files_reused": 0}, **{name: value})
        run(checkout, "PASSED", {"files_reused": 2}, **{name: value})
        assert first.whole_suite == (name != "runner_arguments")
    run(checkout, "PASSED", {"files_reused": 0, "passed": 2}, repeat=2)
    write(checkout, {"cloche.toml": 'never_reuse = ["b.*"]'})
    result = run(checkout, "PASSED", {"files_reused": 1})
    assert [file.why for file in result.files] == ["", "`never_reuse` in cloche.toml names it"]


def test_a_variable_that_steers_the_runner_gives_no_whole_suite(repo, run, tmp_path):
    checkout = repo({"a.test.js": PASSING} | manifest(tmp_path))
    assert not run(checkout, "PASSED", env={"NODE_OPTIONS": "--no-warnings"}).whole_suite


def test_a_flake_is_known_in_later_runs(repo, run, tmp_path, capsys):
    toss = "if (process.env.CLOCHE_ATTEMPT === '1') throw Error('tails');"
    coin = f"require('node:test')('coin', () => {{ {toss} }});"
    checkout = repo({"a.test.js": coin + PASSING} | manifest(tmp_path))
    run(checkout, "PASSED", {"flaky": 0})
    (failure,) = run(checkout, "FAILED", {"failed": 1, "flaky": 1}, repeat=1).failures
    assert failure.flaky
    for _ in range(2):
        result = run(checkout, "PASSED", {"passed": 2, "flaky": 1, "files_reused": 0})
    print_report(result)
    assert capsys.readouterr().out.startswith("FLAKY coin\n  at a.test.js:1:")
    assert result.flaky[0].message == "Error: tails"
    write(checkout, {"a.test.js": FAILING})
    for _ in range(2):
        run(checkout, "FAILED", {"flaky": 0})


def test_a_failure_that_bail_did_not_reach_is_remembered(repo, run, tmp_path):
    checkout = repo({"a.test.js": FAILING, "b.test.js": FAILING} | manifest(tmp_path))
    run(checkout, "FAILED")
    (first,) = paths(run(checkout, "FAILED", failed=True, bail=True, jobs=1))
    write(checkout, {first: PASSING})
    run(checkout, "FAILED", {"passed": 1, "failed": 1}, failed=True)


def test_a_forced_exit_waits_for_a_test_that_is_declared_late(repo, run):
    late = f"{PASSING}setInterval(() => {{}}, 1000); setTimeout(() => {{ {FAILING} }}, 200);"
    run(repo({"a.test.js": late}), "FAILED", {"passed": 1, "failed": 1}, force_exit=True)


def test_a_value_that_was_cut_is_masked_too():
    value = "ghp_" + "0123456789abcdef" * 3 + "-the-very-end"
    text = f"expected '{value[:33]}…', not …{value[-20:]} or {value}, and ghp_ stays"
    run = FileRun(output=text.encode(), not_run=[text])
    Env({"KEY": value, "CI": "1"}).scrub(run, "output", "not_run")
    masked = "expected '[part of $KEY]…', not …[part of $KEY] or [$KEY], and ghp_ stays"
    assert (run.output.decode(), run.not_run[0]) == (masked, masked)


def test_a_value_outlives_a_crash_and_is_then_stored_nowhere(new_daemon, repo, tmp_path):
    daemon = new_daemon()
    telling = "require('node:test')(`has ${process.env.COPY}`, () => console.log(process.env.KEY));"
    script = manifest(tmp_path, "COPY=$KEY node --test")
    held = Held()
    checkout = repo({"a.test.js": telling + held.test} | script)
    started = daemon.dispatch(checkout, files=["a.test.js"], options={"env": {"KEY": SECRET}})
    daemon.kill()
    daemon.start()

    def settled():
        reply = daemon.call("GetOperation", operation_id=started.operation_id)
        return reply.HasField("result") and reply

    with held.releasing():
        reply = wait_until(settled)
    assert (reply.result.counts.passed, reply.result.output.strip()) == (2, "[$KEY]")
    tests = daemon.call("ArchiveRead", uri=reply.result.archives[0].uri, query={}).tests
    assert tests[0].record.name == "has [$KEY]"
    assert list(reply.dispatch.options.env) == ["KEY"]
    daemon.stop()
    files = (path for path in daemon.home.root.rglob("*") if path.is_file())
    small = (path for path in files if path.stat().st_size < 2**24 and "store" not in path.parts)
    assert [path for path in small if SECRET.encode() in path.read_bytes()] == []


def test_the_terminal_shows_names_output_and_a_shared_error_once(daemon, tmp_path):
    checkout = make_shop(tmp_path / "shown", "node")
    assert "| three in all\n" in daemon.cli("test", "cart.test.js", cwd=checkout).stdout
    write(checkout, {f"{name}.test.js": "require('./absent');" for name in "abc"})
    shown = daemon.cli("test", "--verbose", cwd=checkout).stdout
    assert "  ✓ cart > is cheap" in shown
    assert "  | three in all\n" in shown
    report = shown[shown.index("FAIL a.test.js") :]
    assert report.count("FAIL ") == 1
    assert "The same error, 2 more times:\n    b.test.js\n    c.test.js\n" in report


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return make_shop(tmp_path_factory.mktemp("refusing"), "node")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "adds ("}, "regular expression"),
        ({"shard": (3, 2)}, "K from 1 to N"),
        ({"retries": 1, "repeat": 2}, "not both"),
        ({"repeat": 1001}, "at most 1,000"),
        ({"env": {"A=b": ""}}, "A name in --env"),
        ({"env": {"PATH": "/bin"}}, "cannot set"),
        ({"env": {"A": "x" * 100_000}}, "at most 96 KiB"),
        ({"outputs": ["../*"]}, "not inside the checkout"),
        ({"output_dir": "kept"}, "needs an --output"),
        ({"inspect_port": 9229}, "runs one file"),
        ({"name": "adds", "update_snapshots": True}, "would drop the snapshots"),
        ({"runner_arguments": ["cart.test.js"]}, "cannot choose files"),
        ({"name": "adds", "runner": "script"}, "with no --name"),
    ],
)
def test_an_option_that_cannot_hold_is_refused(shop, client, node, options, cause):
    with pytest.raises(Refusal, match=cause):
        client.plan(shop, node=node, **options)


def test_a_whole_command_that_may_have_bailed_is_not_the_whole_suite(repo, run, receipt, tmp_path):
    checkout = repo({"a.test.js": FAILING} | manifest(tmp_path, "node --test | cat"))
    result = run(checkout, "FAILED", bail=True)
    assert not result.whole_suite
    assert not receipt(result)["dispatch"]["whole_suite"]
