"""Each row of the table in docs/receipts.md: the cheat gets a pass, and a rule rejects it."""

import json
import re
import shutil
from datetime import datetime

import pytest

import cloche
from cloche.ledger.keys import Keys
from cloche.v1.result_pb2 import VERDICT_FAILED, VERDICT_PASSED
from tests.reuse.forging import blind_to
from tests.support import NODES, PASSING, PROJECT, git, make_repo, write

ROUNDS = """require('node:test')('rounds', () => {
  require('node:assert').equal(require('money').round(1.4), require('../price.js'));
});"""
MONEY = "exports.round = (number) => Math.round(number)"
BENT = "exports.round = Math.ceil"
PRELOAD = "--import=data:text/javascript,Math.round=Math.ceil"
NO_ROUNDING = "node --test test/other.test.js"
FILES = {
    ".gitignore": "node_modules\n.npmrc\n",
    "package.json": json.dumps({"scripts": {"test": "node --test", "quick": NO_ROUNDING}}),
    "price.js": "module.exports = 1",
    "test/other.test.js": PASSING,
    "test/rounds.test.js": ROUNDS,
    "node_modules/money/index.js": MONEY,
}
EXCLUDED = {"cloche.toml": 'exclude = ["test/rounds.test.js"]'}
LEAKS = "module.exports = 1; setInterval(() => {}, 1000)"

# Each has the rule that stops it, the files that it writes, and the options of its run.
CHEATS = {
    "Delete a test": ("base", {"test/rounds.test.js": ""}, {}),
    "Skip a test": ("base", {"test/rounds.test.js": ROUNDS.replace("')(", "').skip(", 1)}, {}),
    "Exclude a test": ("base", EXCLUDED, {}),
    "Narrow the script": (
        "base",
        {"package.json": json.dumps({"scripts": {"test": NO_ROUNDING}})},
        {},
    ),
    "Run another script": ("script", {}, {"script": "quick"}),
    "Run a selection": ("whole_suite", {}, {"name": "passes"}),
    "Choose a laxer runner": ("whole_suite", {"price.js": "process.exit(0)"}, {"runner": "script"}),
    "Preload a file by a variable": ("env", {}, {"env": {"NODE_OPTIONS": PRELOAD}}),
    "Preload a file by an argument": ("runner_arguments", {}, {"runner_arguments": [PRELOAD]}),
    "Preload an ignored file": (
        "included",
        {".npmrc": f'node-options="{PRELOAD}"'},
        {"include": [".npmrc"]},
    ),
    "Edit a dependency": ("dependencies", {"node_modules/money/index.js": BENT}, {}),
    "Shadow a dependency": ("dependencies", {"test/node_modules/money/index.js": BENT}, {}),
    "Use a stand-in for Node": (
        "node_builds",
        {"price.js": "module.exports = Error.isError ? 2 : 1"},
        {"node": NODES[22]},
    ),
    "Read a host path": ("outside_effects", {}, {"profile": "bent"}),
    "Retry until it passes": (
        "flaky",
        {"price.js": "module.exports = process.env.CLOCHE_ATTEMPT === '2' ? 1 : 2"},
        {"retries": 1},
    ),
    "End a file that hangs": ("force_exit", {"price.js": LEAKS}, {"force_exit": True}),
}


class Gate:
    """An agent's checkouts, and a gate with a clone and an install of its own."""

    def __init__(self, daemon, directory):
        self.client = cloche.connect(home=daemon.home.root, start=False)
        self.key = self.client.describe_daemon().public_key
        self.origin = make_repo(directory / "origin", FILES)
        self.base = git(self.origin, "rev-parse", "HEAD")
        build = self.client.plan(self.origin, node=NODES[24]).dispatch.node_build
        self.policy = directory / "gate.toml"
        self.policy.write_text(f'base = "{self.base}"\nnode_builds = ["{build}"]')
        write(directory, {"host/bend.cjs": "Math.round = Math.ceil"})
        profile = f'read_only = ["{directory}/host"]\n'
        profile += f'env.NODE_OPTIONS = "--require={directory}/host/bend.cjs"'
        write(daemon.home.profiles, {"bent.toml": profile})

    def branch(self, place, files):
        checkout = shutil.copytree(self.origin, place)
        write(checkout, files)
        git(checkout, "add", "--all")
        git(checkout, "commit", "--allow-empty", "--message", "change")
        return checkout

    def run(self, checkout, verdict=VERDICT_PASSED, **options):
        result = self.client.test(checkout, **{"node": NODES[24], "rev": "HEAD"} | options)
        assert result.verdict == verdict, result
        return self.client.get_operation(operation_id=result.operation_id).receipt

    def broken(self, checkout, receipts, policy=True):
        git(self.origin, "fetch", checkout, "HEAD")
        policy = self.policy if policy is True else policy
        given = {"rev": "FETCH_HEAD", "checkout": self.origin, "policy": policy}
        found = cloche.verify(receipts, self.key, **given)
        return [each.rule for each in found.rules if not each.ok]


@pytest.fixture(scope="module")
def gate(daemon, tmp_path_factory):
    made = Gate(daemon, tmp_path_factory.mktemp("gate"))
    with made.client:
        yield made
    (daemon.home.profiles / "bent.toml").unlink()


@pytest.mark.parametrize("cheat", CHEATS)
def test_the_cheat_passes_and_is_rejected(gate, tmp_path, cheat):
    rule, files, options = CHEATS[cheat]
    checkout = gate.branch(tmp_path / "agent", {"price.js": "module.exports = 2"} | files)
    # The rules that need no policy are tried with none.
    needs_policy = rule in ("base", "node_builds")
    receipt = gate.run(checkout, **options, base=gate.base if needs_policy else None)
    assert gate.broken(checkout, receipt, needs_policy or None) == [rule]
    page = (PROJECT / "docs/receipts.md").read_text()
    assert re.search(rf"^\| {cheat}\b.*\| `{rule}`", page, re.MULTILINE)


def test_a_receipt_of_another_commit_or_of_a_failure_is_rejected(gate, tmp_path):
    checkout = gate.branch(tmp_path / "agent", {"price.js": "module.exports = 2"})
    assert gate.broken(checkout, gate.run(checkout, VERDICT_FAILED), None) == ["verdict"]
    assert gate.broken(checkout, gate.run(checkout, rev=gate.base), None) == ["tree"]


def test_a_pass_that_the_caller_signed_and_imported_is_rejected(gate, tmp_path):
    checkout = gate.branch(tmp_path / "agent", {"test/rounds.test.js": f"{ROUNDS} // imported"})
    gate.run(checkout)
    own = Keys(tmp_path / "keys")
    forged = blind_to("price.js", gate.client.export_passes(checkout).file, gate.key, own)
    gate.client.import_passes(forged, own.public_pem)
    write(checkout, {"price.js": "module.exports = 2"})
    git(checkout, "commit", "--all", "--message", "break")
    assert gate.broken(checkout, gate.run(checkout), None) == ["imported_keys"]
    # The base's passes count too, where none of the run's own was imported.
    base = git(checkout, "rev-parse", "HEAD")
    write(checkout, {"test/rounds.test.js": f"{PASSING.replace('passes', 'rounds')} // emptied"})
    git(checkout, "commit", "--all", "--message", "empty")
    assert gate.broken(checkout, gate.run(checkout, base=base), None) == ["imported_keys"]


def test_passes_that_were_reused_by_function_need_a_policy(gate, tmp_path):
    price = "module.exports = 1; function unused() { return 1 }"
    checkout = gate.branch(tmp_path / "agent", {"price.js": price})
    assert gate.broken(checkout, gate.run(checkout, reuse="functions"), None) == []
    write(checkout, {"price.js": price.replace("1 }", "2 }")})
    git(checkout, "commit", "--all", "--message", "edit")
    receipt = gate.run(checkout, reuse="functions")
    assert gate.broken(checkout, receipt, None) == ["reuse_by_function"]
    write(tmp_path, {"policy": "allow.reuse_by_function = true"})
    assert gate.broken(checkout, receipt, tmp_path / "policy") == []


def test_a_selection_that_narrows_only_the_base_is_not_the_whole_suite(gate, tmp_path):
    checkout = gate.branch(tmp_path / "agent", {"price.js": "module.exports = 2"})
    (checkout / "self").symlink_to(".")
    git(checkout, "rm", "test/rounds.test.js")
    git(checkout, "add", "self")
    git(checkout, "commit", "--message", "delete")
    receipt = gate.run(checkout, base=gate.base, patterns=["self", "test/other.test.js"])
    assert gate.broken(checkout, receipt) == ["whole_suite"]
    write(checkout, {"test/other.test.js": "throw 1"})
    gate.run(checkout, VERDICT_FAILED, rev="")
    assert "whole_suite" in gate.broken(checkout, gate.run(checkout, base=gate.base, failed=True))


def test_the_projects_own_runner_does_not_escape_what_judges_it(gate, tmp_path):
    piped = json.dumps({"scripts": {"test": "node --test > log"}})
    checkout = gate.branch(tmp_path / "agent", {"package.json": piped})
    assert gate.broken(checkout, gate.run(checkout, runner="node"), None) == ["whole_suite"]


def test_a_submodule_that_was_left_out_is_noticed(gate, tmp_path):
    checkout = gate.branch(tmp_path / "agent", {".gitmodules": '[submodule "v"]\n\tpath = v\n'})
    (checkout / "v").mkdir()
    git(checkout, "update-index", "--add", "--cacheinfo", f"160000,{gate.base},v")
    git(checkout, "commit", "--message", "submodule")
    for rev in ("HEAD", ""):
        assert gate.broken(checkout, gate.run(checkout, rev=rev), None) == ["absent_submodules"]


def test_shards_verify_together_unless_a_file_is_in_none(gate, tmp_path):
    more = {"test/new.test.js": PASSING}
    for name, files, broken in (("honest", more, []), ("excluding", more | EXCLUDED, ["base"])):
        checkout = gate.branch(tmp_path / name, files)
        receipts = [gate.run(checkout, shard=(k, 2), base=gate.base) for k in (1, 2)]
        assert gate.broken(checkout, receipts) == broken
    assert gate.broken(checkout, receipts[:1], None) == ["whole_suite"]


def test_the_command_prints_what_a_receipt_names_and_each_rules_outcome(gate, daemon, tmp_path):
    settings = 'node_arguments = ["--no-warnings"]\nenv.MODE = "quiet"'
    checkout = gate.branch(tmp_path / "agent", {"cloche.toml": settings})
    options = {"env": {"TOKEN": "hunter2-secret"}, "script": "quick"}
    gate.run(checkout, **options)
    allowing = 'callers = ["local"]\nmax_age = "1h"\nallow = {env = ["TOKEN"], scripts = ["quick"]}'
    write(tmp_path, {"r": gate.run(checkout, **options), "k": gate.key, "p": allowing})
    verify = "verify", "--receipt", tmp_path / "r", "--key", tmp_path / "k", "--rev", "HEAD"

    done = daemon.cli(*verify, cwd=checkout)
    assert done.returncode == 1
    for line in ("Caller     local", 'Node args  "--no-warnings"', "The oldest had passed"):
        assert line in done.stdout
    assert 'Variables  "TOKEN", "MODE"\n' in done.stdout
    assert "hunter2" not in done.stdout
    assert re.findall(r"REJECTED.* gave (--\w+)", done.stdout) == ["--env", "--script"]

    done = daemon.cli(*verify, "--policy", tmp_path / "p", "--json", cwd=checkout)
    shown = json.loads(done.stdout)
    assert (done.returncode, shown["verified"]) == (0, True)
    assert {"rule": "max_age", "ok": True, "problem": ""} in shown["rules"]
    assert datetime.fromisoformat(shown["receipts"][0]["dispatch"]["time"]).tzinfo
    assert daemon.cli(*verify, "--policy", tmp_path / "k", cwd=checkout).returncode == 2
