"""Which files a request runs, and how, as `Admit` reports it."""

import json
import os

import pytest

from cloche.v1 import dispatch_pb2 as pb
from tests.plans.plans import empty, package, paths
from tests.support import PASSING, write

FOUND = ["a-test.cjs", "lib/__tests__/x.js", "lib/b.test.mjs", "test-c.js", "test/deep/d.js"]


def test_default_discovery_finds_the_usual_names(admit, repo):
    others = [".hidden/a.test.js", "contest.js", "lib/b.js", "test/data.json", "test/types.d.ts"]
    root = repo(empty(*FOUND, *others, "node_modules/x/test.js"))
    dispatch = admit(root)
    assert (paths(dispatch), dispatch.whole_suite) == (FOUND, True)
    below = admit(root / "lib")
    assert (paths(below), below.groups[0].directory, below.whole_suite) == (
        FOUND[1:3],
        "lib",
        False,
    )


def test_typescript_is_found_only_by_a_node_that_runs_it(admit, repo):
    root = repo(empty("a.test.js", "b.test.ts"))
    assert paths(admit(root)) == ["a.test.js", "b.test.ts"]
    old = admit(root, major=20)
    assert (paths(old), old.whole_suite) == (["a.test.js"], False)


def test_finding_nothing_is_no_refusal(admit, repo):
    assert not admit(repo(empty("index.js"))).groups


def test_patterns_are_files_directories_and_globs(admit, repo, tmp_path):
    root = repo(empty(*FOUND, "x/[id].js", "x/i.js"))
    (tmp_path / "alias").symlink_to(root)
    patterns = ["../x/[id].js", ".", "**/*.mjs", f"{tmp_path}/alias/test/**/*.{{js,ts}}"]
    assert paths(admit(root / "lib", patterns=patterns)) == [*FOUND[1:3], FOUND[4], "x/[id].js"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"files": ["absent.js"]}, "FILE_MISSING"),
        ({"files": ["*.js"]}, "FILE_MISSING"),
        ({"files": ["lib"]}, "FILE_MISSING"),
        ({"files": ["dist/a.js"]}, "FILE_IGNORED"),
        ({"files": ["a.js", "./lib/../a.js"]}, "FILE_DUPLICATED"),
        ({"files": ["a.js", "twin.js"]}, "FILE_DUPLICATED"),
        ({"files": ["../a.js"]}, "FILE_OUTSIDE_WORLD"),
        ({"files": ["out/a.js"]}, "FILE_OUTSIDE_WORLD"),
        ({"files": [""]}, "INVALID_REQUEST"),
        ({"patterns": ["absent.js"]}, "FILE_MISSING"),
        ({"patterns": ["dist"]}, "FILE_IGNORED"),
        ({"patterns": ["out/*.js"]}, "FILE_OUTSIDE_WORLD"),
        ({"patterns": ["/absent/a.js"]}, "FILE_OUTSIDE_WORLD"),
        ({"patterns": ["a.js", "*.ts"]}, "PATTERN_UNMATCHED"),
        ({"patterns": ["lib"]}, "PATTERN_UNMATCHED"),
        ({"patterns": ["{1..9999999}"]}, "INVALID_REQUEST"),
        ({"patterns": ["*a" * 30]}, "INVALID_REQUEST"),
        ({"patterns": ["a.js"] * 10_001}, "TOO_MANY_FILES"),
        ({"files": ["a.js"], "runner": pb.RUNNER_JEST}, "RUNNER_MISSING"),
    ],
)
def test_a_bad_name_is_refused_with_its_own_reason(refused, repo, fields, expected):
    root = repo(empty("a.js", "lib/b.js", "dist/a.js") | {".gitignore": "dist\n"}, commit=False)
    (root / "twin.js").symlink_to("a.js")
    (root / "out").symlink_to("..")
    assert refused(root, **fields)[0] == expected


def test_a_test_file_whose_name_is_not_text_is_refused(refused, repo):
    root = repo(empty(os.fsdecode(b"\xff.test.js")), commit=False)
    assert "not UTF-8" in refused(root)[1]


def test_a_glob_is_expanded_as_the_shell_would_only_without_quotes(admit, repo):
    root = repo(empty("t/a.js", "t/x/b.js", "t/x/y/c.js"))
    write(root, {"package.json": package("node --test t/**/*.js")})
    assert paths(admit(root)) == ["t/x/b.js"]
    write(root, {"package.json": package("node --test 't/**/*.js'")})
    assert paths(admit(root)) == ["t/a.js", "t/x/b.js", "t/x/y/c.js"]


def test_borp_takes_its_files_from_its_configuration(admit, repo):
    config = "files:\r\n  - 't/*.js'\r\n  # none\r\n  - \"!t/b*.js\"\r\nreporters:\r\n  - spec\r\n"
    files = {"package.json": package("borp"), ".borp.yaml": config}
    assert paths(admit(repo(files | empty("t/a.js", "t/b.js", "u/c.js")))) == ["t/a.js"]


@pytest.mark.parametrize(
    "workspace",
    [
        {"package.json": package(workspaces=["packages/*"])},
        {"package.json": package(workspaces={"packages": ["packages/*"]})},
        {"package.json": package(), "pnpm-workspace.yaml": "\ufeff'packages':\r\n [packages/*]"},
    ],
)
def test_a_workspace_package_runs_in_its_directory_with_its_runner(admit, repo, workspace):
    files = workspace | empty("test/r.js", "packages/a/test/a.js", "packages/b/spec/b.js")
    files |= empty("packages/b/test/unused.js", "node_modules/tape/package.json")
    files["packages/a/package.json"] = package("node --test")
    files["packages/b/package.json"] = package("tape spec/*.js")
    root = repo(files)
    dispatch = admit(root)
    assert [(group.directory, group.runner, len(group.files)) for group in dispatch.groups] == [
        ("packages/a", pb.RUNNER_NODE, 1),
        ("packages/b", pb.RUNNER_TAPE, 1),
        ("", pb.RUNNER_NODE, 1),
    ]
    assert dispatch.whole_suite
    assert list(admit(root, files=["packages/b/spec/b.js"]).groups) == [dispatch.groups[1]]


def test_a_fixture_package_is_not_a_project(admit, repo):
    files = {"package.json": package("node --test"), "fixtures/app/package.json": package("ava")}
    assert paths(admit(repo(files | empty("a.test.js")))) == ["a.test.js"]


def test_cloche_toml_sets_files_arguments_and_variables(admit, repo):
    settings = (
        '\ufefffiles = ["checks/**/*.js"]\r\nexclude = ["checks/fixtures"]\r\nrunner = "script"\r\n'
        'node_arguments = ["--import", "./up.js"]\r\n[env]\r\nMODE = "unit"\r\n'
    )
    files = {"cloche.toml": settings, "package.json": package("ava")}
    dispatch = admit(repo(files | empty("checks/a.js", "checks/fixtures/b.js", "c.test.js")))
    (group,) = dispatch.groups
    assert (paths(dispatch), group.runner) == (["checks/a.js"], pb.RUNNER_SCRIPT)
    assert (group.node_arguments, group.variables) == (["--import", "./up.js"], {"MODE": "unit"})
    assert (dispatch.whole_suite, dispatch.not_run) == (False, ["ava"])


@pytest.mark.parametrize(
    ("settings", "mention"),
    [
        ("runer = 'node'", "Did you mean `runner`"),
        ("runner = 'Jest'", "Did you mean `jest`"),
        ("programs = ['/usr/bin/git']", "unknown key"),
        ("files = 'a.js'", "list of strings"),
        ("files = [", "not valid TOML"),
        ("node_arguments = ['--test_only']", "--test_only"),
        ("node_arguments = ['--test-force-exit']", "--test-force-exit"),
        ("node_arguments = ['-e', '0']", "cannot hold -e"),
        ("node_arguments = ['other.js']", "not a whole option"),
        ("node_arguments = ['--import tsx']", "not a whole option"),
        ("env = { NODE_OPTIONS = '\"--test-reporter=tap\"' }", "--test-reporter"),
        ("env = { NODE_TEST_CONTEXT = 'child' }", "NODE_TEST_CONTEXT"),
        ('env = { A = "\\u0000root" }', "table of strings"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(refused, repo, settings, mention):
    why, message = refused(repo({"cloche.toml": settings, "a.test.js": ""}, commit=False))
    assert why == "PROJECT_INVALID"
    assert mention in message


@pytest.mark.parametrize(
    "files",
    [
        {"cloche.toml": "node_arguments = ['--test-name-pattern=x']"},
        {"cloche.toml": "env = { NODE_OPTIONS = '--test-skip-pattern x' }"},
        {"package.json": package("node --test --test-name-pattern=x")},
    ],
)
def test_a_run_that_leaves_tests_out_is_not_the_whole_suite(admit, repo, files):
    dispatch = admit(repo(files | empty("a.test.js")))
    assert (paths(dispatch), dispatch.whole_suite) == (["a.test.js"], False)


def test_a_variable_reaches_the_tests_and_their_children(daemon, repo):
    check = "require('assert').equal(require('child_process').execSync('node -p ready'), '1\\n');"
    files = {"a.test.js": check + PASSING, "up.js": "globalThis.ready = process.env.READY;"}
    files["cloche.toml"] = "env = { NODE_OPTIONS = '-r ./up.js', READY = '1' }"
    assert daemon.run(repo(files)).counts.passed == 1


@pytest.mark.parametrize("script", ["tap test/*.js", "jest", "node --test dist/a.js && borp x.js"])
def test_a_named_node_test_file_runs_whatever_else_the_script_needs(admit, repo, script):
    root = repo({"package.json": package(script), "a.js": PASSING})
    assert admit(root, files=["a.js"]).groups[0].runner == pb.RUNNER_NODE


def test_a_named_directory_outside_the_projects_globs_gives_the_usual_names(admit, repo):
    root = repo({"package.json": package("borp unit/*.js")} | empty("unit/a.js", "e2e/b.test.js"))
    assert paths(admit(root, patterns=["e2e"])) == ["e2e/b.test.js"]


def test_a_named_file_runs_as_a_discovered_one(admit, repo):
    root = repo({"package.json": package("MODE=x borp --expose-gc"), "a.test.js": ""})
    (group,) = admit(root).groups
    assert (group.node_arguments[0], group.variables["MODE"]) == ("--expose-gc", "x")
    assert list(admit(root, files=["a.test.js"]).groups) == [group]


def test_a_file_that_two_calls_have_runs_twice_under_two_names(admit, repo):
    root = repo({"package.json": package("node --test && node --expose-gc --test"), "test.js": ""})
    for dispatch in (admit(root), admit(root, files=["test.js"])):
        assert [group.files[0].label for group in dispatch.groups] == ["", "test.js #2"]
    assert admit(root).whole_suite


@pytest.mark.parametrize(
    ("script", "not_run", "is_whole"),
    [
        ("eslint . && node --expose-gc --test", ["eslint ."], True),
        ("mv built there && node --expose-gc --test", ["mv built there"], False),
        (
            "absent && npx wrap fail && npx wrap node --expose-gc --test",
            ["absent", "wrap fail", "wrap node --expose-gc --test"],
            False,
        ),
        (
            "node build.js && node --expose-gc --test && sleep 9",
            ["node build.js", "sleep 9"],
            False,
        ),
        (
            "node wrap.js node --expose-gc --test && jest",
            ["node wrap.js node --expose-gc --test", "jest"],
            False,
        ),
    ],
)
def test_a_chosen_runner_keeps_its_arguments_and_names_the_rest(
    admit, repo, script, not_run, is_whole
):
    wrap = "require('child_process').spawnSync('node', process.argv.slice(3), { stdio: 'inherit' })"
    files = {"package.json": package(script), "a.test.js": "", "wrap.js": wrap, "build.js": "fail"}
    files["node_modules/wrap/package.json"] = '{"bin": "wrap.js"}'
    files["node_modules/wrap/wrap.js"] = f"#!/usr/bin/env node\n{wrap}"
    root = repo(files | {".gitignore": "node_modules"})
    (root / "node_modules/wrap/wrap.js").chmod(0o755)
    (root / "node_modules/.bin").mkdir()
    (root / "node_modules/.bin/wrap").symlink_to("../wrap/wrap.js")
    dispatch = admit(root, runner=pb.RUNNER_NODE)
    assert [group.node_arguments for group in dispatch.groups] == [["--expose-gc"]]
    assert (dispatch.not_run, dispatch.whole_suite) == (not_run, is_whole)


@pytest.mark.parametrize(
    "script",
    [
        "absent test || node --expose-gc --test",
        "npm run either",
        "sh either.sh",
        "export PATH=$PATH:bin && own",
        "npx shared",
    ],
)
def test_a_survey_answers_no_program_that_leads_to_the_runner(admit, repo, script):
    call = "node --expose-gc --test"
    scripts = {"test": script, "other": "absent test", "either": f"absent || {call}"}
    programs = dict.fromkeys(("bin/own", "node_modules/shared/run"), f"#!/bin/sh\n{call}\n")
    files = {
        "package.json": json.dumps({"scripts": scripts}),
        "either.sh": f"if command -v absent; then absent test; else {call}; fi",
        "node_modules/shared/package.json": '{"bin": "run"}',
        "a.test.js": "",
        ".gitignore": "node_modules",
    }
    root = repo(files | programs)
    for path in programs:
        (root / path).chmod(0o755)
    (root / "node_modules/.bin").mkdir()
    (root / "node_modules/.bin/shared").symlink_to("../shared/run")
    dispatch = admit(root, runner=pb.RUNNER_NODE)
    assert [group.node_arguments for group in dispatch.groups] == [["--expose-gc"]]
