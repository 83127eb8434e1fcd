"""Coverage agrees with each project's own tool, holds its thresholds, and adds up over reuse."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import cloche
from cloche.core.errors import Refusal
from cloche.core.lcov import Lcov
from cloche.coverage.changes import add_unrun_changes, changed_lines
from cloche.runners.launching import SCRIPTS
from cloche.v1 import result_pb2 as pb
from tests.runners.trees import tree_of  # noqa: F401
from tests.support import NODES, write

SIGN = """exports.sign = (n) => {
  if (n < 0) {
    return 'minus';
  }
  return 'plus';
};
"""
NODE = "const { test } = require('node:test');\n"


def manifest(script, **more):
    return json.dumps({"name": "shop", "scripts": {"test": script}, **more})


@pytest.fixture
def project(repo, installed_repo):
    def create(files, packages=None):
        files = {".gitignore": "node_modules\ncoverage\n*.info\n", **files}
        return installed_repo(packages, files) if packages else repo(files)

    return create


def lines_of(path):
    lcov = Lcov()
    lcov.add(Path(path).read_text())
    return {p: {n: bool(c) for n, c in s.lines.items()} for p, s in lcov.sources.items()}


def own_run(root, command):
    path = os.pathsep.join([f"{root}/node_modules/.bin", str(Path(NODES[24]).parent), "/bin"])
    subprocess.run(["sh", "-c", command], cwd=root, env={"PATH": path}, check=False)
    return lines_of(root / "coverage/lcov.info")


def test_thresholds_under_c8_are_held_against_reused_and_new_files(daemon, project):
    calling = "it('signs', () => {{ require('../src/sign.ts').sign({}); }});".format
    script = "c8 --check-coverage --branches 100 --reporter lcovonly mocha --require tsx/cjs"
    typed = "type Sign = 'minus' | 'plus';\n\n" + SIGN.replace("(n)", "(n: number): Sign")
    files = {
        "package.json": manifest(script),
        "cloche.toml": "isolate = true",
        "src/sign.ts": typed,
    }
    root = project(files | {"test/a.js": calling(-1), "test/b.js": calling(-2)}, "scripts")
    short = daemon.run(root)
    assert (short.verdict, short.counts.files, short.counts.passed) == (pb.VERDICT_FAILED, 2, 2)
    assert "does not meet global threshold (100%)" in short.failures[0].output
    assert not short.HasField("coverage")

    # The thresholds are for the whole call.
    assert daemon.run(root, files=["test/a.js"], options={"coverage": True}).verdict == 1
    write(root, {"test/b.js": calling(1)})
    met = json.loads(daemon.cli("test", "--json", "--lcov", "our.info", cwd=root).stdout)
    assert (met["verdict"], met["whole_suite"]) == ("VERDICT_PASSED", True)
    assert met["counts"]["files_reused"] == 1
    assert lines_of(root / "our.info") == own_run(root, script)
    assert met["coverage"]["lines"] == {"covered": 8, "total": 8}


def test_c8_sees_the_real_run_of_a_runner_that_loads_its_own_modules(daemon, project):
    script = "template-oss-check && c8 --100 jest"
    result = daemon.run(project({"package.json": manifest(script)}, "scripts"))
    assert (result.verdict, result.not_run) == (pb.VERDICT_FAILED, ["template-oss-check"])
    assert "jest: not found" in result.failures[0].message + result.failures[0].output


def test_shards_add_up_and_unrun_changes_are_listed(daemon, project):
    child = "require('node:child_process').execFileSync(process.execPath, ['lib/main.js'])"
    root = project(
        {
            "lib/sign.js": SIGN,
            "lib/main.js": "require('./sign.js').sign(1);\n",
            "test/a.js": f"{NODE}test('a', () => {{ require('../lib/sign.js').sign(-1); }});",
            "test/b.js": f"{NODE}test('b', () => {{ {child}; }});",
        },
    )
    unrun = "exports.zero = () => {\n  // It has no sign.\n  return 0;\n};\n"
    write(root, {"lib/sign.js": SIGN + unrun, "lib/new.js": "// New.\nexports.one = 1;\n"})
    for shard in (1, 2):
        daemon.cli("test", f"--shard={shard}/2", f"--lcov={shard}.info", cwd=root)
    assert [lines_of(root / f"{n}.info")["lib/sign.js"][5] for n in (1, 2)] == [False, True]
    summed = daemon.cli("coverage", "1.info", "2.info", "--lcov", "sum.info", cwd=root)
    whole = daemon.cli("test", "--base", "HEAD", "--lcov", "whole.info", cwd=root).stdout
    assert lines_of(root / "sum.info") == lines_of(root / "whole.info")
    assert summed.stdout.startswith("Coverage: 81.8% of lines (9/11)")
    assert "No test ran 2 changed lines:\n  lib/new.js: 2\n  lib/sign.js: 9\n" in whole
    assert "2 files, 2 reused" in whole
    for words in (["test", "--lcov", "test/a.js"], ["coverage", "test/a.js"]):
        refused = daemon.cli(*words, cwd=root)
        assert (refused.returncode, "other than lcov" in refused.stderr) == (2, True)
    assert (root / "test/a.js").read_text().startswith(NODE)


@pytest.mark.parametrize("provider", ["babel", "v8"])
def test_jest_agrees_with_its_own_report_split_and_whole(daemon, project, provider):
    config = {"collectCoverageFrom": ["lib/**"], "coverageProvider": provider}
    files = {
        "package.json": manifest("jest", jest=config),
        "lib/sign.js": SIGN,
        "lib/unloaded.js": SIGN,
        "a.test.js": "test('a', () => { require('./lib/sign.js').sign(-1); });",
    }
    root = project(files, "jest")
    own = own_run(root, "jest --coverage --cacheDirectory coverage/cache")
    if provider == "v8":
        write(root, {"package.json": manifest("jest | cat", jest=config)})
    done = daemon.cli("test", "--lcov", "our.info", cwd=root)
    assert lines_of(root / "our.info") == own, done.stdout
    assert own["lib/sign.js"][3] > own["lib/sign.js"][5] == own["lib/unloaded.js"][2]


def test_a_line_within_a_statement_takes_the_count_of_its_start(tree_of):  # noqa: F811
    lcov, text = Lcov(), "function f() {{\n  return g(\n    {},\n  ){}\n}}\n".format
    lcov.add("SF:a.js\nFN:1,f\nFNDA:0,f\nDA:2,0\nend_of_record\n")
    trees = (tree_of({"a.js": text(*parts)}) for parts in ((1, ""), (2, ";")))
    add_unrun_changes(coverage := pb.Coverage(), lcov, *trees, ())
    assert [(each.file, each.lines) for each in coverage.unrun_changes] == [("a.js", "3")]


def test_a_replaced_script_keeps_its_thresholds_and_python_checks_its_lcov(daemon, project):
    script = "node --test --experimental-test-coverage --test-coverage-lines=100"
    test = f"{NODE}test('a', () => {{ require('./sign.js').sign(1); }});"
    root = project({"package.json": manifest(script), "sign.js": SIGN, "a.test.js": test})
    with cloche.connect(home=daemon.home.root) as client:
        result = client.test(root, runner="node", node=NODES[24], lcov=root / "coverage/our.info")
        with pytest.raises(Refusal, match="other than lcov"):
            client.test(root, node=NODES[24], lcov=root / "sign.js")
    assert "does not meet threshold" in result.failures[0].output
    assert not lines_of(root / "coverage/our.info")["sign.js"][3]


def test_changed_lines_are_those_added_or_altered():
    old = b"a b c d".split()
    assert list(changed_lines(old, b"a x c d y".split())) == [2, 5]
    assert list(changed_lines(old * 2000, b"a x".split())) == [2]


def test_a_stretch_that_each_record_left_out_stays_unrun_in_their_sum():
    def record(*spans):
        ranges = [{"startOffset": a, "endOffset": b, "count": n} for a, b, n in spans]
        return {"result": [{"url": "a", "functions": [{"functionName": "f", "ranges": ranges}]}]}

    records = [record((0, 90, 1), (10, 50, 0)), record((0, 90, 2), (30, 70, 0))]
    code = "JSON.stringify(require(process.argv[1])(JSON.parse(process.argv[2])))"
    words = [NODES[24], "-p", code, SCRIPTS / "v8-merge.cjs", json.dumps(records)]
    (summed,) = json.loads(subprocess.check_output(words))["result"][0]["functions"]
    spans = [tuple(each.values()) for each in summed["ranges"]]
    assert spans == [(0, 90, 3), (10, 50, 2), (30, 70, 1), (30, 50, 0)]
