"""The Windows backend's plan, which any system can make."""

from dataclasses import replace

import pytest

from cloche.runners import launching
from cloche.v1 import dispatch_pb2 as pb
from cloche_sandbox.host import describe_plan
from cloche_sandbox.job import ROOT, Boot, SandboxError
from cloche_sandbox.profile import BUILT_IN
from cloche_sandbox.windows.access import capability
from cloche_sandbox.windows.plan import Folders, container_plan

DEFAULT = BUILT_IN["default"]
FOLDERS = Folders(r"C:\c\box", r"C:\c\root", r"C:\Windows", r"C:\Local")


def plan(boot=None, **changes):
    return container_plan(replace(DEFAULT, **changes), boot or Boot("", ("a",)), FOLDERS)


def test_a_runner_gets_windows_paths():
    made = plan(launching.launch("", pb.Group(runner=pb.RUNNER_NODE), [])[0])
    assert made.program == r"C:\c\root\opt\node\bin\node.exe"
    assert made.env["CLOCHE_WORLD"] == r"C:\c\box\world"
    assert made.env["NODE_OPTIONS"].startswith('--require="C:/c/root/opt/cloche/boot.cjs"')
    directories = [f"C:/c/root/{each}" for each in ("opt/node/bin", "usr/bin", "bin")]
    assert made.env["PATH"].split(";") == [*directories, r"C:\Windows\System32"]


def test_arguments_stay_apart():
    made = plan(Boot("", (f"{ROOT}/a", 'b "c', "")))
    assert made.command_line == r'C:\c\root\a.exe "b \"c" ""'


def test_a_profile_wins_over_a_variable_in_any_case():
    made = plan(Boot("", ("a",), (("Tz", "repo"), ("SystemRoot", "repo"))), env=(("tz", "admin"),))
    block = made.environment_block()
    assert "\0TZ=admin\0" in block
    assert "repo" not in block
    assert block.endswith("\0\0")


def test_a_nul_cannot_start_another_variable():
    with pytest.raises(SandboxError, match="NUL"):
        plan(Boot("", ("a",), (("A", "b\0C=d"),)))


def test_it_opens_only_what_the_profile_does():
    assert plan().capabilities == ()
    assert "S-1-15-3-1" in plan(network="host").capabilities
    assert r"C:\c\box\world" in plan().writable
    assert r"C:\c\box\world" not in plan(world="read-only").writable
    assert "child processes: refused" in describe_plan(BUILT_IN["strict"], "appcontainer")


def test_a_capability_has_the_sid_that_windows_derives():
    assert capability("registryRead") == (
        "S-1-15-3-1024-1065365936-1281604716-3511738428-1654721687"
        "-432734479-3232135806-4053264122-3456934681"
    )
