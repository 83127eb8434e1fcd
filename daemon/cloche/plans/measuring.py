"""Marks what is measured of each group's files: their coverage, or the functions that they use."""

from cloche.core.errors import Reason, Refusal
from cloche.plans.projects import Projects
from cloche.runners.known import RUNNERS
from cloche.v1 import dispatch_pb2 as pb


def mark_measures(group: pb.Group, dispatch: pb.FrozenDispatch, projects: Projects) -> None:
    options = dispatch.options
    if options.reuse not in pb.Reuse.values():
        raise Refusal(Reason.INVALID_REQUEST, "Reuse is by `files` or by `functions`.")
    if options.coverage and not dispatch.capabilities.archive:
        message = "The lcov of --coverage is kept in the archive, which this daemon has turned off."
        raise Refusal(Reason.INVALID_REQUEST, message)
    if options.reuse == pb.REUSE_FUNCTIONS and dispatch.fleet:
        message = "--reuse functions loads modules on the daemon's host. Leave it out with --fleet."
        raise Refusal(Reason.INVALID_REQUEST, message)
    # A threshold is for all of a call's tests.
    group.has_thresholds &= not (options.name or group.command)
    group.coverage = options.coverage or group.has_thresholds
    if not group.coverage:
        group.ClearField("coverage_tool")
    said = (each.reuse for each in projects.settings_for(group.directory)[::-1])
    is_asked = options.reuse == pb.REUSE_FUNCTIONS or (
        not options.reuse and next(filter(None, said), "") == "functions"
    )
    # A reused file's coverage is by offsets, which any edit moves.
    is_possible = not (group.coverage or group.command or dispatch.fleet or dispatch.unobserved)
    is_possible &= not RUNNERS[group.runner].has_workers
    # `prepare` may call a function that a test loads and never calls.
    is_prepared = any(each.prepare for each in group.services)
    group.by_function = is_asked and is_possible and not is_prepared
