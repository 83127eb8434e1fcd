"""`cloche test`."""

import argparse
import errno
import os
import sys

from cloche.cli import options
from cloche.cli.interrupt import INTERRUPTED, cancel_on_interrupt
from cloche.client.blocking import Client
from cloche.core.errors import Reason, Refusal
from cloche.v1 import dispatch_pb2
from cloche.v1 import result_pb2 as pb
from cloche.v1.service_pb2 import DispatchRequest

RUNNERS = [name.removeprefix("RUNNER_").lower() for name in dispatch_pb2.Runner.keys()[1:]]
LONGEST_S = 4_000_000  # Times travel as 32-bit milliseconds.


def seconds(argument: str) -> float:
    if not 0 < float(argument) <= LONGEST_S:
        raise argparse.ArgumentTypeError(f"give a time above 0 and at most {LONGEST_S} seconds")
    return float(argument)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "cloche test [FILE|DIR|GLOB ...] [OPTION ...]"
    text = options.text
    add = parser.add_argument
    add("patterns", nargs="*", type=text, metavar="FILE|DIR|GLOB", help="default: the whole suite")

    add = parser.add_argument_group("what to run").add_argument
    add("--rev", type=text, default="", help="a commit, in place of the working tree")
    add("--include", type=text, action="append", metavar="PATH", help="add an ignored path")
    add("--remember", action="store_true", help="keep these includes for this checkout")
    add("--fresh", action="store_true", help="reuse no earlier pass")
    add("--watch", action="store_true", help="after each edit, run what it affects")

    add = parser.add_argument_group("how to run it").add_argument
    add("--node", type=text, metavar="PATH", help="default: the node on PATH")
    add("--runner", choices=RUNNERS, metavar="NAME", help=", ".join(RUNNERS))
    add("--profile", type=text, default="", metavar="NAME", help="the sandbox profile")
    add("--timeout", type=seconds, metavar="SECONDS", help="for each file")
    add("--deadline", type=seconds, metavar="SECONDS", help="for the run (default: one hour)")
    add("-j", "--jobs", type=options.count, default=0, metavar="N", help="files at once, at most")
    add("--fleet", action="store_true", help="run the files on the fleet")
    add("--upload", action=argparse.BooleanOptionalAction, help="send the snapshot to --daemon")
    add("--request-id", type=text, default="", metavar="ID", help="a repeat joins the first run")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print the result as JSON")
    add("--junit", metavar="FILE", help="also write a JUnit XML report")

    options.add_daemon_options(parser)
    options.add_examples(
        parser,
        "cloche test test/api 'src/**/*.test.js'",
        "cloche test --include dist --remember",
        "cloche test --rev HEAD --fresh --junit report.xml",
    )
    parser.epilog = (
        f"{parser.epilog}\n\nexit codes:\n"
        "  0 passed, 1 did not pass, 2 refused, 3 Cloche or the host failed"
    )


def run(arguments: argparse.Namespace) -> int:
    workspace = options.working_directory()
    if arguments.junit and arguments.watch:
        message = "Writing a report would count as an edit. Use --junit without --watch."
        raise Refusal(Reason.INVALID_REQUEST, message)
    if arguments.junit:
        try:
            _clear_report(arguments.junit)
        except OSError as error:
            message = (
                f"Cannot write {arguments.junit}: {error.strerror}. Give --junit another path."
            )
            raise Refusal(Reason.INVALID_REQUEST, message) from None
    client = options.client_for(arguments)

    def request() -> DispatchRequest:
        return client.request(
            workspace,
            patterns=arguments.patterns,
            include=arguments.include or (),
            remember=arguments.remember,
            rev=arguments.rev,
            fresh=arguments.fresh,
            node=arguments.node,
            runner=arguments.runner,
            profile=arguments.profile,
            timeout_s=arguments.timeout,
            deadline_s=arguments.deadline,
            jobs=arguments.jobs,
            fleet=arguments.fleet,
            request_id=arguments.request_id,
        )

    def run_once(message: DispatchRequest) -> pb.Result:
        with cancel_on_interrupt(lambda: client.cancel(message)) as interrupted:
            result = _settle(client, message, quiet=arguments.json and not sys.stderr.isatty())
        _publish(client, result, arguments)
        if interrupted and arguments.watch:
            raise SystemExit(INTERRUPTED)
        return result

    if arguments.watch:
        from cloche.cli.watch import watch

        if arguments.request_id:
            message = "One --request-id names one run. Leave it out with --watch."
            raise Refusal(Reason.INVALID_REQUEST, message)
        watch(client, request, run_once)
    return exit_code(run_once(request()))


def _clear_report(path: str) -> None:
    """A bad path is found before the run, and no earlier report can stand in for this one's."""
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    if os.path.isfile(path):
        with open(path, "rb") as old:
            # As after `--junit a.test.js`, with the report's name forgotten.
            if old.read(64).lstrip(b"\xef\xbb\xbf \r\n")[:1] not in (b"", b"<"):
                raise OSError(errno.EEXIST, "it holds something other than XML")
    with open(path, "w"):
        pass
    if os.path.isfile(path) and not os.path.islink(path):
        os.unlink(path)  # It would be part of the world.


def exit_code(result: pb.Result) -> int:
    return {pb.VERDICT_PASSED: 0, pb.VERDICT_ERROR: 3}.get(result.verdict, 1)


def _settle(client: Client, request: DispatchRequest, *, quiet: bool) -> pb.Result:
    request.wait = quiet
    reply = client.submit(request)
    if reply.HasField("result"):
        return reply.result
    from cloche.cli.progress import follow

    return follow(client.watch_operation(reply.operation_id))


def _publish(client: Client, result: pb.Result, arguments: argparse.Namespace) -> None:
    try:
        print_result(result, as_json=arguments.json)
    finally:
        if arguments.junit:
            from cloche.cli.junit import write_junit

            write_junit(client, result, arguments.junit)
    if result.verdict != pb.VERDICT_PASSED and os.environ.get("GITHUB_ACTIONS") == "true":
        from cloche.cli.github import annotations

        for line in annotations(result):
            print(line, file=sys.stderr if arguments.json else sys.stdout, flush=True)


def print_result(result: pb.Result, *, as_json: bool) -> None:
    if as_json:
        from cloche.core.result_json import result_json

        print(result_json(result), flush=True)
    else:
        from cloche.cli.report import print_report

        print_report(result)
