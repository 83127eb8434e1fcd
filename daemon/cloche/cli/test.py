"""`cloche test`."""

import argparse
import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cloche.cli import options, selection
from cloche.cli.interrupt import INTERRUPTED, cancel_on_interrupt
from cloche.client.blocking import Client
from cloche.client.errors import Unavailable
from cloche.client.runs import Options
from cloche.core.errors import Reason, Refusal
from cloche.v1 import result_pb2 as pb
from cloche.v1.service_pb2 import DispatchRequest

INSPECTOR_PORT = 9229
INSPECTING = (
    "The file has this host's network, and waits for a debugger on 127.0.0.1:{port}."
    " Attach from chrome://inspect or an editor, or with `node inspect 127.0.0.1:{port}`."
)


def configure(parser: argparse.ArgumentParser) -> None:
    what, how = selection.add_options(parser)
    add = what.add_argument
    add("--remember", action="store_true", help="keep these includes for this checkout")
    add("--watch", action="store_true", help="after each edit, run what it affects")

    add, seconds, text = how.add_argument, selection.seconds, options.text
    add("--deadline", type=seconds, metavar="SECONDS", help="for the run (default: one hour)")
    add("-j", "--jobs", type=options.count, default=0, metavar="N", help="files at once, at most")
    add("--bail", action="store_true", help="start no file after a failure")
    add("--base", type=selection.revision, metavar="REV", help="compare the tests with a commit's")
    add("--inspect", action="store_true", help="one file, which waits for a debugger")
    add("--inspect-port", type=options.count, metavar="PORT", help=f"default: {INSPECTOR_PORT}")
    add("--request-id", type=text, default="", metavar="ID", help="a repeat joins the first run")

    add = parser.add_argument_group("output").add_argument
    add("--verbose", action="store_true", help="each test's name, and each file's output")
    add("-u", "--update-snapshots", action="store_true", help="write snapshots to the checkout")
    add("--output", type=text, action="append", metavar="GLOB", help="keep these written files")
    add("--output-dir", metavar="DIR", help="receives the files of --output")
    add("--json", action="store_true", help="print the result as JSON")
    add("--lcov", metavar="FILE", help="write the coverage as lcov")
    add("--junit", metavar="FILE", help="also write a JUnit XML report")

    options.add_daemon_options(parser)
    options.add_examples(
        parser,
        "cloche test test/api 'src/**/*.test.js'",
        "cloche test test/cart.test.js --name 'empty cart' --verbose",
        "cloche test --script test:unit --checks",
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
    if arguments.output_dir and arguments.watch:
        message = "Writing outputs would count as an edit. Use --output-dir without --watch."
        raise Refusal(Reason.INVALID_REQUEST, message)
    if arguments.lcov and arguments.watch:
        message = "Writing a report would count as an edit. Use --lcov without --watch."
        raise Refusal(Reason.INVALID_REQUEST, message)
    if arguments.lcov:
        from cloche.client.lcov_files import check_place

        check_place(arguments.lcov)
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
        own = Options(
            remember=arguments.remember,
            deadline_s=arguments.deadline,
            jobs=arguments.jobs,
            request_id=arguments.request_id,
            bail=arguments.bail,
            base=arguments.base,
            lcov=arguments.lcov,
            update_snapshots=arguments.update_snapshots,
            outputs=arguments.output or (),
            output_dir=arguments.output_dir,
            inspect_port=arguments.inspect_port or (INSPECTOR_PORT if arguments.inspect else 0),
        )
        return client.request(workspace, **selection.chosen(arguments) | own)

    def run_once(message: DispatchRequest, started_s: float) -> pb.Result:
        with cancel_on_interrupt(lambda: client.cancel(message)) as interrupted:
            result = _settle(client, message, quiet=arguments.json and not sys.stderr.isatty())
        with _committed(result.operation_id):
            _publish(client, result, arguments, round((time.monotonic() - started_s) * 1000))
        if interrupted and arguments.watch:
            raise SystemExit(INTERRUPTED)
        return result

    if arguments.watch:
        from cloche.cli.watch import watch

        if arguments.request_id:
            message = "One --request-id names one run. Leave it out with --watch."
            raise Refusal(Reason.INVALID_REQUEST, message)
        watch(client, request, run_once, arguments.started_s)
    return exit_code(run_once(request(), arguments.started_s))


def _clear_report(path: str) -> None:
    """A bad path is found before the run, and no earlier report can stand in for this one's."""
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    if os.path.isfile(path):
        with open(path, "rb") as old:
            # This happens with `--junit a.test.js`, when the report's name is forgotten.
            if old.read(64).lstrip(b"\xef\xbb\xbf \r\n")[:1] not in (b"", b"<"):
                raise OSError(errno.EEXIST, "it holds something other than XML")
    with open(path, "w"):
        pass
    if os.path.isfile(path) and not os.path.islink(path):
        os.unlink(path)  # It would be part of the world.


def exit_code(result: pb.Result) -> int:
    return {pb.VERDICT_PASSED: 0, pb.VERDICT_ERROR: 3}.get(result.verdict, 1)


def _settle(client: Client, request: DispatchRequest, *, quiet: bool) -> pb.Result:
    request.wait = quiet and not request.options.inspect_port
    reply = client.submit(request)
    if reply.HasField("result"):
        return reply.result
    if port := request.options.inspect_port:
        print(INSPECTING.format(port=port), file=sys.stderr, flush=True)
    from cloche.cli.progress import follow

    with _committed(reply.operation_id):
        return follow(client.follow(request, reply.operation_id))


@contextmanager
def _committed(operation_id: str) -> Iterator[None]:
    """A refusal says that nothing ran, which is no longer so once there is an operation."""
    try:
        yield
    except Refusal as refusal:
        message = f"Operation {operation_id} was started, and then: {refusal} [{refusal.reason}]"
        raise Unavailable(message) from None


def _publish(
    client: Client, result: pb.Result, arguments: argparse.Namespace, waited_ms: int
) -> None:
    try:
        if arguments.verbose:
            from cloche.cli.verbose import verbose_lines

            stream = sys.stderr if arguments.json else sys.stdout
            stream.writelines(f"{line}\n" for line in verbose_lines(client, result))
            if result.archives and not arguments.json:
                result.ClearField("output")
        _write_files(client, result, arguments)
        why_none = "" if result.counts.files else _why_none(arguments)
        print_result(result, as_json=arguments.json, waited_ms=waited_ms, why_none=why_none)
    finally:
        if arguments.junit:
            from cloche.cli.junit import write_junit

            write_junit(client, result, arguments.junit)
    if result.verdict != pb.VERDICT_PASSED and os.environ.get("GITHUB_ACTIONS") == "true":
        from cloche.cli.github import annotations

        for line in annotations(result):
            print(line, file=sys.stderr if arguments.json else sys.stdout, flush=True)


def _why_none(arguments: argparse.Namespace) -> str:
    table = (
        (arguments.failed, "None of these files failed in this checkout's last run."),
        (arguments.shard, "This shard has no test file."),
        (arguments.name, "No test has such a name."),
        (arguments.patterns, "No test file was seen to read what you named."),
    )
    return next((why for applies, why in table if applies), "")


def _write_files(client: Client, result: pb.Result, arguments: argparse.Namespace) -> None:
    if arguments.lcov and result.HasField("coverage"):
        from cloche.client.lcov_files import write_lcov

        write_lcov(arguments.lcov, client.lcov(result))
    if not (arguments.update_snapshots or arguments.output_dir):
        return
    from cloche.cli.written import tell

    if arguments.update_snapshots:
        tell(client.write_snapshots(result, options.working_directory()), "snapshot that differs")
    if directory := arguments.output_dir:
        place = os.path.join(directory, "")
        tell(client.write_outputs(result, directory), "file that matches --output", place)


def print_result(
    result: pb.Result, *, as_json: bool, waited_ms: int | None = None, why_none: str = ""
) -> None:
    if as_json:
        from cloche.core.result_json import result_json

        print(result_json(result), flush=True)
    else:
        from cloche.cli.report import print_report

        print_report(result, waited_ms, why_none)
