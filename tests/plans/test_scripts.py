"""Scripts are run and not read: what is split, what runs whole, and what a step does."""

import json
import shutil

import pytest

from cloche.v1 import result_pb2 as pb
from tests.plans.plans import package, paths
from tests.support import FAILING, PASSING, git, wait_until, write

COPY = "require('node:fs').cpSync('src', 'dist', { recursive: true });"
BUILT = {
    "package.json": package("node build.js && node --test dist/*.js"),
    ".gitignore": "dist\n",
    "build.js": COPY,
    "src/a.js": PASSING,
}
WRAP = """const [program, ...words] = process.argv.slice(2);
const { spawnSync } = require('node:child_process');
process.exit(spawnSync(program, words, { stdio: 'inherit' }).status);"""


def planned(daemon, result):
    """The plan, whenever it was committed."""
    found = daemon.call("GetOperation", operation_id=result.operation_id)
    return found.plan if found.HasField("plan") else found.dispatch


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("node --test; echo done", ""),
        ("node --test > /dev/null 2>&1", ""),
        ("node --test && rm -rf tmp", ""),
        ("sh -c 'env A=1 node --test' || true", ""),
        ("node wrap.js node --test", "`node wrap.js node --test` starts the runner"),
        ("node --test | cat", "redirected"),
        ("node --test > report.txt", "redirected"),
        ("sleep 20 & node --test", "`sleep 20` is still running"),
        ("node --test && node wrap.js true", "`node wrap.js true` follows the tests"),
        ("node --test && [ ! -e leak ]", "looks at what they may leave"),
        (": > log && node --test && [ ! -s log ]", "looks at what they may leave"),
        ("node --test && ! ls | grep leak", "looks at what they may leave"),
        ("git config --global a.b c && node --test", "leaves .gitconfig outside"),
        ("A=$HOME/x node --test && sh -c 'echo *.js'", ""),
        ("umask 077 && node --test", "other limits"),
        ("env -u TZ node --test", "fewer variables"),
        (
            "mkdir node_modules && cp a.test.js node_modules/test.js && cd node_m* && node --test",
            "outside the source",
        ),
        ("touch /tmp/seed && node --test", "leaves seed outside the checkout"),
        ("node start.js", "`node start.js` starts the runner"),
        ("node -e 'require(`./a.test.js`)'", "runs tests by itself"),
    ],
)
def test_a_call_is_split_only_where_nothing_can_judge_it(daemon, repo, script, why):
    start = "require('node:child_process').spawnSync(process.execPath, ['--test']);"
    files = {"package.json": package(script), "wrap.js": WRAP, "start.js": start}
    root = repo(files | {"a.test.js": PASSING})
    result = daemon.run(root)
    (group,) = planned(daemon, result).groups
    assert (result.verdict, result.counts.passed, result.whole_suite) == (
        pb.VERDICT_PASSED,
        1,
        True,
    )
    assert bool(group.command) == bool(why)
    assert why in group.why_whole
    assert daemon.run(root).counts.files_reused == 1
    write(root, {"a.test.js": FAILING})
    assert daemon.run(root).verdict == pb.VERDICT_FAILED


def test_admission_stops_at_the_first_step_and_then_reuses_it(daemon, admit, repo):
    root = repo(BUILT | {"build.js": f"{COPY} // {id(repo)}"})
    before = admit(root)
    assert (before.unplanned.first_steps, paths(before)) == (["node build.js"], [])
    result = daemon.run(root)
    assert [(s.command, s.reused) for s in planned(daemon, result).steps] == [
        ("node build.js", False)
    ]
    write(root, {"README.md": "new"})
    after = admit(root)
    assert (paths(after), [step.reused for step in after.steps]) == (["dist/a.js"], [True])
    assert admit(root, fresh=True).HasField("unplanned")
    write(root, {"src/b.js": PASSING})
    assert admit(root).HasField("unplanned")


def test_a_layer_has_removals_renames_links_modes_and_dependencies(daemon, repo):
    build = (
        "rm old.js && mv lib moved && ln -s moved linked && chmod +x tool && mkdir empty"
        " && mkdir node_modules/made && echo 'module.exports = 2' > node_modules/made/index.js"
        " && rm -r node_modules/gone && node --test && rm moved/x.js"
    )
    test = """const fs = require('node:fs'), assert = require('node:assert');
        require('node:test')('sees the layer', () => {
          assert.deepEqual([require('./linked/x.js'), require('made'), require('kept')], [1, 2, 3]);
          const paths = ['old.js', 'lib', 'node_modules/gone', 'empty'];
          assert.deepEqual(paths.filter(fs.existsSync), ['empty']);
          fs.accessSync('tool', fs.constants.X_OK);
        });"""
    files = {"package.json": package(build), "a.test.js": test, "old.js": "", "tool": ""}
    files |= {"lib/x.js": "module.exports = 1", "node_modules/gone/index.js": ""}
    files |= {".gitignore": "node_modules", "node_modules/kept/index.js": "module.exports = 3"}
    root = repo(files)
    for profile in ("default", "landlock"):
        result = daemon.run(root, profile=profile)
        assert result.verdict == pb.VERDICT_PASSED, result
        assert planned(daemon, result).groups[0].HasField("layer")


def test_a_failed_step_shows_its_words_and_counts_no_test(daemon, repo):
    build = "console.error('src/a.ts(1,2): error TS2322'); process.exit(2);"
    result = daemon.run(repo(BUILT | {"build.js": build}))
    (failure,) = result.failures
    assert (result.verdict, result.counts) == (pb.VERDICT_FAILED, pb.Counts())
    assert failure.message == "`node build.js` exited with code 2."
    assert "error TS2322" in failure.output


def test_a_step_is_under_the_runs_deadline_limits_progress_and_cancel(daemon, repo):
    root = repo({"package.json": package("sleep 100 && node --test"), "a.test.js": PASSING})
    operation_id = daemon.dispatch(root).operation_id
    wait_until(lambda: next(daemon.call("WatchOperation", operation_id=operation_id)).running)
    assert daemon.call("CancelOperation", operation_id=operation_id).cancelled
    *_, last = daemon.call("WatchOperation", operation_id=operation_id)
    assert last.result.verdict == pb.VERDICT_CANCELLED
    for limit in ({"deadline_ms": 5000}, {"file_timeout_ms": 1000}):
        result = daemon.run(root, **limit)
        assert (result.verdict, result.whole_suite and result.counts.files) == (
            pb.VERDICT_TIMED_OUT,
            0,
        )
        assert result.failures


def test_a_project_tested_from_an_ignored_build_verifies_for_its_commit(daemon, repo, tmp_path):
    root = repo(BUILT)
    result = daemon.run(root, rev="HEAD")
    receipt, key = tmp_path / "receipt.json", tmp_path / "key.pem"
    receipt.write_text(daemon.call("GetOperation", operation_id=result.operation_id).receipt)
    key.write_text(daemon.call("DescribeDaemon").public_key)
    verify = "verify", "--receipt", receipt, "--key", key, "--rev", "HEAD"
    assert "VERIFIED: the whole suite" in daemon.cli(*verify, cwd=root).stdout
    write(root, {"src/a.js": FAILING})
    git(root, "commit", "--all", "--message", "break")
    assert daemon.cli(*verify, cwd=root).returncode == 1


def test_make_builds_again_over_a_stale_tracked_output(daemon, repo):
    files = {"package.json": package("make && node --test out.js"), "out.js": PASSING}
    root = repo(files | {"Makefile": "out.js: in.js\n\tcp in.js out.js\n", "in.js": FAILING})
    assert daemon.run(root).counts.failed == 1


def test_a_named_file_gets_only_the_steps_before_its_call(daemon, repo):
    script = (
        "absent-tool && node build.js && node --test dist/*.js && node fails.js && node --test b.js"
    )
    root = repo(BUILT | {"package.json": package(script), "fails.js": "fail", "b.js": PASSING})
    result = daemon.run(root, patterns=["dist/a.js"])
    assert (result.verdict, result.counts.passed, result.whole_suite) == (
        pb.VERDICT_PASSED,
        1,
        False,
    )
    assert result.not_run == ["absent-tool", "node fails.js"]
    assert daemon.run(root, files=["b.js"]).verdict == pb.VERDICT_FAILED
    assert daemon.run(root, files=["dist/typo.js"]).verdict != pb.VERDICT_PASSED
    assert (
        daemon.run(repo(BUILT), files=["dist/typo.js"], fresh=True).error.reason == "FILE_MISSING"
    )


@pytest.mark.parametrize("program", ["tsc", "absent-tool"])
def test_a_named_file_goes_without_a_step_whose_program_is_not_installed(daemon, repo, program):
    build = f"require('node:child_process').execFileSync('{program}');"
    root = repo({"package.json": package("node build.js && node --test"), "build.js": build})
    write(root, {"test.js": PASSING})
    result = daemon.run(root, files=["test.js"])
    assert (result.verdict, result.not_run) == (pb.VERDICT_PASSED, ["node build.js"])
    assert daemon.run(root).verdict == pb.VERDICT_FAILED


@pytest.mark.parametrize("runner", ["node --test", "node wrap.js node --test"])
def test_checks_are_left_out_and_named_until_they_are_asked_for(daemon, repo, runner):
    script = f"eslint . && tsc --noEmit && {runner} && npx prettier --check . && npm audit"
    root = repo({"package.json": package(script), "a.test.js": PASSING, "wrap.js": WRAP})
    for _ in range(2):
        result = daemon.run(root)
        assert (result.verdict, result.whole_suite) == (pb.VERDICT_PASSED, True)
        assert result.not_run == ["eslint .", "tsc --noEmit", "npx prettier --check .", "npm audit"]
    checked = daemon.run(root, options={"checks": True})
    assert checked.verdict == pb.VERDICT_FAILED
    assert "eslint: not found" in checked.failures[0].output


@pytest.mark.parametrize(
    ("source", "is_call"),
    [
        ("import {\n  test,\n} from 'node:test';", True),
        ("const url = 'http://a'; const { test } = require('node:test');", True),
        ("fs.writeFileSync('a.js', `\nconst test = require('node:test');\n`);", False),
        ("/* require('node:test') */ write(\"require('tape')\");", False),
        ("const { run } = require('node:test'); run({ files });", False),
    ],
)
def test_a_file_is_a_call_only_if_it_really_loads_a_runner(admit, repo, source, is_call):
    dispatch = admit(repo({"package.json": package("node a.js"), "a.js": source}))
    assert dispatch.HasField("unplanned") != is_call


def test_a_check_that_writes_is_a_step(admit, repo):
    root = repo({"package.json": package("eslint --fix . && node --test")})
    assert admit(root).unplanned.first_steps == ["eslint --fix ."]


def test_another_script_runs_in_place_of_test(daemon, refused, repo):
    scripts = {"test": "node --test a.js", "e2e": "node --test b.js"}
    root = repo(
        {"package.json": json.dumps({"scripts": scripts}), "a.js": FAILING, "b.js": PASSING}
    )
    result = daemon.run(root, options={"script": "e2e"})
    assert (result.verdict, result.whole_suite) == (pb.VERDICT_PASSED, False)
    assert "'e2e', 'test'" in refused(root, options={"script": "e2"})[1]


def test_strict_runs_a_plain_script_and_refuses_one_with_a_step(daemon, refused, repo):
    plain = repo({"package.json": package("eslint . && node --test"), "a.test.js": PASSING})
    assert daemon.run(plain, profile="strict").verdict == pb.VERDICT_PASSED
    assert "has the step `node build.js`" in refused(repo(BUILT), profile="strict")[1]


def test_a_step_with_outside_effects_runs_once(daemon, repo, tmp_path):
    write(daemon.home.profiles, {"open.toml": f"read_only = [{json.dumps(str(tmp_path))}]"})
    result = daemon.run(repo(BUILT), profile="open")
    found = daemon.call("GetOperation", operation_id=result.operation_id)
    assert (result.counts.passed, found.dispatch.groups[0].command) == (1, ["npm", "test"])


def test_npms_variables_and_path_order_reach_a_test(daemon, repo):
    test = """const assert = require('node:assert'), { env } = process;
        require('node:test')('is under npm', () => {
          assert.equal(env.PATH.split(':')[0], `${process.cwd()}/node_modules/.bin`);
          assert.equal(env.npm_package_json, `${process.cwd()}/package.json`);
          assert.deepEqual([env.CI, env.NODE_OPTIONS, env.TURBO_FORCE], [, , ,].fill());
          assert.doesNotMatch(JSON.stringify(env), /CLOCHE|\\.cloche/);
        });"""
    root = repo({"package.json": package("node --test"), "a.test.js": test})
    for profile in ("default", "landlock"):
        assert (result := daemon.run(root, profile=profile)).verdict == pb.VERDICT_PASSED, result


def test_a_workspace_builds_and_tests_only_what_an_edit_reaches(daemon, admit, repo):
    files = {"package.json": package(workspaces=["p/*"]), ".gitignore": "dist\nnode_modules\n"}
    for name, needs in {"core": {}, "leaf": {"core": "*"}, "other": {}}.items():
        uses = "require('core/dist/value.js');" if needs else ""
        own = {"src/a.js": f"// {name}\n{uses}{PASSING}", "src/value.js": "", "build.js": COPY}
        own["package.json"] = package("node build.js && node --test dist/a.js", dependencies=needs)
        files |= {f"p/{name}/{path}": text for path, text in own.items()}
    root = repo(files)
    (root / "node_modules").mkdir()
    (root / "node_modules/core").symlink_to("../p/core")

    def run(edit):
        write(root, edit)
        result = daemon.run(root)
        assert (result.verdict, result.counts.passed, result.whole_suite) == (
            pb.VERDICT_PASSED,
            3,
            True,
        )
        built = [step.directory for step in planned(daemon, result).steps if not step.reused]
        return built, [file.path for file in result.files if not file.reused_from]

    assert run({})[0] == ["p/core", "p/leaf", "p/other"]
    assert run({"README.md": "new"}) == ([], [])
    assert run({"p/leaf/src/a.js": files["p/leaf/src/a.js"] + ";"}) == (
        ["p/leaf"],
        ["p/leaf/dist/a.js"],
    )
    assert run({"p/core/src/value.js": ";"}) == (["p/core"], ["p/leaf/dist/a.js"])


def test_a_plan_is_not_reused_under_another_profile(daemon, repo):
    write(daemon.home.profiles, {"all.toml": "env = { MORE = 'b.js' }"})
    root = repo(
        {"package.json": package("node --test a.js $MORE"), "a.js": PASSING, "b.js": FAILING}
    )
    assert daemon.run(root).verdict == pb.VERDICT_PASSED
    assert daemon.run(root, profile="all").verdict == pb.VERDICT_FAILED


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("pnpm --color -r run test", ["p/b", "p/a", "p/c"]),
        ("pnpm --filter '@x/*' --filter '!c' test", ["p/b", "p/a"]),
        ("pnpm -F a... test", ["p/b", "p/a"]),
        ("pnpm -C p/c test && yarn workspace @x/b test", ["p/c", "p/b"]),
        ("pnpm --filter '[main]' test", None),
    ],
)
def test_npm_stands_in_for_a_package_manager_that_the_host_lacks(daemon, repo, script, expected):
    files = {"package.json": package(script), "pnpm-workspace.yaml": "packages: ['p/**', '!p/d']"}
    for name in "abcd":
        needs = {"@x/b": "*"} if name == "a" else {}
        files[f"p/{name}/package.json"] = package("sleep 0", name=f"@x/{name}", dependencies=needs)
    result = daemon.run(repo(files))
    if expected:
        assert [step.directory for step in planned(daemon, result).steps] == expected
    else:
        assert "npm install --global pnpm" in result.failures[0].output


def test_a_packages_script_may_run_files_outside_its_directory(daemon, repo):
    files = {"p/package.json": package("node --test a.js ../shared.js"), "p/a.js": PASSING}
    result = daemon.run(repo(files | {"shared.js": FAILING}) / "p")
    assert (result.counts.passed, result.counts.failed) == (1, 1)


def test_a_native_build_tool_does_not_make_every_file_an_input(daemon, admit, repo):
    root = repo({"package.json": package("./copy a.js b.js && node --test b.js"), "a.js": PASSING})
    shutil.copy(shutil.which("cp"), root / "copy")
    assert daemon.run(root).verdict == pb.VERDICT_PASSED
    write(root, {"README.md": "new"})
    assert paths(admit(root)) == ["b.js"]


@pytest.mark.parametrize("exclude", ["b.test.js", "nothing"])
def test_cloche_toml_hides_no_failure_of_the_script(daemon, repo, exclude):
    files = {"package.json": package("node --test && npm run missing"), "a.test.js": PASSING}
    files |= {"b.test.js": PASSING, "cloche.toml": f"exclude = ['{exclude}']"}
    assert daemon.run(repo(files)).verdict == pb.VERDICT_FAILED


def test_a_build_that_failed_once_is_not_taken_for_the_scripts_test(daemon, repo):
    files = {
        "package.json": package("sh test.sh"),
        "test.sh": "node build.js && node --test dist/*",
    }
    root = repo(BUILT | files | {"build.js": "fail"})
    assert daemon.run(root).verdict == pb.VERDICT_FAILED
    write(root, {"build.js": COPY})
    assert daemon.run(root, files=["dist/a.js"]).verdict == pb.VERDICT_PASSED


def test_a_server_of_another_package_stays_up_for_the_tests(daemon, repo):
    files = {"package.json": package("npm test --prefix a & sleep 1; npm test --prefix b")}
    files |= {"a/package.json": package("sleep 30"), "b/package.json": package("node --test")}
    result = daemon.run(repo(files | {"b/test.js": PASSING}))
    assert planned(daemon, result).groups[0].command == ["npm", "test"]


def test_a_script_has_its_profiles_programs(daemon, repo, tmp_path):
    program = shutil.copy(shutil.which("false"), tmp_path / "judge")
    write(daemon.home.profiles, {"more.toml": f"programs = [{json.dumps(str(program))}]"})
    script = "if command -v judge; then judge; fi && node --test"
    root = repo({"package.json": package(script), "test.js": PASSING})
    assert daemon.run(root).verdict == pb.VERDICT_PASSED
    assert daemon.run(root, profile="more").verdict == pb.VERDICT_FAILED


def test_an_unknown_runner_that_writes_a_snapshot_fails(daemon, repo):
    runner = """const fs = require('node:fs'), file = 'test/__snapshots__/a.snap';
        fs.mkdirSync('test/__snapshots__', { recursive: true });
        if (!fs.existsSync(file)) fs.writeFileSync(file, '1');"""
    root = repo({"package.json": package("node test/all.js"), "test/all.js": runner})
    assert [failure.file for failure in daemon.run(root).failures] == ["test/__snapshots__/a.snap"]
    write(root, {"test/__snapshots__/a.snap": "1"})
    assert daemon.run(root).verdict == pb.VERDICT_PASSED


def test_a_check_is_known_by_its_name_whatever_it_is_written_in(daemon, repo):
    files = {"package.json": package("eslint . && node --test"), "test.js": PASSING}
    root = repo(
        files | {"node_modules/.bin/eslint": "#!/bin/sh\necho untidy; exit 1"}, commit=False
    )
    (root / "node_modules/.bin/eslint").chmod(0o755)
    result = daemon.run(root)
    assert (result.verdict, result.not_run) == (pb.VERDICT_PASSED, ["eslint ."])
    assert "untidy" in daemon.run(root, options={"checks": True}).failures[0].output
