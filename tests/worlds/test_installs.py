"""The digest of an install, under real package managers."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from cloche.worlds.installs import install_digest
from tests.support import TOOLS, git, write
from tests.worlds.accepting import commit
from tests.worlds.test_dependencies import INSTALLS, package

FROZEN = {
    "npm": "npm ci --offline --no-audit --no-fund",
    "pnpm": "pnpm install --offline --frozen-lockfile --store-dir=../another-store",
    "yarn": f"{INSTALLS['yarn'][1]} --frozen-lockfile",
    "yarn-4": f"{INSTALLS['yarn-4'][1]} --immutable",
}


@pytest.mark.parametrize("manager", INSTALLS)
def test_clean_installs_agree_and_any_change_shows(repo, accept, tmp_path, node, manager):
    tool = {
        "package.json": package("tool", bin={"tool": "cli.js"}),
        "cli.js": "#!/usr/bin/env node\n",
    }
    write(tmp_path / "package", tool)
    wanted = {"lib": "workspace:*" if manager == "pnpm" else "1.0.0"}
    # With no name, npm takes the directory's.
    root = {"private": True, "workspaces": ["packages/*"], "dependencies": {"tool": "file:t.tgz"}}
    first = repo(
        {
            "package.json": json.dumps(root),
            "pnpm-workspace.yaml": "packages: ['packages/*']\n",
            ".pnpmfile.cjs": "module.exports = { hooks: { readPackage: (each) => each } }",
            ".yarnrc.yml": "nodeLinker: node-modules\nenableNetwork: false\nenableTelemetry: false",
            ".gitignore": "node_modules/\n.yarn/\n",
            "packages/lib/package.json": package("lib", bin={"lib": "cli.js"}),
            "packages/lib/cli.js": tool["cli.js"],
            "packages/app/package.json": package("app", dependencies=wanted),
        }
    )
    with tarfile.open(first / "t.tgz", "w:gz") as archive:
        archive.add(tmp_path / "package", "package")
    programs = f"{Path(node).parent}:{TOOLS}/js/node_modules/.bin:/usr/bin:/bin"
    env = {"PATH": programs, "HOME": str(tmp_path), "npm_config_update_notifier": "false"}
    subprocess.run(INSTALLS[manager][1].split(), cwd=first, env=env, check=True)
    commit(first)
    git(first, "clone", ".", second := tmp_path / "some/other place")
    subprocess.run(FROZEN[manager].split(), cwd=second, env=env, check=True)

    def digest():
        return install_digest(accept(second).installed)

    write(second, {"packages/lib/node_modules/.vite/results.json": "{}"})
    assert (clean := digest()) == install_digest(accept(first).installed)

    modules = second / "node_modules"
    files = {each.resolve() for each in second.glob("**/node_modules/**/*") if each.is_file()}
    files = [each for each in files if "node_modules" in each.parts and ".vite" not in each.parts]
    assert len(files) >= 3
    for file in files:
        before = file.read_bytes()
        file.write_bytes(before + b"\nexit 0")
        assert digest() != clean, file
        file.write_bytes(before)
    own = (modules / "tool").resolve().relative_to(second)
    for added in (
        *("node_modules/new.js", "node_modules/.bin/node", "node_modules/@scope/new/index.js"),
        *("packages/node_modules/tool/index.js", f"{own}/node_modules/.bin/node"),
    ):
        write(second, {added: ""})
        assert digest() != clean, added
        (second / added).unlink()
        shutil.rmtree(modules / "@scope", ignore_errors=True)
        assert digest() == clean, added


def shim(root, program="cli.js", more=""):
    places = f"{root}/node_modules/.pnpm/a@1/node_modules:{root}/node_modules/.pnpm/node_modules"
    start = f'  exec node  "$basedir/../../{program}" "$@"'
    return f'#!/bin/sh\n  export NODE_PATH="{more}{places}"\n{start}\n'


def test_only_the_place_of_a_shim_and_a_packages_own_are_overlooked(repo, accept):
    own = "node_modules/.pnpm/a@1/node_modules/a"
    checkout = repo(
        {".gitignore": "node_modules", f"{own}/package.json": package("a", bin="cli.js")}
    )

    def digest(path, text):
        write(checkout, {path: text})
        found = install_digest(accept(checkout).installed)
        (checkout / path).unlink()
        return found

    top = "node_modules/.bin/a"
    usual = digest(top, shim("/one"))
    assert digest(top, shim("/x/two", more="/x/node_modules:/node_modules:")) == usual
    for text in (shim("$(exit)"), shim("${ROOT}"), shim("/one", more="/world/test:")):
        assert digest(top, text) != usual

    inner = f"{own}/node_modules/.bin"
    assert digest(f"{inner}/a", shim("/one")) == (
        bare := install_digest(accept(checkout).installed)
    )
    assert digest(f"{inner}/node", shim("/one")) != bare
    for text in (shim("/one", "other.js"), shim("/one") + "rm x\n"):
        assert digest(f"{inner}/a", text) != bare
