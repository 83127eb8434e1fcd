"""Passes that go from the shared daemon to another, and to another profile of the same values."""

import gzip
import json
import os
import shutil
import time
from base64 import b64decode
from copy import deepcopy
from pathlib import Path

import pytest

import cloche
from cloche.core.records import sha256
from cloche.ledger.keys import Keys, public_keys
from cloche.reuse import pass_files
from cloche.reuse.keys import command_key
from cloche.v1.result_pb2 import VERDICT_FAILED, VERDICT_PASSED
from tests.reuse.forging import blind_to
from tests.support import FAILING, git, write

DAY_MS = 86_400_000


def reading(code):
    """No other test has this file, since all of them share one caller's passes."""
    start = f"// {os.urandom(8).hex()}\nconst fs = require('node:fs');\n"
    return f"{start}require('node:test')('reads', () => {{ {code} }});\n"


def commit(root, files):
    write(root, files)
    git(root, "add", "--all")
    git(root, "commit", "--message", "edit")


def ran(result):
    assert result.verdict == VERDICT_PASSED, result
    return {file.path: file.why for file in result.files if not file.reused_from}


def key_of(daemon):
    return daemon.call("DescribeDaemon").public_key


def export(daemon, root):
    return daemon.call("ExportPasses", workspace=str(root))


def carry(source, root, target):
    return target.call("ImportPasses", file=export(source, root).file, keys=key_of(source))


def unpacked(file):
    return gzip.decompress(b64decode(json.loads(file)["payload"]))


@pytest.fixture(scope="module")
def there(daemons_of_module):
    return daemons_of_module('warm = false\npass_age = "7d"')


@pytest.fixture
def clone(tmp_path):
    def make(root):
        git(tmp_path, "clone", root, "elsewhere/clone")
        return tmp_path / "elsewhere/clone"

    return make


def test_passes_serve_another_machine_and_commit(daemon, there, repo, clone, tmp_path):
    looks = {
        "read": "console.log('OUTPUT', fs.readFileSync('data/a', 'utf8'))",
        "absent": "fs.existsSync('data/b')",
        "listed": "fs.readdirSync('list')",
        "anything": "fs.symlinkSync('data', 'link')",
        "dependency": "require('dep')",
        "nothing": "",
    }
    tests = {f"{name}.test.js": reading(code) for name, code in looks.items()}
    root = repo(tests | {"data/a": "SOURCE", "list/a": "", ".gitignore": "node_modules"})
    other = clone(root)
    for each in (root, other):
        write(each, {"node_modules/dep/index.js": ""})
    first = daemon.run(root)
    file, key = tmp_path / "out/passes.json", tmp_path / "key.pem"
    key.write_text(key_of(daemon))
    assert "Exported 6 passes" in daemon.cli("cache", "export", file, cwd=root).stdout
    hidden = b"SOURCE", b"OUTPUT", b"readFileSync", b"KEY", bytes(root)
    assert [text for text in hidden if text in unpacked(file.read_bytes())] == []
    refused = there.cli("cache", "import", key, "--key", key)
    assert (refused.returncode, "PASSES_UNUSABLE" in refused.stderr) == (2, True)
    private = there.cli("cache", "import", file, "--key", daemon.home.keys / "signing.pem")
    assert (private.returncode, "That is a private key" in private.stderr) == (2, True)
    assert "Imported 6 passes" in there.cli("cache", "import", file, "--key", key).stdout

    result = there.run(other, request_id="imported")
    assert (ran(result), result.counts.files_imported, result.counts.passed) == ({}, 6, 6)
    (key_id,) = result.imported_keys
    assert {each.reused_from for each in result.files} == {f"import:{key_id[:12]}"}
    made_ms = daemon.call("GetOperation", operation_id=first.operation_id).operation
    assert made_ms.prepared_unix_ms < result.oldest_pass_unix_ms < file.stat().st_mtime * 1000

    receipt = there.call("GetOperation", operation_id="imported").receipt
    found = cloche.verify(receipt, key_of(there), rev="HEAD", checkout=other)
    assert [each.rule for each in found.rules if not each.ok] == ["imported_keys"]
    write(tmp_path, {"gate.toml": f'allow.imported_keys = ["{key_id}"]'})
    assert cloche.verify(receipt, key_of(there), policy=tmp_path / "gate.toml")

    commit(other, {"README.md": ""})
    assert [*ran(there.run(other))] == ["anything.test.js"]
    commit(other, {"data/a": "source", "data/b": "", "list/b": ""})
    write(other, {"node_modules/dep/index.js": " "})
    why = ran(there.run(other))
    assert why.keys() == tests.keys() - {"nothing.test.js"}
    assert why["absent.test.js"] == "data/b differs from what its imported pass saw"


def test_only_what_ran_on_a_commit_is_exported(daemon, repo):
    root = repo({"a.test.js": reading(""), "bad.test.js": FAILING, ".gitignore": "dist"})
    write(root, {"b.test.js": reading(""), "dist/x": ""})
    daemon.run(root, files=["b.test.js"])
    daemon.run(root, files=["a.test.js"], rev="HEAD", include=["dist"])
    assert export(daemon, root).passes == 0
    commit(root, {"c.test.js": reading("")})
    result = daemon.run(root)
    assert (result.verdict, result.counts.files_reused) == (VERDICT_FAILED, 2)
    done = export(daemon, root)
    assert (done.passes, done.left_out) == (1, {"made by a run that was not of a commit": 2})
    write(root, {"c.test.js": "edited"})
    options = {"env": {"TOKEN": "a-long-secret"}}
    daemon.run(root, files=["a.test.js"], rev="HEAD", options=options)
    done = export(daemon, root)
    assert (done.passes, done.left_out["made with `--env`"]) == (1, 1)
    assert b"a-long-secret" not in unpacked(done.file)


def test_an_import_goes_on_with_its_age_and_its_key(daemon, there, repo, clone):
    root = repo({"a.test.js": reading("")})
    daemon.run(root)
    signer, pems = Keys(daemon.home.keys), key_of(daemon) + key_of(there)
    file, key_id = pass_files.decode(export(daemon, root).file, public_keys(pems))
    file.passes[0].passed_unix_ms = made_ms = round(time.time() * 1000) - 3 * DAY_MS
    aged = pass_files.encode(file, signer)
    with pytest.raises(cloche.Refusal, match="older than"):
        cloche.connect(home=daemon.home.root).import_passes(aged, pems)
    client, other = cloche.connect(home=there.home.root), clone(root)
    client.import_passes(aged, pems)
    commit(other, {"b.test.js": reading("")})
    assert there.run(other).oldest_pass_unix_ms == made_ms

    again = client.export_passes(other)
    old, new = pass_files.decode(again.file, public_keys(pems))[0].passes
    assert (old.passed_unix_ms, old.keys, old.commit) == (made_ms, [key_id], file.passes[0].commit)
    assert (new.keys, new.commit) == ([], git(other, "rev-parse", "HEAD"))
    done = client.import_passes(again.file, key_of(there))
    assert (done.passes, done.left_out) == (1, {"first signed by a key that was not given": 1})
    assert {*client.import_passes(again.file, pems).key_ids} == {key_id, again.key_id}


def test_a_failure_here_or_elsewhere_revokes_an_import_whenever_it_comes(daemon, there, repo):
    """The failure read one more file than the pass, so an edit there leaves only the pass."""
    late = "if (+fs.readFileSync('broken')) throw fs.readFileSync('reason');"
    files = {"a.test.js": reading(late), "reason": "1", "broken": "1"}
    root = repo(files | {"broken": "0"})
    daemon.run(root)
    forged = blind_to("broken", export(daemon, root).file, key_of(daemon), Keys(daemon.home.keys))
    given = {"file": forged, "keys": key_of(daemon)}
    commit(root, files)
    there.call("ImportPasses", **given)
    assert ran(there.run(root)) == {}
    assert there.run(root, fresh=True).verdict == VERDICT_FAILED
    failed = export(there, root)
    assert (failed.passes, failed.failures) == (0, 1)
    there.call("ImportPasses", **given)
    commit(root, {"reason": "2"})
    assert there.run(root).verdict == VERDICT_FAILED

    # Another machine learns of the failure, and only then gets the pass.
    done = daemon.call("ImportPasses", file=failed.file, keys=key_of(there))
    assert (done.passes, done.failures) == (0, 1)
    daemon.call("ImportPasses", **given)
    (daemon.home.profiles / "third.toml").write_text("")
    (file,) = daemon.run(root, profile="third").files
    assert (file.verdict, "has failed elsewhere" in file.why) == (VERDICT_FAILED, True)


def test_a_plan_goes_on_with_its_passes_while_its_inputs_hold(daemon, there, repo, clone):
    def manifest(script):
        return {"package.json": json.dumps({"scripts": {"test": script}})}

    def frozen(result):
        return there.call("GetOperation", operation_id=result.operation_id).dispatch

    root = repo({"a.test.js": reading("")} | manifest("eslint . && node --test"))
    daemon.run(root)
    (key_id,), other = carry(daemon, root, there).key_ids, clone(root)
    commit(other, {"b.test.js": reading("")})
    result = there.run(other)
    assert ([*ran(result)], result.not_run) == (["b.test.js"], ["eslint ."])
    assert frozen(result).imported_keys == [key_id]
    (probe,) = pass_files.decode(export(there, other).file, public_keys(key_of(there)))[0].probes
    assert (probe.keys, probe.commit) == ([key_id], git(root, "rev-parse", "HEAD"))
    assert not there.run(other, fresh=True, files=["a.test.js"]).imported_keys
    commit(other, manifest("exit 1; node --test"))
    assert there.run(other).verdict != VERDICT_PASSED


def test_an_import_makes_a_script_run_whole_only_in_a_run_that_names_its_key(daemon, there, repo):
    manifest = json.dumps({"name": os.urandom(8).hex(), "scripts": {"test": "node --test"}})
    root = repo({"a.test.js": reading(""), "package.json": manifest})
    daemon.run(root)
    file, _ = pass_files.decode(export(daemon, root).file, public_keys(key_of(daemon)))
    named = command_key("", ["npm", "test"], sha256(manifest.encode()))
    by_pass, by_probe = deepcopy(file), deepcopy(file)
    by_pass.passes[0].command_key, by_pass.passes[0].why_whole = named, "it is said to"
    by_probe.probes[0].probe = file.probes[0].probe.replace(b'"whole": ""', b'"whole": "it is"')
    commit(root, {"a.test.js": reading("")})
    for each in (by_probe, by_pass):
        forged = pass_files.encode(each, Keys(daemon.home.keys))
        there.call("ImportPasses", file=forged, keys=key_of(daemon))
        result = there.run(root)
        assert ([file.path for file in result.files], result.imported_keys) == (["a.test.js"], [])


def test_only_the_programs_that_a_test_used_must_be_equal(daemon, repo, tmp_path):
    tool, shell = tmp_path / "bin/tool", tmp_path / "bin/own-shell"
    tool.parent.mkdir()
    shutil.copy(shutil.which("true"), tool)
    shutil.copy(Path("/bin/sh").resolve(), shell)
    (daemon.home.profiles / "travel.toml").write_text(f'programs = ["{tool}", "{shell}"]')
    run = "require('node:child_process').execFileSync"
    tests = {
        "none.test.js": reading(""),
        "usual.test.js": reading(f"{run}('ls')"),
        "tool.test.js": reading(f"{run}('tool')"),
        "script.test.js": reading(f"{run}('./script')"),
        "spelt.test.js": reading("fs.readFileSync('//usr/bin/own-shell')"),
        "dotted.test.js": reading("fs.readFileSync('/./usr/bin/own-shell')"),
        "made.test.js": reading(f"fs.copyFileSync('script', '/tmp/made'); {run}('/tmp/made')"),
    }
    root = repo(tests | {"script": "#!/usr/bin/own-shell\n"}, commit=False)
    (root / "script").chmod(0o755)
    commit(root, {})
    assert len(ran(daemon.run(root, profile="travel"))) == len(tests)
    carry(daemon, root, daemon)
    with shell.open("ab") as program:
        program.write(b"\0")
    why = ran(daemon.run(root, profile="travel"))
    assert why.keys() == tests.keys() - {"none.test.js", "usual.test.js", "tool.test.js"}
    assert why["script.test.js"].startswith("/usr/bin/own-shell differs")
    assert ran(daemon.run(root, profile="travel", files=["none.test.js"], file_timeout_ms=99_000))


@pytest.mark.parametrize(
    ("script", "start", "rerun"),
    [
        ("jest", "", ["a.test.js"]),
        ("vitest run --globals", "", ["a.test.js"]),
        ("mocha *.test.js", "", ["a.test.js", "b.test.js"]),
        ("node a.test.js", "const it = (_, run) => run();", ["npm test"]),
    ],
)
def test_each_kind_of_run_travels(daemon, installed_repo, script, start, rerun):
    """A profile of another name has its own passes, and takes the same imports."""
    (daemon.home.profiles / "twin.toml").write_text("")
    manifest = json.dumps({"name": os.urandom(8).hex(), "scripts": {"test": script}})
    files = {
        f"{name}.test.js": f"// {manifest}\n{start}it('loads', () => {{ require('./{name}.js') }});"
        for name in "ab"
    }
    root = installed_repo("runners", files | {"package.json": manifest, "a.js": "", "b.js": ""})
    first = daemon.run(root)
    carry(daemon, root, daemon)
    commit(root, {"README.md": ""})
    result = daemon.run(root, profile="twin")
    assert (ran(result), result.counts.files_imported) == ({}, first.counts.files)
    assert (result.counts.passed, result.whole_suite) == (first.counts.passed, True)
    frozen = daemon.call("GetOperation", operation_id=result.operation_id).dispatch
    assert frozen.imported_keys == result.imported_keys
    write(root, {"a.js": "1"})
    result = daemon.run(root, profile="twin")
    assert sorted(ran(result)) == rerun
    # With no imported pass, the plan is made here too.
    assert bool(result.imported_keys) == bool(result.counts.files_imported)
