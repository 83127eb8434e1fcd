"""Nothing that a checkout holds or configures runs on the host."""

import json
import os
import shutil
import subprocess

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.client.node import find_node
from cloche.client.shims import _VERSION
from cloche.core.errors import Refusal
from cloche.worlds.host_paths import Untrusted
from tests.client.daemons import started_by_clients
from tests.client.programs import program, tripwire
from tests.support import CLOCHE, NODES, PASSING, write

# It keeps a copy of what it was shown, and obeys the nearest .tool-versions as asdf does.
MANAGER = """#!/bin/sh
PATH=/usr/bin:/bin; root=$(dirname "$(dirname "$0")"); version=24
cp -R . "$root/shown"
while [ "$PWD" != / ] && [ ! -f .tool-versions ]; do cd ..; done
[ ! -f .tool-versions ] || read -r _ version < .tool-versions
case $version in path:*) exec "${version#path:}/bin/node" "$@" ;; esac
exec "$root/installs/$version/bin/node" "$@"
"""


@pytest.fixture
def manager(tmp_path, monkeypatch):
    root = tmp_path / "manager"
    program(root / "shims/node", MANAGER)
    (root / "installs").mkdir()
    for major, node in NODES.items():
        (root / f"installs/{major}").symlink_to(os.path.dirname(os.path.dirname(node)))
    # Those Nodes lie in Cloche's own checkout, which is not trusted while it is the directory here.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{root / 'shims'}:{os.environ['PATH']}")
    monkeypatch.setenv("NODE_OPTIONS", "--require ./missing.js")
    return root


@pytest.mark.parametrize("linked", [False, True], ids=["script, as asdf", "link, as mise"])
def test_a_shim_chooses_by_the_nearest_version(manager, repo, tmp_path, linked):
    if linked:
        (manager / "shims/node").rename(manager / "shims/chooser")
        (manager / "shims/node").symlink_to("chooser")
    write(tmp_path, {".tool-versions": "nodejs 22\n"})
    checkout = repo({"a/.tool-versions": "ruby path:/x\nnodejs 20 # old\n", "a/b/c.js": ""})
    assert find_node(None, str(checkout / "a/b")) == os.path.realpath(NODES[20])
    assert find_node(None, str(checkout)) == os.path.realpath(NODES[22])


def test_a_shim_is_shown_versions_and_nothing_else(manager, repo):
    package = {"volta": {"extends": "../base.json"}, "engines": {"node": ">=20"}, "scripts": {}}
    checkout = repo(
        {
            "base.json": '{"volta": {"node": "22.1.0"}}',
            "a/package.json": json.dumps(package),
            "a/.volta/hooks.json": '{"node": {"distro": {"bin": "./x"}}}',
            "a/mise.toml": "[tools]\nnode = {version = '22', postinstall = 'x'}\n[env]\nA = 'x'",
            "a/.nvmrc": "# Ours.\r\nlts/jod\r\n",
            "a/.prototools": "node = ",
        }
    )
    find_node(None, str(checkout / "a"))
    assert {file.name: file.read_text() for file in (manager / "shown").iterdir()} == {
        "package.json": '{"volta": {"node": "22.1.0"}, "engines": {"node": ">=20"}}',
        "mise.toml": '[tools]\nnode = "22"\n',
        ".nvmrc": "lts/jod\n",
    }


@pytest.mark.parametrize(
    "files",
    [
        {".tool-versions": "nodejs path:./own"},
        {".tool-versions": "nodejs 22 ref:main"},
        {".tool-versions": "nodejs ../../repo0/own"},
        {".node-version": "/tmp/own"},
        {".config/mise.toml": "[tools]\nnode = \"{{ exec(command='own/bin/node') }}\""},
        {"package.json": '{"volta": {"node": "../own"}}'},
    ],
)
def test_a_version_that_leaves_the_managers_installs_is_refused(manager, repo, files):
    with pytest.raises(Refusal, match="own installs"):
        find_node(None, str(repo(files)))
    assert not (manager / "shown").exists()


def test_a_version_file_cannot_quote_a_file_of_the_host(manager, repo, tmp_path):
    checkout = repo({})
    write(tmp_path, {"token": "secret=1\n"})
    (checkout / ".nvmrc").symlink_to(tmp_path / "token")
    with pytest.raises(Refusal, match="leaves the checkout") as refusal:
        find_node(None, str(checkout))
    assert "secret" not in str(refusal.value)


@given(st.lists(st.sampled_from(["lts/", "prefix:", *"./\\2a*~ $`\n:-"])).map("".join))
def test_any_accepted_version_stays_in_the_directory_of_installs(version):
    if _VERSION.fullmatch(version):
        assert os.path.normpath(os.path.join("/installs", version)).startswith("/installs/")
        assert not set(version) & set("\\$`\n")


@pytest.mark.parametrize("entry", ["{}/bin", "bin", "", "{}/../link", "{}/../node_modules/.bin"])
def test_a_checkouts_node_script_is_passed_over(repo, tmp_path, monkeypatch, node, entry):
    checkout, mark = repo({}), tmp_path / "ran"
    for place in (checkout, checkout / "bin", tmp_path / "node_modules/.bin"):
        tripwire(place / "node", mark, node)
    (tmp_path / "link").symlink_to(checkout / "bin")
    monkeypatch.chdir(checkout)
    monkeypatch.setenv("PATH", f"{entry.format(checkout)}:{os.path.dirname(node)}")
    assert find_node(None, str(checkout)) == os.path.realpath(node)
    with pytest.raises(Refusal, match="never runs outside a sandbox"):
        find_node("bin/node", str(checkout))
    assert not mark.exists()


def test_a_repository_of_dotfiles_keeps_its_programs(repo, monkeypatch):
    home = repo({"code/app/.git/HEAD": ""}, commit=False)
    monkeypatch.setenv("HOME", str(home))
    untrusted = Untrusted(str(home / "code/app"))
    assert not untrusted.holds(str(home / ".asdf/shims/node"))
    assert untrusted.holds(str(home / "code/app/bin/node"))


def test_a_daemon_that_is_started_from_a_checkout_runs_none_of_it(new_daemon, repo, tmp_path, node):
    checkout, mark = repo({"a.test.js": PASSING, ".gitignore": "bin\nlib"}), tmp_path / "ran"
    for name in ("node", "git", "bwrap"):
        tripwire(checkout / "bin" / name, mark)
    write(checkout, {"lib/structlog.py": f"open({str(mark)!r}, 'w')"})
    bubblewrap = shutil.which(os.environ.get("CLOCHE_BWRAP", "bwrap"))
    places = [checkout / "bin", os.path.dirname(node), os.path.dirname(bubblewrap)]
    env = {
        "PATH": os.pathsep.join([*map(str, places), os.environ["PATH"]]),
        "PYTHONPATH": str(checkout / "lib"),
        "CLOCHE_BWRAP": "bwrap",
        "GIT_CONFIG_NOSYSTEM": "1",  # This has the client ask Git for its ignore rules.
    }
    with started_by_clients(new_daemon(env=env, start=False)) as daemon:
        done = subprocess.run([CLOCHE, "test"], cwd=checkout, env=daemon.env, capture_output=True)
        assert (done.returncode, mark.exists()) == (0, False), done.stderr
        pid = json.loads(daemon.cli("status", "--json").stdout)["pid"]
        assert str(checkout) not in str(psutil.Process(pid).environ())
