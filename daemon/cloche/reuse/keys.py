"""The keys of reuse: all that is frozen for some work, apart from its world."""

from collections.abc import Sequence

from cloche.core.groups import name_of, world_trees
from cloche.core.records import sha256
from cloche.runners.launching import shares_a_realm
from cloche.v1 import dispatch_pb2 as pb

# These say where a run happened and what else ran, and cannot reach a file's sandbox.
_NOT_INPUTS = (
    *("install_digest", "node_build", "earlier_world", "suite_digest", "absent_submodules"),
    *("workspace", "epoch", "world", "world_digest", "dependencies", "fresh", "left_out"),
    *("groups", "whole_suite", "steps", "not_run", "unplanned", "options", "saw_empty_directory"),
    *("deadline_ms", "base", "git", "saw_git"),
)
_CHOOSING = ("failed", "shard", "shards", "base")


def dispatch_key(dispatch: pb.FrozenDispatch) -> str:
    fields = {f.name: value for f, value in dispatch.ListFields() if f.name not in _NOT_INPUTS}
    # These variables reach the script, its steps and every test.
    if dispatch.options.env:
        fields["options"] = pb.RunOptions(env=dispatch.options.env)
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


def file_keys(
    dispatch: pb.FrozenDispatch, groups: Sequence[tuple[pb.Group, Sequence[pb.TestFile]]]
) -> dict[str, str]:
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
