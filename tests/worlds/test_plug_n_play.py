"""Projects that real Yarn has installed with Plug'n'Play, its default."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

import cloche
from cloche.v1 import result_pb2 as pb
from cloche.worlds.installs import install_digest
from tests.support import NODES, TOOLS, git, make_repo, write
from tests.worlds.accepting import commit, let_the_clock_tick

YARN = TOOLS / "yarn/node_modules/@yarnpkg/cli-dist/bin/yarn.js"
IGNORED = ".yarn/*\n.pnp.*\n"
PACKAGES = {
    "plain": {"index.js": "exports.word = 'plain';"},
    # A peer gives it a virtual path.
    "peered": {"index.mjs": "export { word } from 'plain';"},
    "unplugged": {"cli.js": "require('node:fs').writeFileSync(process.argv[2], '0');"},
}
MANIFESTS = {
    "peered": {"exports": "./index.mjs", "peerDependencies": {"plain": "*"}},
    "unplugged": {"preferUnplugged": True, "bin": {"build": "cli.js"}},
}
TEST = """
import test from 'node:test';
import assert from 'node:assert/strict';
import { execSync } from 'node:child_process';
import { word } from 'peered';
import built from 'lib';

test('has its packages, their programs, and no others', async () => {
  assert.deepEqual([word, built], ['plain', {}]);
  execSync('build /tmp/made && test -f /tmp/made');
  await assert.rejects(import('undeclared'), /isn't declared/);
});
"""


def install(root, cache, *flags):
    env = {"PATH": f"{Path(NODES[24]).parent}:/usr/bin:/bin", "HOME": str(cache.parent)}
    env |= {
        "YARN_GLOBAL_FOLDER": str(cache),
        "YARN_ENABLE_NETWORK": "0",
        "YARN_ENABLE_TELEMETRY": "0",
    }
    done = subprocess.run(["node", YARN, "install", *flags], cwd=root, env=env, capture_output=True)
    assert done.returncode == 0, done.stdout


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A workspace below its repo's root, installed with a global cache."""
    top = tmp_path_factory.mktemp("pnp")
    needs = {name: f"file:../{name}.tgz" for name in PACKAGES}
    manifests = {
        "": {
            "workspaces": ["app", "lib"],
            "scripts": {
                "test": "yarn workspaces foreach -At run test",
                "unset": "echo $NOT_SET && yarn test",
            },
        },
        "app/": {
            "name": "app",
            "type": "module",
            "dependencies": needs | {"lib": "workspace:*"},
            "scripts": {"pretest": "exit 1", "test": "yarn node --test test/**/*.mjs"},
        },
        "lib/": {
            "name": "lib",
            "main": "built.js",
            "dependencies": {"unplugged": needs["unplugged"]},
            "scripts": {"test": 'node "$(yarn bin build)" built.js'},
        },
    }
    files = {f"{place}package.json": json.dumps(each) for place, each in manifests.items()}
    files |= {"app/test/a.mjs": TEST, "app/test/deep/er/b.mjs": TEST, "yarn.lock": ""}
    root = make_repo(top / "repo", {".gitignore": "**/.yarn/*\n.pnp.*\n"})
    write(project := root / "the project", files)
    for name, own in PACKAGES.items():
        manifest = {"name": name, "version": "1.0.0"} | MANIFESTS.get(name, {})
        write(top / name, own | {"package.json": json.dumps(manifest)})
        with tarfile.open(project / f"{name}.tgz", "w:gz") as archive:
            archive.add(top / name, "package")
    install(project, top / "global")
    commit(root)
    return project


def cloned(origin, place, settings=""):
    git(origin.parent, "clone", ".", place)
    write(project := place / origin.name, {".yarnrc.yml": settings})
    install(project, place.parent / "global")
    return project


def assert_passes(result, files_reused=0):
    assert result.verdict == pb.VERDICT_PASSED, result
    assert (result.counts.files, result.counts.files_reused) == (2, files_reused)


def test_a_global_cache_serves_runs_commits_and_uploads(daemon, origin, tmp_path, node):
    assert_passes(daemon.run(origin))
    assert_passes(daemon.run(origin, rev="HEAD"), files_reused=2)
    client = cloche.connect(address=daemon.home.address.read_text(), home=tmp_path / "caller")
    assert_passes(client.test(origin, node=node), files_reused=2)
    (failure,) = client.test(origin, node=node, script="unset").failures
    assert "NOT_SET: unbound variable" in failure.message + failure.output


def test_a_local_cache_is_the_same_whether_ignored_or_committed(daemon, accept, origin, tmp_path):
    settings = "enableGlobalCache: false\npnpEnableInlining: false\n"
    project = cloned(origin, tmp_path / "clone", settings)
    assert_passes(daemon.run(project, fresh=True))

    def given(rev):
        snapshot = accept(project, rev)
        return dict(snapshot.source.over(snapshot.installed).walk())

    ignored = given("")
    git(project, "add", "--force", ".yarn/cache", ".pnp.cjs", ".pnp.loader.mjs", ".pnp.data.json")
    commit(project)
    assert given("").items() == given("HEAD").items() >= ignored.items()


def test_an_install_is_the_same_anywhere_and_takes_only_what_its_lockfile_names(
    accept, origin, tmp_path, monkeypatch
):
    project = cloned(origin, tmp_path / "some/other/place")
    commit(project)
    assert install_digest(accept(project).installed) == install_digest(accept(origin).installed)
    assert not accept(project).world.empty_directories

    def archives():
        return sorted(name[:5] for name in accept(project).installed.children(cache))

    cache = f"{project.name}/.yarn/cache"
    assert archives() == ["peere", "plain"]
    (plain,) = tmp_path.glob("some/other/global/cache/plain-*.zip")
    plain.rename(kept := tmp_path / "kept")
    plain.write_text("a file of the host")
    assert archives() == ["peere"]
    kept.rename(plain)
    let_the_clock_tick()
    assert archives() == ["peere", "plain"]

    # A table that is tracked has the host's paths too.
    git(project, "add", "--force", ".pnp.cjs")
    let_the_clock_tick()
    assert b"global/cache" not in accept(project).source.read(f"{project.name}/.pnp.cjs")
    write(project, {"app/test/a.mjs": "edited"})
    monkeypatch.delattr("cloche.worlds.plug_n_play._Project")
    assert archives() == ["peere", "plain"]


def test_jest_vitest_and_mocha_are_split_and_reused(daemon, repo):
    manifest = json.loads((TOOLS / "pnp/package.json").read_text())
    mocha = "c8 --100 --include one.cjs mocha --timeout 60000 mocha"
    manifest["scripts"] = {"test": f"jest jest/ && vitest run --dir vitest && {mocha}"}
    adds = "('adds', () => require('node:assert').equal(require('../one.cjs'), 1));"
    files = {f"{name}/a.test.js": f"it{adds}" for name in ("jest", "mocha")}
    files["vitest/a.test.mjs"] = (
        "import { test, expect } from 'vitest'; import one from '../one.cjs';"
        "test('adds', () => expect(one).toBe(1));"
    )
    files |= {"jest/b.test.js": "it('stays', () => {});", "one.cjs": "module.exports = 1;"}
    root = repo(files | {"package.json": json.dumps(manifest), ".gitignore": IGNORED})
    shutil.copy(TOOLS / "pnp/yarn.lock", root)
    install(root, TOOLS / "pnp/global", "--immutable")
    result = daemon.run(root)
    counted = result.verdict, result.counts.passed, result.counts.files
    assert counted == (pb.VERDICT_PASSED, 4, 4), result.failures
    write(root, {"one.cjs": "module.exports = 2;"})
    commit(root)
    result = daemon.run(root, files=["jest/a.test.js", "jest/b.test.js"])
    assert (result.counts.failed, result.counts.files_reused) == (1, 1), result
