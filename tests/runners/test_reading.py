"""What the calls of node:test and tape mean: split where that is safe, and else whole."""

import pytest

from cloche.runners.node import NODE
from cloche.runners.script import SCRIPT
from cloche.runners.tape import TAPE
from tests.runners.trees import call_of, tree_of  # noqa: F401

FILES = dict.fromkeys(["test/a.test.js", "test/B.js", "test/_c.js", "__tests__/d.js"], "")
TESTS = ("test/B.js", "test/_c.js", "test/a.test.js")


@pytest.fixture
def read(tree_of):  # noqa: F811
    def call(command, more=None, runner=NODE, **fields):
        return runner.read(call_of(command, tree_of(FILES | (more or {})), **fields))

    return call


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--test-isolation=none", "share one process"),
        ("--test-global-setup ./global.js", "global set-up"),
        ("--test-reporter=./mine.js", "./mine.js"),
        ("--test-reporter=dot --test-reporter=tap", "differ in number"),
        ("--test-reporter=junit --test-reporter-destination=absent/a.xml", "absent/a.xml"),
        ("--test-rerun-failures=state.json", "earlier run"),
        ("--test-forbid-only", "--test-forbid-only"),
        ("--test-shard=3/2", "no shard"),
        ("--test-timeout=soon", "no number"),
        ("--permission", "--permission"),
    ],
)
def test_what_could_change_the_verdict_runs_whole_and_keeps_its_files(read, options, words):
    reading = read(f"node --expose-gc --test {options}")
    assert words in reading.whole
    assert (reading.files, reading.node_arguments[0]) == (TESTS, "--expose-gc")


def test_a_threshold_is_left_to_the_report(read):
    reading = read("node --test --experimental-test-coverage --test-coverage-lines 90")
    assert (reading.whole, reading.node_arguments, reading.has_thresholds) == ("", (), True)
    assert reading.coverage_tool == ("node", "--test-coverage-lines=90")


def test_a_node_that_is_too_new_or_lacks_an_option_runs_whole(read):
    assert "Node 27" in read("node --test", version=(27, 0)).whole
    assert (
        "no --test-isolation" in read("node --test --test-isolation=process", version=(22, 9)).whole
    )


def test_options_reach_each_file_apart_from_the_parents(read):
    parents = "--test-concurrency 2 --test-reporter spec --watch --test-update-snapshots"
    reading = read(f"node -r ./a.js --test {parents} --import=tsx --test-force-exit")
    assert reading.node_arguments == ("-r", "./a.js", "--import=tsx")
    assert (reading.runner_arguments, reading.whole, reading.filtered) == (
        ("--force-exit",),
        "",
        False,
    )


@pytest.mark.parametrize("option", ["--test-only", "--test-name-pattern=a", "--test-shard=1/2"])
def test_a_filter_is_known_as_one(read, option):
    assert read(f"node --test {option}").filtered


def test_a_time_limit_is_for_the_file_before_node_24(read):
    old, new = (read("node --test --test-timeout 50", version=(major, 16)) for major in (22, 24))
    assert (old.node_arguments, old.runner_arguments) == ((), ("--file-timeout=50",))
    assert (new.node_arguments, new.runner_arguments) == (("--test-timeout", "50"), ())


def test_node_options_count_as_the_command_line_does(read):
    reading = read("node --test", NODE_OPTIONS='--test-reporter=tap --test-only -r "./a b.js"')
    assert reading.variables["NODE_OPTIONS"] == '--test-only -r "./a b.js"'
    assert (reading.filtered, reading.whole) == (True, "")
    assert "coverage" in read("node --test", NODE_OPTIONS="--test-coverage-lines=1").whole
    assert ".env" in read("node --env-file=.env --test", {".env": "NODE_OPTIONS=x"}).whole


def test_a_named_file_gets_the_options_of_a_configuration_file(read):
    config = '{"nodeOptions": {"import": ["a", "b"]}, "test": {"test-isolation": "none"}}'
    reading = read("node --experimental-default-config-file --test", {"node.config.json": config})
    assert reading.node_arguments == ("--import=a", "--import=b")
    assert "configuration file" in reading.whole


def test_tsx_adds_its_loader_and_typescript(read):
    reading = read("tsx --tsconfig t.json --test", {"e.test.ts": ""}, version=(22, 9))
    assert reading.files == ("e.test.ts", *TESTS)
    assert reading.node_arguments[:2] == ("--import", "tsx")
    assert (reading.variables["TSX_TSCONFIG_PATH"], reading.whole) == ("t.json", "")


@pytest.mark.parametrize("runner", [NODE, TAPE])
def test_node_runs_one_file_as_it_resolves_it(read, runner):
    assert read("node test/B", runner=runner).files == ("test/B.js",)
    assert read("node test/B.js --fast", runner=runner).whole
    assert read("node absent.js", runner=runner).whole


@pytest.mark.parametrize("runner", [NODE, TAPE, SCRIPT])
def test_a_project_with_no_script_has_the_default_names(read, runner):
    more = {"e.test.ts": "", "test/e.d.ts": ""}
    old, new = (read("node", more, runner, version=(major, 16)) for major in (20, 24))
    assert (old.files, old.filtered) == (("__tests__/d.js", *TESTS), True)
    assert (new.files, new.filtered) == (("__tests__/d.js", "e.test.ts", *TESTS), False)


@pytest.mark.parametrize(
    ("command", "more", "files"),
    [
        ("borp -C --reporter gh", {}, ("test/a.test.js",)),
        ("borp -p 'test/*.js' -i '**/B.js'", {}, TESTS[1:]),
        ("borp 'test/*.js' '!test/_*'", {}, ("test/B.js", "test/a.test.js")),
        ("borp", {".borp.yaml": "files:\n  - test/B.js\n"}, ("test/B.js",)),
        ("borp -T", {"tsconfig.json": ""}, ("test/a.test.js",)),
    ],
)
def test_borp_finds_its_files(read, command, more, files):
    reading = read(command, more)
    assert (reading.files, reading.whole) == (files, "")


@pytest.mark.parametrize(
    ("command", "more", "words"),
    [
        ("borp -C --check-coverage", {}, "threshold"),
        ("borp", {".borp.yml": "coverage: {check-coverage: true}"}, "threshold"),
        ("borp", {".borp.yaml": "files: {"}, "configuration file"),
        ("borp", {"tsconfig.json": ""}, "compile"),
        ("borp", {"e.test.ts": ""}, "TypeScript files"),
        ("borp -r mine", {}, "mine"),
        ("borp --new", {}, "--new"),
        ("borp absent.js", {}, "absent.js"),
    ],
)
def test_borp_runs_whole_where_it_judges_or_builds(read, command, more, words):
    assert words in read(command, more).whole


def test_borps_options_become_nodes(read):
    assert read("borp --expose-gc").node_arguments == ("--expose-gc", "--test-timeout=30000")
    assert "--file-timeout=9" in read("borp -t 9", version=(22, 16)).runner_arguments
    assert read("borp --no-timeout").node_arguments == ()


def test_tape_keeps_its_order_and_its_preloads(read):
    reading = read("tape -r ./x --no-only __tests__/d 'test/*.js'", runner=TAPE)
    assert reading.files == ("__tests__/d.js", "test/_c.js", "test/a.test.js", "test/B.js")
    assert reading.runner_arguments == ("--command", "--require=./x")
    assert (reading.variables, reading.whole) == ({"NODE_TAPE_NO_ONLY_TEST": "true"}, "")


@pytest.mark.parametrize("words", ["absent.js", "--strict 'no/*.js'", "-i x test/B.js", "--new"])
def test_tape_runs_whole_where_it_would_fail_or_choose(read, words):
    assert read(f"tape {words}", runner=TAPE).whole
