"""Reading a plan: its files' names, the trees that they run on, and its place in a dispatch."""

from collections.abc import Sequence

from cloche.v1 import dispatch_pb2 as pb

# The manifests of the source, of the dependencies and of what is in `.git`.
Trees = tuple[str, str, str]
GIT = ".git"
# This is the manifest of an empty directory, which stands for a world that has no `.git`.
NO_GIT = "eed25224d9249d2cee73ca3bcb4e41858d63b4855b2ba9c58caf9670e5d7f9f2"


def name_of(file: pb.TestFile) -> str:
    """What results, progress and workers call it."""
    return file.label or file.path


def is_one_file(groups: Sequence[pb.Group]) -> bool:
    return len(groups) == 1 and len(groups[0].files) == 1 and not groups[0].command


def world_trees(dispatch: pb.FrozenDispatch) -> Trees:
    return dispatch.world.manifest, dispatch.dependencies.manifest, dispatch.git.manifest or NO_GIT


def trees_of(dispatch: pb.FrozenDispatch, group: pb.Group) -> Trees:
    if group.HasField("layer"):
        return group.layer.source, group.layer.dependencies, group.layer.git or NO_GIT
    return world_trees(dispatch)


def all_manifests(dispatch: pb.FrozenDispatch) -> set[str]:
    layered = (trees_of(dispatch, group) for group in dispatch.groups)
    return {manifest for trees in (world_trees(dispatch), *layered) for manifest in trees}


def with_plan(dispatch: pb.FrozenDispatch, plan: pb.Plan) -> pb.FrozenDispatch:
    """The dispatch as it would be if T1 had frozen this plan."""
    planned = pb.FrozenDispatch(**{field.name: value for field, value in plan.ListFields()})
    planned.MergeFrom(dispatch)
    planned.ClearField("unplanned")
    return planned
