"""`cloche plan`: what `cloche test` would run, and what it would reuse."""

import argparse
import shlex
from collections.abc import Iterator

from cloche.cli import options, report, selection
from cloche.cli.terminal import counted, one_line, paint
from cloche.core.groups import name_of
from cloche.v1 import dispatch_pb2 as pb
from cloche.v1.result_pb2 import FileSummary
from cloche.v1.service_pb2 import AdmitResponse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Print what `cloche test` would run and reuse. Runs no step and no test."
    selection.add_options(parser)
    parser.add_argument("--json", action="store_true", help="print the plan as JSON")
    options.add_daemon_options(parser)
    options.add_examples(parser, "cloche plan", "cloche plan --script test:unit --checks --json")


def run(arguments: argparse.Namespace) -> int:
    workspace = options.working_directory()
    plan = options.client_for(arguments).plan(workspace, **selection.chosen(arguments))
    print(options.json_line(plan) if arguments.json else "\n".join(plan_lines(plan)))
    return 0


def plan_lines(plan: AdmitResponse) -> Iterator[str]:
    dispatch = plan.dispatch
    if dispatch.steps or dispatch.unplanned.first_steps:
        yield paint("Steps", "bold")
    for step in dispatch.steps:
        failed = step.exit_code or step.limit
        state = "failed" if failed else "reuse" if step.reused else "done"
        yield _row(state, step.command, step.directory and f"in {step.directory}")
        if failed:
            yield from (f"    {line}" for line in report.command_output(step.output))
    yield from (_row("run", command) for command in dispatch.unplanned.first_steps)

    forecast = {file.path: file for file in plan.files}
    for group in dispatch.groups:
        yield paint(one_line(_heading(group)), "bold")
        for name in map(name_of, group.files):
            file = forecast.get(name, FileSummary())
            if file.reused_from:
                yield _row("reuse", name, f"passed in {file.reused_from}")
            else:
                yield _row("run", name, file.why)

    if dispatch.not_run:
        yield paint("Not run", "bold")
        yield from (_row("skip", command) for command in dispatch.not_run)
    if dispatch.HasField("unplanned"):
        parts = ["the files are known once the steps have run"]
    else:
        files = sum(len(group.files) for group in dispatch.groups)
        reused = sum(bool(file.reused_from) for file in plan.files)
        parts = [
            f"{counted(files, 'file')}, {reused} to reuse",
            report.extent(dispatch.whole_suite),
        ]
    parts += report.lenders(dispatch.dependencies.borrowed)
    yield f"{paint('PLAN', 'bold')} {' | '.join([*parts, report.world(dispatch.world_digest)])}"


def _heading(group: pb.Group) -> str:
    place = f" in {group.directory}" if group.directory else ""
    if names := sorted({name for each in group.services for name in each.names}):
        place += f" with {' and '.join(names)}"
    if group.command:
        return f"Whole command{place}, judged by its exit code: {group.why_whole}"
    runner = pb.Runner.Name(group.runner).removeprefix("RUNNER_").lower()
    node = f" (Node with {shlex.join(group.node_arguments)})" if group.node_arguments else ""
    return f"Files of {shlex.join([runner, *group.runner_arguments])}{place}{node}"


def _row(state: str, name: str, note: str = "") -> str:
    return f"  {state:<7}{one_line(name)}" + (note and f"  {paint(one_line(note), 'dim')}")
