"""What the options of a run do to its plan: fewer files, more arguments, and no secret in it."""

import posixpath
from collections.abc import Callable, Container, Sequence

from cloche.core.env import GROUP_TEXTS, Env
from cloche.core.errors import Reason, Refusal
from cloche.core.groups import is_one_file, name_of
from cloche.core.records import sha256
from cloche.core.verdict import proves_a_pass
from cloche.execution.written import keeps_files
from cloche.plans.draft import Planned
from cloche.plans.measuring import mark_measures
from cloche.plans.names import quoted
from cloche.plans.projects import SETTINGS, USUAL_SCRIPT, Projects
from cloche.plans.scripts import NO_RUNNER
from cloche.plans.ways import Ways
from cloche.reuse.flights import JoinedOutcome
from cloche.runners.asking import (
    FLAGS,
    add_words,
    lacked_by,
    may_steer,
    needing_a_runner,
    why_refused,
    words_for,
)
from cloche.runners.known import BY_EXIT_CODE, RUNNERS
from cloche.store.trees import Tree
from cloche.v1 import dispatch_pb2 as pb
from cloche.worlds import globs
from cloche_sandbox.job import Outcome


def apply_options(
    planned: Planned, dispatch: pb.FrozenDispatch, ways: Ways, needless: Container[str]
) -> Planned:
    """Changes the plan in place. Blocks."""
    plan, options = planned.plan, dispatch.options
    if options.failed:
        _keep(plan, set(dispatch.unplanned.failed).__contains__)
    is_steered = may_steer(options)
    is_steered = is_steered or options.script not in ("", USUAL_SCRIPT)
    # These narrow the run on a base too, even where they come to the whole suite here.
    is_named = {*dispatch.unplanned.files, *dispatch.unplanned.patterns} - {".", "./"}
    is_narrowed = options.name or options.failed or (options.base and is_named)
    is_all = plan.whole_suite and not is_narrowed and proves_a_pass(options)
    if is_all and (options.shards or is_steered):
        plan.suite_digest = _suite_digest(plan)
    if options.shards:
        names = sorted(name_of(file) for group in plan.groups for file in group.files)
        _keep(plan, set(names[options.shard - 1 :: options.shards]).__contains__)
    # This comes after the shards are dealt, since each machine has seen other runs.
    _keep(plan, lambda name: name not in needless)
    if options.inspect_port and plan.groups and not is_one_file(plan.groups):
        raise Refusal(Reason.INVALID_REQUEST, "--inspect runs one file. Name only one.")
    for group in plan.groups:
        _give_options(group, options, ways)
        mark_measures(group, dispatch, ways.projects)
    if is_steered or not is_all:
        plan.whole_suite = False
    # What ran while it was planned had no attempt's number, and its files are gone.
    must_run = options.retries or options.repeat or options.coverage or keeps_files(options)
    return Planned(plan, {} if must_run else _without_barred_joins(planned))


def _without_barred_joins(planned: Planned) -> dict[str, Outcome]:
    """Only now is it known that a script is a test, and that `never_reuse` names it."""
    whole = (group.files[0] for group in planned.plan.groups if group.command)
    barred = {name_of(file) for file in whole if file.never_reuse}
    return {
        name: outcome
        for name, outcome in planned.ran.items()
        if not (name in barred and isinstance(outcome, JoinedOutcome))
    }


def _suite_digest(plan: pb.Plan) -> str:
    files = sorted((file for group in plan.groups for file in group.files), key=name_of)
    return sha256("\0".join(file.path for file in files).encode())


def _keep(plan: pb.Plan, is_wanted: Callable[[str], bool]) -> None:
    for at, group in reversed(list(enumerate(plan.groups))):
        wanted = [file for file in group.files if is_wanted(name_of(file))]
        if len(wanted) < len(group.files):
            plan.whole_suite = group.has_thresholds = False
            del group.files[:]
            group.files.extend(wanted)
        if not wanted:
            del plan.groups[at]


def _give_options(group: pb.Group, options: pb.RunOptions, ways: Ways) -> None:
    """The runners inside a whole command get their words as they start."""
    runner, needing = RUNNERS[group.runner], needing_a_runner(options)
    if group.why_whole == NO_RUNNER and needing:
        problem = f"{quoted(name_of(group.files[0]))} starts no runner that Cloche knows"
        raise _cannot(f"{problem}, so nothing would take {FLAGS[needing[0]]}")
    if group.command and runner is BY_EXIT_CODE:
        return
    if lacked := lacked_by(runner, options):
        raise _cannot(
            f"{quoted(name_of(group.files[0]))} runs as {runner.name}, with no {lacked[0]}"
        )
    if why := why_refused(runner, options):
        raise Refusal(Reason.INVALID_REQUEST, why)
    if not group.command and (words := words_for(runner, options)):
        add_words(group, ways.read_words(runner, words), options)


def _cannot(problem: str) -> Refusal:
    return Refusal(Reason.INVALID_REQUEST, f"{problem}. Leave the option out, or name other files.")


def mark_never_reused(plan: pb.Plan, projects: Projects, source: Tree) -> None:
    for group in plan.groups:
        _mark_group(group, projects, source)


def _mark_group(group: pb.Group, projects: Projects, source: Tree) -> None:
    if group.command:
        # Its files are not known, so any that is named around it or below it counts.
        below = (path for path in globs.files_below(source, group.directory))
        places = [posixpath.dirname(p) for p in below if posixpath.basename(p) == SETTINGS]
        settings = (each for at in (group.directory, *places) for each in projects.settings_for(at))
        group.files[0].never_reuse = any(each.never_reuse for each in settings)
        return
    patterns: dict[str, list[tuple[str, Sequence[str]]]] = {}
    for file in group.files:
        if (directory := file.path.rpartition("/")[0]) not in patterns:
            around = (each for each in projects.around(directory) if each.settings)
            patterns[directory] = [
                (p.directory, p.settings.never_reuse) for p in around if p.settings
            ]
        for place, named in patterns[directory]:
            file.never_reuse |= globs.matches(named, globs.relative(file.path, place))


def without_secrets(planned: Planned, env: Env) -> Planned:
    """A script can copy a value of `--env` into a command, and the ledger must not hold it."""
    if not env:
        return planned
    plan = planned.plan
    env.mask(plan, "not_run")
    for step in plan.steps:
        env.scrub(step, "command", "output", "hint")
    for group in plan.groups:
        env.mask(group, *GROUP_TEXTS, "why_whole")
        if group.command:
            env.mask(group.files[0], "label")
    return Planned(plan, {env.masked(name): outcome for name, outcome in planned.ran.items()})
