"""The keys of reuse: all that is frozen for some work, apart from its world."""

import json
from collections.abc import Sequence
from typing import Any

from cloche.core.groups import name_of, world_trees
from cloche.core.records import canonical, record_digest, sha256
from cloche.core.version import VERSION
from cloche.runners.launching import READ_AT_START, shares_a_realm
from cloche.v1 import dispatch_pb2 as pb
from cloche_sandbox.profile import Profile

Groups = Sequence[tuple[pb.Group, Sequence[pb.TestFile]]]

# These say where a run happened and what else ran, and cannot reach a file's sandbox.
_NOT_INPUTS = (
    *("install_digest", "node_build", "earlier_world", "suite_digest", "absent_submodules"),
    *("workspace", "epoch", "world", "world_digest", "dependencies", "fresh", "left_out"),
    *("groups", "whole_suite", "steps", "not_run", "unplanned", "options", "saw_empty_directory"),
    *("deadline_ms", "base", "git", "saw_git", "imported_keys", "not_installed"),
)
_CHOOSING = ("failed", "shard", "shards", "base")
# These say whose run it was, and how its host confines and schedules it.
_OF_THE_HOST = ("caller", "guarantees", "host_limits", "capabilities", "fleet", "profile_name")
# With one of these in a profile, Node may read more of the root before anything is observed.
_UNOBSERVED = (*READ_AT_START, "NODE_OPTIONS")


def dispatch_key(dispatch: pb.FrozenDispatch) -> str:
    fields, env = _keyed(dispatch), dispatch.options.env
    # These variables reach the script, its steps and every test.
    fields["options"] = pb.RunOptions(env=env) if env else None
    return sha256(pb.FrozenDispatch(**fields).SerializeToString(deterministic=True))


def joining_key(dispatch: pb.FrozenDispatch) -> str:
    """Runs with the same key may join each other's files, whichever of them each has chosen."""
    given = dispatch.options.ListFields()
    options = pb.RunOptions(**{f.name: value for f, value in given if f.name not in _CHOOSING})
    world = *world_trees(dispatch)[:2], *dispatch.world.empty_directories
    return repr((dispatch_key(dispatch), options.SerializeToString(deterministic=True), world))


def _reaching_tests(options: pb.RunOptions) -> bytes:
    """The options that a test could notice, apart from the attempt's number, which a record has."""
    return pb.RunOptions(
        name=options.name,
        force_exit=options.force_exit,
        runner_arguments=options.runner_arguments,
    ).SerializeToString(deterministic=True)


def of_caller(dispatch: pb.FrozenDispatch, caller: str) -> pb.FrozenDispatch:
    """It has the keys that the same run would have for another caller."""
    theirs = pb.FrozenDispatch(**_keyed(dispatch))
    theirs.caller = caller
    return theirs


def travelling(
    dispatch: pb.FrozenDispatch, toolchain: pb.Toolchain, profile: Profile
) -> pb.FrozenDispatch:
    """It has the same keys on any host. A pass's inputs say which programs it used."""
    fields = _keyed(dispatch).items()
    neutral = pb.FrozenDispatch(**{name: v for name, v in fields if name not in _OF_THE_HOST})
    node = pb.Toolchain(files=toolchain.files, flags=toolchain.flags)
    # Another release may judge the same reports in another way.
    neutral.toolchain_digest = f"{VERSION} {record_digest('toolchain', node)}"
    if not any(name.startswith(_UNOBSERVED) for name, _ in profile.env):
        neutral.profile_digest = sha256(canonical(profile.settings()))
    # A server's empty data is made by programs that no test is seen to use.
    for recipe in (each for each in neutral.recipes if not each.HasField("server")):
        recipe.ClearField("manifest")
    return neutral


def command_key(directory: str, command: Sequence[str], manifest_digest: str) -> str:
    """Names a package's command, on any host."""
    return sha256(json.dumps([directory, *command, manifest_digest]).encode())


def _keyed(dispatch: pb.FrozenDispatch) -> dict[str, Any]:
    fields = {f.name: value for f, value in dispatch.ListFields() if f.name not in _NOT_INPUTS}
    return fields | {"options": dispatch.options}


def file_keys(dispatch: pb.FrozenDispatch, groups: Groups) -> dict[str, str]:
    """By each file's name."""
    shared = dispatch_key(dispatch).encode() + _reaching_tests(dispatch.options)
    keys: dict[str, str] = {}
    for group, files in groups:
        left_out = ("files", "layer", "why_whole", "coverage_tool", "has_thresholds")
        way = pb.Group(
            **{f.name: value for f, value in group.ListFields() if f.name not in left_out}
        )
        if shares_a_realm(group):
            # A pass among some files says nothing of a run among others.
            way.files.extend(pb.TestFile(path=file.path) for file in files)
        # Only a command that runs whole meets a check.
        checks = b"checks" if group.command and dispatch.options.checks else b""
        prefix = sha256(shared + checks + way.SerializeToString(deterministic=True))
        keys |= {name_of(file): f"{prefix}:{file.digest}:{file.path}" for file in files}
    return keys
