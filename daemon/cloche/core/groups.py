"""Reading a plan: its files' names, the trees that they run on, and its place in a dispatch."""

from collections.abc import Sequence

from cloche.v1 import dispatch_pb2 as pb

# The manifests of the source, of the dependencies and of what is in `.git`.
Trees = tuple[str, str, str]
GIT = ".git"
# This is the manifest of an empty directory, which stands for a world that has no `.git`.
NO_GIT = "eed25224d9249d2cee73ca3bcb4e41858d63b4855b2ba9c58caf9670e5d7f9f2"
# `FileSummary.reused_from` starts with one of these for a pass that the caller did not make.
IMPORTED, SHARED = "import:", "identity:"


def name_of(file: pb.TestFile) -> str:
    """What results, progress and workers call it."""
    return file.label or file.path


def is_one_file(groups: Sequence[pb.Group]) -> bool:
    return len(groups) == 1 and len(groups[0].files) == 1 and not groups[0].command


def services_of(group: pb.Group, files: Sequence[pb.TestFile]) -> list[pb.Services]:
    """Those of the one sandbox that runs these files."""
    if group.command or not group.services:
        return list(group.services)
    places = [f"{each.directory}/".lstrip("/") for each in group.services]

    def innermost(file: pb.TestFile) -> int:
        paths = file.path, f"{group.directory}/"
        around = (n for n, place in enumerate(places) if any(p.startswith(place) for p in paths))
        return max(around, default=-1)

    chosen = set(map(innermost, files))
    return [each for n, each in enumerate(group.services) if n in chosen and each.names]


def world_trees(dispatch: pb.FrozenDispatch) -> Trees:
    return dispatch.world.manifest, dispatch.dependencies.manifest, dispatch.git.manifest or NO_GIT


def trees_of(dispatch: pb.FrozenDispatch, group: pb.Group) -> Trees:
    if group.HasField("layer"):
        return group.layer.source, group.layer.dependencies, group.layer.git or NO_GIT
    return world_trees(dispatch)


def all_manifests(dispatch: pb.FrozenDispatch) -> set[str]:
    layered = (trees_of(dispatch, group) for group in dispatch.groups)
    worlds = {manifest for trees in (world_trees(dispatch), *layered) for manifest in trees}
    return worlds | {group.service_data for group in dispatch.groups if group.service_data}


def with_plan(dispatch: pb.FrozenDispatch, plan: pb.Plan) -> pb.FrozenDispatch:
    """The dispatch as it would be if T1 had frozen this plan."""
    planned = pb.FrozenDispatch(**{field.name: value for field, value in plan.ListFields()})
    planned.MergeFrom(dispatch)
    planned.ClearField("unplanned")
    return planned
