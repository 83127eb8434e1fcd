"""The commands that look at operations: `show`, `log`, `cancel` and `receipt`."""

import argparse
import itertools
import time
from collections.abc import Iterator

from cloche.cli import options, report
from cloche.cli.terminal import complain, one_line, paint
from cloche.cli.test import print_result
from cloche.client.blocking import Client
from cloche.core.limits import LIMITS
from cloche.v1 import service_pb2 as pb


def _add_id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", type=options.text, metavar="ID", help="an operation or request id")
    options.add_daemon_options(parser)


def _settled(arguments: argparse.Namespace, *, hydrate: bool) -> pb.GetOperationResponse:
    reply = options.client_for(arguments).get_operation(operation_id=arguments.id, hydrate=hydrate)
    if not reply.HasField("result"):
        complain(f"Operation {reply.operation.operation_id} is still running. Ask again later.")
        raise SystemExit(1)
    return reply


def configure_show(parser: argparse.ArgumentParser) -> None:
    _add_id(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="as `cloche test --json` printed it")
    form.add_argument("--why", action="store_true", help="say why each file ran")
    parser.add_argument("--hydrate", action="store_true", help="put back what the result left out")
    options.add_examples(parser, "cloche show ID --why", "cloche show ID --hydrate --json")


def run_show(arguments: argparse.Namespace) -> int:
    result = _settled(arguments, hydrate=arguments.hydrate).result
    if not arguments.why:
        print_result(result, as_json=arguments.json)
        return 0
    if result.omitted.files and result.archives:
        result = _settled(arguments, hydrate=True).result
    for file in result.files:
        why = f"reused from {file.reused_from}" if file.reused_from else f"ran: {file.why}"
        why = "joined an equal run that was in flight" if file.joined else why
        print(one_line(file.path), paint(one_line(why), "dim"), sep="  ")
    if result.omitted.files:
        print(f"… and {result.omitted.files} more.")
    print(report.summary_line(result))
    return 0


def configure_log(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="one JSON object on each line")
    parser.add_argument("-n", "--limit", type=options.count, metavar="N", help="only the newest N")
    parser.add_argument("--running", action="store_true", help="only those with no result yet")
    whose = parser.add_mutually_exclusive_group()
    whose.add_argument("--all", action="store_true", help="every identity's, for an admin")
    whose.add_argument("--caller", type=options.text, metavar="NAME", help="one identity's")
    options.add_daemon_options(parser)
    options.add_examples(parser, "cloche log -n 5", "cloche log --all --running --json")


def run_log(arguments: argparse.Namespace) -> int:
    request = pb.ListOperationsRequest(
        page_size=min(arguments.limit or LIMITS.page_size, LIMITS.page_size),
        running=arguments.running,
        caller=arguments.caller,
        all_callers=arguments.all or None,
    )
    operations = _operations(options.client_for(arguments), request)
    for each in itertools.islice(operations, arguments.limit):
        print(options.json_line(each) if arguments.json else _log_line(each, arguments.all))
    return 0


def _operations(client: Client, request: pb.ListOperationsRequest) -> Iterator[pb.Operation]:
    while True:
        page = client.call(request, pb.ListOperationsResponse)
        # A daemon that does not name the caller has ignored the filters too.
        is_filtered = request.running or request.WhichOneof("whose")
        if is_filtered and not all(each.caller for each in page.operations):
            raise SystemExit("The daemon is too old for this option. Restart it, or upgrade it.")
        yield from page.operations
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def _log_line(operation: pb.Operation, with_caller: bool) -> str:
    verdict = operation.verdict
    columns = [
        operation.operation_id,
        *([one_line(operation.caller)] if with_caller else []),
        time.strftime("%Y-%m-%d %H:%M", time.localtime(operation.prepared_unix_ms / 1000)),
        paint(f"{report.verdict_name(verdict):<6}", report.verdict_colour(verdict)),
        report.test_counts(operation.counts),
        paint(one_line(operation.workspace), "dim"),
    ]
    return "  ".join(columns)


def configure_cancel(parser: argparse.ArgumentParser) -> None:
    _add_id(parser)
    options.add_examples(parser, "cloche cancel ID")


def run_cancel(arguments: argparse.Namespace) -> int:
    if options.client_for(arguments).cancel_operation(operation_id=arguments.id).cancelled:
        print("Cancelled.")
        return 0
    complain("The operation had already settled, and keeps its result.")
    return 1


def configure_receipt(parser: argparse.ArgumentParser) -> None:
    _add_id(parser)
    options.add_examples(parser, "cloche receipt ID > receipt.json")


def run_receipt(arguments: argparse.Namespace) -> int:
    print(_settled(arguments, hydrate=False).receipt)
    return 0
