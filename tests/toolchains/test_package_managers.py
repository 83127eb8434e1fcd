"""Which npm, pnpm and Yarn a Node gets, and what is never taken."""

import json
import os

import pytest

from cloche.toolchains import host_files, package_managers
from tests.support import write

INSIDE = "opt/node/lib/node_modules"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A host whose system is the directory `usr`, with a Node of its own in `nvm`."""
    monkeypatch.setattr(host_files, "_SYSTEM", (f"{tmp_path}/usr",))
    monkeypatch.setattr(package_managers, "SYSTEM_BINS", (f"{tmp_path}/usr/bin",))
    write(tmp_path, {"nvm/bin/node": "", "usr/bin/sh": ""})
    return tmp_path


def install(package, bin_directory, *commands, **manifest):
    manifest["bin"] = {command: f"./bin/{command}.js" for command in commands}
    write(package, {"package.json": json.dumps(manifest)} | {f"bin/{c}.js": "" for c in commands})
    for command in commands:
        (bin_directory / command).symlink_to(package / f"bin/{command}.js")


def gathered(host, node="nvm/bin/node"):
    return package_managers.package_managers(str(host / node))


def source(host, command, node="nvm/bin/node"):
    """The host file that this command runs inside the sandbox."""
    found = gathered(host, node)
    places = {
        os.path.normpath(f"{directory}/{found.links[f'{directory}/{command}']}")
        for directory in ("bin", "usr/bin", "opt/node/bin")
        if f"{directory}/{command}" in found.links
    }
    return " ".join(os.path.relpath(found.files[place], host) for place in places)


def test_a_node_gets_its_own_npm_and_else_the_hosts(host):
    install(host / "usr/lib/node_modules/npm", host / "usr/bin", "npm", "npx")
    assert source(host, "npx") == "usr/lib/node_modules/npm/bin/npx.js"
    install(host / "nvm/lib/node_modules/npm", host / "nvm/bin", "npm", "npx")
    assert source(host, "npx") == "nvm/lib/node_modules/npm/bin/npx.js"


def test_real_installs_of_pnpm_and_yarn_are_taken_and_corepacks_stubs_are_not(host):
    install(host / "nvm/lib/node_modules/corepack", host / "nvm/bin", "corepack", "pnpm", "yarn")
    assert (source(host, "pnpm"), source(host, "yarn")) == ("", "")
    install(host / "usr/lib/node_modules/pnpm", host / "usr/bin", "pnpm")
    install(host / "usr/lib/node_modules/@yarnpkg/cli-dist", host / "usr/bin", "yarn")
    assert source(host, "pnpm") == "usr/lib/node_modules/pnpm/bin/pnpm.js"
    assert source(host, "yarn") == "usr/lib/node_modules/@yarnpkg/cli-dist/bin/yarn.js"


@pytest.mark.parametrize("checkout", ["work/npm", "usr/src/npm"])
@pytest.mark.parametrize("prefix", ["nvm", "usr"])
def test_a_manager_that_is_linked_from_a_checkout_is_not_taken(host, checkout, prefix):
    install(host / checkout, host / prefix / "bin", "npm")
    (host / checkout / ".git").mkdir()
    assert source(host, "npm") == ""


def test_a_bare_binary_takes_nothing_from_the_directories_around_it(host):
    write(host, {"downloads/node": ""})
    install(host / "lib/node_modules/npm", host / "downloads", "npm")
    assert source(host, "npm", "downloads/node") == ""


def test_a_link_out_of_a_package_is_followed_only_into_the_system(host):
    install(package := host / "nvm/lib/node_modules/npm", host / "nvm/bin", "npm")
    write(host, {"work/secret": "", "usr/share/shared/index.js": ""})
    targets = {"a": host / "work/secret", "b": host / "usr/share/shared", "c": "bin", "d": "gone"}
    for name, target in targets.items():
        (package / name).symlink_to(target)
    (host / "usr/share/shared/loop").symlink_to(".")
    found = gathered(host)
    taken = {place.removeprefix(f"{INSIDE}/npm/") for place in found.files}
    assert taken == {"package.json", "bin/npm.js", "b/index.js"}
    assert found.links[f"{INSIDE}/npm/c"] == "bin"


def test_debians_npm_brings_what_it_needs_of_the_shared_directory(host):
    shared = host / "usr/share/nodejs"
    install(shared / "npm", host / "usr/bin", "npm", dependencies={"@a/b": "", "own": "", "..": ""})
    needs = {
        "@a/b": ["c", "absent", "own"],
        "c": ["@a/b"],
        "npm/node_modules/own": ["d"],
        "d": [],
        "e": [],
    }
    for name, names in (needs | {"own": [], "unneeded": []}).items():
        write(shared / name, {"package.json": json.dumps({"dependencies": dict.fromkeys(names)})})
    write(shared, {"c/index.js": "var patched = require('e');\n"})
    (shared / "@a/node_modules").symlink_to("../npm/node_modules")
    found = gathered(host)
    assert found.links[f"{INSIDE}/@a/node_modules"] == "../npm/node_modules"
    manifests = {place for place in found.files if place.endswith("package.json")}
    assert manifests == {f"{INSIDE}/{name}/package.json" for name in ("npm", *needs)}
