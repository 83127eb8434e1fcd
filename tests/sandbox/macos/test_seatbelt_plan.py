"""The Seatbelt policy, which any system can make."""

import re
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from cloche_sandbox.host import describe_plan
from cloche_sandbox.job import Boot
from cloche_sandbox.macos.plan import seatbelt_plan
from cloche_sandbox.profile import BUILT_IN

NAMES = st.text(st.characters(exclude_characters="\0/"), min_size=1).map("x{}".format)


def plan(root="/state/root", env=(), **changes):
    profile = replace(BUILT_IN["default"], **changes)
    return seatbelt_plan(profile, Boot(root, ("/program",), env), "/private/tmp/box")


def allowed(made, operation):
    names = re.findall(rf'\(allow [^(]*{re.escape(operation)}[^(]*\(.*"(\w+)"\)', made.policy)
    return {made.parameters[name] for name in names if name in made.parameters}


@given(NAMES, NAMES)
def test_no_path_changes_the_policy(root, shown):
    made = plan(f"/a/{root}", read_only=(f"/b/{shown}",))
    assert made.policy == plan("/a/root", read_only=("/b/shown",)).policy
    assert {f"-DROOT=/a/{root}", f"-DREAD_ONLY_0=/b/{shown}"} <= set(made.arguments())


def test_it_denies_by_default_and_defines_each_parameter():
    made = plan(network="host", read_only=("/opt/data",))
    assert made.policy.startswith("(version 1)\n(deny default)\n")
    assert made.policy.count("(") == made.policy.count(")")
    assert set(re.findall(r'\(param "(\w+)"\)', made.policy)) == set(made.parameters)


def test_only_its_own_places_are_writable():
    own = {f"/private/tmp/box/{name}" for name in ("world", "home", "tmp")}
    assert allowed(plan(read_only=("/opt/data",)), "file-write*") == own
    assert allowed(plan(world="read-only"), "file-write*") == own - {"/private/tmp/box/world"}


def test_ancestors_can_be_examined_and_not_read():
    above = {"/", "/state", "/private", "/private/tmp", "/private/tmp/box"}
    assert allowed(plan(), "file-read-metadata") == above
    assert not allowed(plan(), "file-read*") & above


def test_the_network_and_children_follow_the_profile():
    assert "remote ip" not in plan().policy
    assert "remote ip" in plan(network="host").policy
    assert "process-fork" in describe_plan(BUILT_IN["default"], "seatbelt")
    assert "process-fork" not in describe_plan(BUILT_IN["strict"], "seatbelt")


def test_variables_are_set_only_inside():
    arguments = plan(env=(("DYLD_INSERT_LIBRARIES", "a"),)).arguments()
    assert arguments.index("DYLD_INSERT_LIBRARIES=a") > arguments.index("/usr/bin/env")


def test_no_descriptor_for_reading_changes_a_file_and_files_can_be_watched():
    policy = plan(read_only=("/opt/data",)).policy
    assert "(deny system-fcntl (fcntl-command 80 110))" in policy
    assert re.search(r'\(allow mach-lookup\s[^\n]*"com.apple.FSEvents"', policy)
