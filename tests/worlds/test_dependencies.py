import hashlib
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from cloche.core.errors import Reason
from tests.support import TOOLS, git, write
from tests.worlds.accepting import commit, contents

INSTALLS = {
    "npm": ("package-lock.json", "npm install --offline --no-audit --no-fund"),
    "pnpm": ("pnpm-lock.yaml", "pnpm install --offline --store-dir=../pnpm-store"),
    "yarn": ("yarn.lock", "yarn install --offline --disable-self-update-check"),
    "yarn-4": ("yarn.lock", f"node {TOOLS}/yarn/node_modules/@yarnpkg/cli-dist/bin/yarn.js"),
}


def package(name, **fields):
    return json.dumps({"name": name, "version": "1.0.0", **fields})


@pytest.mark.parametrize("manager", INSTALLS)
def test_an_installed_workspace_runs_without_its_checkout(repo, accept, tmp_path, node, manager):
    tool = {
        "package.json": package("tool", bin={"tool": "cli.js"}),
        "index.js": "module.exports = 'tool'",
        "cli.js": "#!/usr/bin/env node\nconsole.log('cli')",
        "build/addon.node": b"\x7fELF\0\xff",
    }
    write(tmp_path / "package", tool)
    with tarfile.open(tmp_path / "tool.tgz", "w:gz") as archive:
        archive.add(tmp_path / "package", "package")
    wanted = {
        "lib": "workspace:*" if manager == "pnpm" else "1.0.0",
        "tool": f"file:{tmp_path}/tool.tgz",
    }
    checkout = repo(
        {
            "package.json": package("root", private=True, workspaces=["packages/*"]),
            "pnpm-workspace.yaml": "packages: ['packages/*']\n",
            ".yarnrc.yml": "nodeLinker: node-modules\nenableNetwork: false\nenableTelemetry: false",
            ".gitignore": "node_modules/\n",
            "packages/lib/package.json": package("lib"),
            "packages/lib/index.js": "module.exports = 'lib'",
            "packages/app/package.json": package("app", dependencies=wanted),
        }
    )
    accept(checkout)
    lockfile, command = INSTALLS[manager]
    programs = f"{Path(node).parent}:{TOOLS}/js/node_modules/.bin:/usr/bin:/bin"
    env = {"PATH": programs, "HOME": str(tmp_path), "npm_config_update_notifier": "false"}
    subprocess.run(command.split(), cwd=checkout, env=env, check=True)
    commit(checkout)
    snapshot = accept.matches_head(checkout)
    digest = hashlib.sha256((checkout / lockfile).read_bytes()).hexdigest()
    assert snapshot.dependencies.lockfile_digest == digest
    assert all("node_modules/" in path for path in contents(snapshot.installed))
    shutil.rmtree(checkout)

    view, world = accept.store.view(snapshot.source, snapshot.installed), tmp_path / "world"
    for layer in view.layers:
        shutil.copytree(layer, world, symlinks=True, dirs_exist_ok=True)
    env["PATH"] = f"{world}/packages/app/node_modules/.bin:{world}/node_modules/.bin:{programs}"
    script = (
        "require('lib') + require('tool') + fs.statSync(require.resolve('tool/build/addon')).size"
    )
    for argv, printed in ((["node", "-p", script], b"libtool6\n"), (["tool"], b"cli\n")):
        assert subprocess.check_output(argv, cwd=world / "packages/app", env=env) == printed


def test_a_native_addon_loads_in_the_sandbox(daemon, repo, nodes):
    load = "require('assert').ok(require('./node_modules/addon.node').subscribe)"
    checkout = repo({"a.test.js": f"require('node:test')('loads', () => {load});"})
    addon = next(TOOLS.glob("runners/node_modules/@parcel/watcher-linux-*-glibc/watcher.node"))
    write(checkout, {"node_modules/addon.node": addon.read_bytes()})
    for node in nodes.values():
        assert daemon.run(checkout, node=node).counts.passed == 1


@pytest.mark.parametrize("ignore", ["", "node_modules\n"])
def test_what_is_untracked_in_node_modules_is_a_dependency(repo, accept, ignore):
    checkout = repo({".gitignore": f"dist\n{ignore}", "node_modules/own/a": "", "p/a": ""})
    git(checkout, "add", "--force", "node_modules")
    installed = [
        "node_modules/own/b",
        "node_modules/m/.npmrc",
        "node_modules/m/dist/x",
        "p/node_modules/x",
    ]
    out = ["dist/node_modules/x", "stale/node_modules/x", "node_modules/m/.git/HEAD"]
    write(checkout, dict.fromkeys(installed + out, ""))
    snapshot = accept(checkout)
    assert contents(snapshot.source).keys() == {".gitignore", "node_modules/own/a", "p/a"}
    assert contents(snapshot.installed).keys() == set(installed)


def test_exactly_the_caches_of_tools_are_no_dependencies(repo, accept):
    checkout = repo({"p/a": "", "node_modules/.cache/tracked": ""})
    installed = [f"node_modules/{name}/x" for name in (".bin", ".prisma", ".vite2", "m/.cache")]
    write(checkout, dict.fromkeys(installed, ""))
    before = accept(checkout)
    for place in ("", "p/", "node_modules/m/"):
        for name in (".cache", ".vite", ".vite-temp", ".vitest", ".vitest-cache"):
            write(checkout, {f"{place}node_modules/{name}/x": ""})
    assert accept(checkout) == before
    assert contents(before.installed).keys() == set(installed)
    assert contents(before.source).keys() == {"p/a", "node_modules/.cache/tracked"}


def test_links_into_the_checkout_land_in_the_world(repo, accept, tmp_path):
    checkout = repo({"lib/a.js": ""})
    (tmp_path / "alias").symlink_to(checkout)
    inside = [checkout / "lib", tmp_path / "alias/lib", f"../../{checkout.name}/lib", "../lib"]
    (checkout / "node_modules").mkdir()
    for number, target in enumerate([*inside, checkout, tmp_path, f"{checkout}-other"]):
        os.symlink(target, checkout / f"node_modules/{number}")
    snapshot = accept(checkout)
    tree = snapshot.source.over(snapshot.installed)
    landed = [tree.resolve(f"node_modules/{number}") for number in range(7)]
    assert landed == ["lib"] * 4 + ["", None, None]


@pytest.mark.parametrize("place", ["", "web/"])
def test_a_commit_with_another_lockfile_is_refused_once_something_is_installed(repo, accept, place):
    checkout = repo({f"{place}yarn.lock": "one\n", ".gitignore": "node_modules"})
    write(checkout, {f"{place}yarn.lock": "two\n"})
    accept(checkout, "HEAD")
    write(checkout, {f"{place}node_modules/m/index.js": ""})
    assert f"{place}yarn.lock" in accept.refusal(Reason.LOCKFILE_MISMATCH, checkout, "HEAD")
    write(checkout, {f"{place}yarn.lock": "one\r\n"})
    assert accept(checkout, "HEAD").installed == accept(checkout).installed


@pytest.mark.parametrize("ignore", ["", "package-lock.json"])
def test_a_lockfile_that_is_never_committed_is_named_but_not_compared(repo, accept, ignore):
    checkout = repo({".gitignore": ignore})
    write(checkout, {"package-lock.json": "{}", "node_modules/m": ""})
    digest = accept(checkout, "HEAD").dependencies.lockfile_digest
    assert digest == hashlib.sha256(b"{}").hexdigest()
    git(checkout, "add", "--force", "package-lock.json")
    accept.refusal(Reason.LOCKFILE_MISMATCH, checkout, "HEAD")
