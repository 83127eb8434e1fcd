"""What a `.git` in the sandbox means for verdicts, reuse, steps, uploads and gates."""

import json

import cloche
from cloche.v1 import result_pb2 as pb
from tests.support import PASSING, git, write
from tests.worlds.accepting import commit

ASKING = """
const { execSync } = require('node:child_process');
const git = (words) => execSync(`git ${words}`, { encoding: 'utf8', cwd: __dirname }).trim();
require('node:test')('asks', () => {
  const said = [git('rev-parse HEAD'), git('branch --show-current'), git('ls-files --full-name')];
  console.log(JSON.stringify([git('rev-parse --show-prefix'), ...said]));
});
"""
PROBING = f"require('node:assert').ok(require('node:fs').statSync('.git').isDirectory());{PASSING}"
# Each of these depends on the whole world, since its paths may not say what they reach.
LINKING = "require('node:fs').symlinkSync('.', 'up');"
WAYS_IN = {
    "through": "fs.symlinkSync('.', 'up'); fs.readFileSync('up/.git/HEAD');",
    "straight": "fs.symlinkSync('.git', 'in'); fs.readFileSync('in/index');",
    "aliased": "fs.symlinkSync('../.git/index', 'app/in'); fs.readFileSync('app/in');",
    "moved": "fs.renameSync('.git', 'in'); fs.readFileSync('in/index');",
    "entered": "process.chdir('.git'); fs.readFileSync('/proc/self/cwd/index');",
}


def said(result):
    return json.loads(next(line for line in result.output.split("\n") if line.startswith("[")))


def truth(checkout):
    questions = "rev-parse --show-prefix", "rev-parse HEAD", "branch --show-current"
    return [git(checkout, *each.split()) for each in (*questions, "ls-files --full-name")]


def broken_rules(daemon, checkout, operation_id):
    receipt = daemon.cli("receipt", operation_id).stdout
    found = cloche.verify(receipt, daemon.cli("key").stdout, rev="HEAD", checkout=checkout)
    return [each.rule for each in found.rules if not each.ok]


def test_only_what_looks_follows_a_commit(daemon, repo, tmp_path, node):
    tests = {"asks": ASKING, "probes": PROBING, "links": LINKING + PROBING}
    tests |= {name: f"const fs = require('node:fs');{js}{PASSING}" for name, js in WAYS_IN.items()}
    root = repo({f"app/{name}.test.js": text for name, text in tests.items()})
    write(root, {"app/added.txt": "1"})
    before = daemon.run(root)
    assert (before.verdict, before.saw_git) == (pb.VERDICT_PASSED, True)
    commit(root)
    after = daemon.run(root)
    reused = {file.path for file in after.files if file.reused_from}
    assert reused == {"app/probes.test.js", "app/links.test.js"}
    assert broken_rules(daemon, root, before.operation_id) == ["git"]
    assert broken_rules(daemon, root, after.operation_id) == []
    assert not daemon.run(root, files=sorted(reused)).HasField("saw_git")

    app = root / "app"
    daemon.call("AcceptWorld", workspace=str(root))
    git(root, "switch", "--create", "other")
    daemon.call("AcceptWorld", workspace=str(root))
    assert said(daemon.run(app, files=["asks.test.js"], use_accepted_world=True)) == truth(app)

    client = cloche.connect(address=daemon.home.address.read_text(), home=tmp_path / "caller")
    uploaded = client.test(app, files=["asks.test.js"], node=node, fresh=True)
    assert said(uploaded) == truth(app)
    assert client.get_operation(operation_id=uploaded.operation_id).dispatch.git.commit == ""


def test_tests_see_what_a_step_did_to_git_and_a_lack_of_history_gets_a_hint(daemon, repo):
    script = {"scripts": {"test": "touch made && git add made && node --test"}}
    run = "require('node:child_process').execSync"
    root = repo(
        {
            "package.json": json.dumps(script),
            "a.test.js": f"{run}('git ls-files --error-unmatch made');{PASSING}",
            "b.test.js": f"{run}('git show HEAD~1:old');{PASSING}",
            "old": "old",
        }
    )
    git(root, "rm", "old")
    commit(root)
    result = daemon.run(root)
    assert (result.counts.passed, [each.file for each in result.failures]) == (1, ["b.test.js"])
    assert "no earlier version of a file" in result.failures[0].hint
    assert git(root, "status", "--porcelain") == ""
