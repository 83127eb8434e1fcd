"""What the client learns from the caller's side: its Node and its ignore rules."""

import os

import pytest

from cloche.client.ignore import global_ignore
from cloche.client.node import find_node
from cloche.core.errors import Refusal
from tests.client.programs import program
from tests.support import write


def test_a_real_binary_is_not_started(tmp_path, monkeypatch):
    real = program(tmp_path / "v24/bin/node", b"\x7fELF, and nothing that could run")
    (tmp_path / "current").symlink_to("v24")
    monkeypatch.setenv("PATH", str(tmp_path / "current/bin"))
    assert find_node(None, str(tmp_path)) == str(real)


def test_a_program_of_another_name_is_not_started(tmp_path):
    script = program(tmp_path / "build.sh", "#!/bin/sh\n: > ran\n")
    assert find_node(script, str(tmp_path)) == str(script)
    assert not (tmp_path / "ran").exists()


def test_a_missing_node_and_a_broken_shim_say_why(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Refusal, match="Install Node"):
        find_node(None, str(tmp_path))
    program(tmp_path / "node", "#!/bin/sh\necho 'No version is set' >&2\nexit 126\n")
    with pytest.raises(Refusal, match="No version is set"):
        find_node(None, str(tmp_path))


@pytest.mark.parametrize(
    ("files", "rules"),
    [
        ({}, "default\n"),
        ({".gitconfig": "[Core]\r\n\tExcludesFile = ~/mine\r\n"}, "mine\n"),
        (
            {".gitconfig": "[include]\npath = more\n", "more": "[core]\nexcludesfile=~/mine"},
            "mine\n",
        ),
        ({".config/git/config": "[core]\nexcludesFile = ~/gone\n"}, ""),
    ],
)
def test_ignore_rules_are_those_that_git_would_use(tmp_path, monkeypatch, files, rules):
    for name in list(os.environ):
        if name.startswith(("GIT_", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path, {".config/git/ignore": "default\n", "mine": "\ufeffmine\n"} | files)
    assert global_ignore(str(tmp_path)) == rules
