"""New worktrees of projects that real package managers have installed, through each front end."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

import cloche
from cloche.admission.installed import check_installed
from cloche.cli.edits import Checkout
from cloche.core.errors import Refusal
from cloche.toolchains.profiles import read_profile
from cloche.v1.dispatch_pb2 import RUNNER_NODE, FrozenDispatch
from cloche.v1.service_pb2 import DispatchRequest
from tests.mcp.test_server import call, converse
from tests.support import NODES, PASSING, TOOLS, git, make_repo, wait_until, write
from tests.worlds.accepting import commit
from tests.worlds.test_borrowing import INSTALL, SOURCE, add_worktree, lenders, manifest
from tests.worlds.test_dependencies import INSTALLS

LINKERS = {"yarn-4": "node-modules", "yarn-pnp": "pnp"}
TESTS = {
    f"packages/app/{name}.test.js": f"require('node:test')('{name}', () => "
    f"require('node:assert').equal(require('{name}'), '{word}'));"
    for name, word in {"lib": "lib", "tool": "2"}.items()
}


def install(root, manager):
    programs = f"{Path(NODES[24]).parent}:{TOOLS}/js/node_modules/.bin:/usr/bin:/bin"
    env = {"PATH": programs, "HOME": str(root.parent), "npm_config_update_notifier": "false"}
    command = INSTALLS["yarn-4" if manager in LINKERS else manager][1]
    subprocess.run(command.split(), cwd=root, env=env, check=True)


def manifests(top, manager, version):
    """The root has the first release of `tool`, so a member's second is installed beside it."""
    lib = "workspace:*" if manager == "pnpm" else "1.0.0"
    return {
        "package.json": manifest(
            private=True, workspaces=["packages/*"], dependencies={"tool": f"file:{top}/1.tgz"}
        ),
        "packages/app/package.json": manifest(
            "app", dependencies={"lib": lib, "tool": f"file:{top}/{version}.tgz"}
        ),
    }


def installed_workspace(top, manager):
    for version in "123":
        own = {"package.json": manifest("tool", f"{version}.0.0")}
        write(top / version, own | {"index.js": f"module.exports = '{version}'"})
        with tarfile.open(top / f"{version}.tgz", "w:gz") as archive:
            archive.add(top / version, "package")
    settings = f"nodeLinker: {LINKERS.get(manager)}\nenableNetwork: false\nenableTelemetry: false"
    files = {
        "pnpm-workspace.yaml": "packages: ['packages/*']\n",
        ".yarnrc.yml": settings,
        ".gitignore": "node_modules/\n.yarn/\n.pnp.*\n",
        "packages/lib/package.json": manifest("lib"),
        "packages/lib/index.js": "module.exports = 'lib'",
    }
    main = make_repo(top / "main", files | TESTS | manifests(top, manager, 2))
    install(main, manager)
    commit(main)
    return main


@pytest.mark.parametrize("manager", [*INSTALLS, "yarn-pnp"])
def test_a_new_worktree_runs_its_own_workspace_at_once(daemon, accept, tmp_path, manager):
    main = installed_workspace(tmp_path, manager)
    first = daemon.run(main, files=TESTS)
    assert (first.counts.passed, first.HasField("borrowed_dependencies")) == (2, False), first
    tree = add_worktree(main, "tree")
    result = daemon.run(tree, files=TESTS)
    assert (result.counts.files_reused, result.world_digest) == (2, first.world_digest)
    assert result.borrowed_dependencies.lenders == [str(main)]

    write(tree, {"packages/lib/index.js": "module.exports = 'edited'"})
    result = daemon.run(tree, files=TESTS)
    assert (result.counts.files_reused, [each.actual for each in result.failures]) == (
        1,
        ["'edited'"],
    )

    # The lender goes back to the worktree's lockfile, and keeps its newer install.
    write(main, manifests(tmp_path, manager, 3))
    install(main, manager)
    assert "differs" in accept.not_installed(tree)
    git(main, "checkout", ".")
    assert "its install does not match" in accept.not_installed(tree)
    git(main, "clean", "-fdX", "--", "*.package-lock.json", "*.yarn-*", "*/lock.yaml")
    accept.not_installed(tree)


@pytest.fixture
def main(repo):
    test = "require('dep/package.json'); require('node:test')('loads', () => {});"
    write(checkout := repo(SOURCE | {"a.test.js": test}), INSTALL)
    return checkout


def test_each_front_end_says_whose_dependencies_it_had(daemon, main, tmp_path, node):
    tree, said = add_worktree(main, "tree"), f" | dependencies of {main} | world "
    done = daemon.cli("test", "--junit", tmp_path / "junit.xml", cwd=tree)
    assert (done.returncode, said in done.stdout) == (0, True), done
    assert f'"borrowed_dependencies" value="{main}"' in (tmp_path / "junit.xml").read_text()
    assert said in daemon.cli("plan", cwd=tree).stdout
    result = json.loads(daemon.cli("test", "--json", "--rev", "HEAD", cwd=tree).stdout)
    assert result["borrowed_dependencies"]["lenders"] == [str(main)]
    receipt, key = tmp_path / "receipt.json", tmp_path / "key.pem"
    receipt.write_text(daemon.cli("receipt", result["operation_id"]).stdout)
    key.write_text(daemon.cli("key").stdout)
    for gate in (main, tree):
        done = daemon.cli("verify", "--receipt", receipt, "--key", key, "--rev", "HEAD", cwd=gate)
        assert done.returncode == 0, done

    # With an address, the client uploads.
    client = cloche.connect(address=daemon.home.address.read_text(), home=tmp_path / "caller")
    assert client.test(tree, node=node).borrowed_dependencies.lenders == [str(main)]

    async def conversation(agent):
        assert (await call(agent, "run_tests"))["borrowed_dependencies"] == str(main)

    converse(daemon, tree, conversation)

    shutil.rmtree(main / "node_modules")
    done = daemon.cli("test", cwd=tree)
    assert (done.returncode, "Run `npm ci` there to install" in done.stderr) == (2, True), done
    assert "to install them" in daemon.run(main).failures[0].hint
    with pytest.raises(Refusal, match=r"needs the package dep.*Run `npm ci` there"):
        client.test(tree, node=node)


def test_with_none_to_be_had_only_a_run_that_needs_packages_is_told_to_install(daemon, main, node):
    tree, client = add_worktree(main, "tree"), cloche.connect(home=daemon.home.root, start=False)
    late = "require('node:test')('loads', () => require('dep'));"
    write(tree, {"package-lock.json": "{}", "plain.js": PASSING, "late.js": late})
    said = f"Run `npm ci` there to install them. {main}: its package-lock.json differs."
    assert daemon.run(tree, files=["plain.js"]).counts.passed == 1
    assert daemon.run(tree, files=["late.js"]).failures[0].hint.endswith(said)
    for script, code in (("jest", 2), ("node plain.js && bundle && node --test plain.js", 1)):
        asked = manifest(devDependencies={"dep": "^1.0.0"}, scripts={"test": script})
        write(tree, {"package.json": asked})
        done = daemon.cli("test", cwd=tree)
        assert (done.returncode, said in done.stdout + done.stderr) == (code, True), done

    commit(tree)
    write(tree, SOURCE)
    assert "dependencies of" in daemon.run(tree, files=["late.js"]).failures[0].hint
    with pytest.raises(Refusal, match="cannot run on the base"):
        client.test(tree, node=node, files=["late.js"], base="HEAD")


def test_only_a_load_that_is_sure_to_fail_is_refused(accept, repo, tmp_path):
    sure = [
        "#!/bin/node\n'use strict'\n/* a */ const { a, b: c } = require('fs').b\nrequire('dep/a')",
        "import test from 'node:test' // a\nimport './mock.js'\nimport {\n a,\n} from '@s/dep'",
        "const lib = require('..');",
        "import * as lib from '../lib/main.js';",
    ]
    unsure = [
        "try { require('dep') } catch {}",
        "// require('dep')\nconst text = `\nimport 'dep'`",
        "import type { A } from 'dep'",
        "require('./mock'); require('dep')",
        "require('events'); require('undeclared'); require('./0.js/none'); require('../../out')",
    ]
    files = {f"test/{number}.js": text for number, text in enumerate(sure + unsure)}
    asked = manifest(main="lib/main", dependencies=dict.fromkeys(("dep", "@s/dep", "events"), "1"))
    own = {"package.json": asked, "lib/main.js": "export * from 'dep'", "test/mock.js": ""}
    world = accept(repo(files | own)).source

    def is_refused(path, **group):
        groups = [{"runner": RUNNER_NODE, "files": [{"path": path}], **group}]
        try:
            check_installed(FrozenDispatch(groups=groups), world, read_profile("default", tmp_path))
        except Refusal:
            return True
        return False

    assert [text for path, text in files.items() if is_refused(path)] == sure
    assert not is_refused("test/0.js", node_arguments=["--require=./test/mock.js"])
    assert not is_refused("test/0.js", variables={"NODE_PATH": "vendor"})


def test_a_linked_and_a_nested_worktree_load_what_node_loads(daemon, main, node):
    linked, nested = add_worktree(main, "linked"), add_worktree(main, f"{main.name}/.trees/a")
    (linked / "node_modules").symlink_to(main / "node_modules")
    for tree in (linked, nested):
        write(tree, {"package-lock.json": "{}"})
        subprocess.run([node, "a.test.js"], cwd=tree, check=True)
        result = daemon.run(tree)
        assert (result.counts.passed, result.borrowed_dependencies.lenders) == (1, [str(main)])
    said = f"dependencies of {main} (its package-lock.json differs)"
    assert said in daemon.cli("show", result.operation_id).stdout


def test_a_watch_follows_the_lenders_install(accept, main):
    checkout = Checkout(DispatchRequest(workspace=str(tree := add_worktree(main, "tree"))))
    for follow in (lambda: checkout.follow(lenders(accept(tree))), checkout.follow_siblings):
        checkout.follow([])
        follow()
        write(main, {"a.test.js": "", (edited := f"node_modules/dep/{follow.__name__}"): ""})
        assert wait_until(checkout.changed) == {str(main / edited)}
