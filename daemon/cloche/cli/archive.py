"""`cloche archive`."""

import argparse
import itertools
import os
import sys
from collections.abc import Iterable, Iterator

from cloche.cli import options, report, written
from cloche.cli.terminal import complain, one_line, paint, plain
from cloche.client.blocking import Client
from cloche.client.pages import archive_pages
from cloche.core.errors import Reason, Refusal
from cloche.v1.archive_pb2 import ArchiveReadResponse
from cloche.v1.result_pb2 import Result, TestStatus

STATUSES = ("passed", "failed", "skipped", "todo")


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    text = options.text

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        each: argparse.ArgumentParser = actions.add_parser(name, help=summary, description=summary)
        add = each.add_argument
        add("reference", type=text, metavar="REF", help="cloche://archive/..., or an operation id")
        add("--json", action="store_true", help="each page as a JSON object, with its exact text")
        add("--page-size", type=options.count, metavar="N", help="stop after one page of this size")
        add("--page-token", type=text, metavar="TOKEN", help="go on where a page ended")
        if name != "inspect":
            add("--file", type=text, help="only this test file, from the checkout's root")
        options.add_daemon_options(each)
        return each

    action("inspect", "List the files.")
    action("read", "Print output.")
    action("search", "Find lines of output.").add_argument("text", type=text, metavar="TEXT")
    query = action("query", "List tests.")
    query.add_argument("--name", type=text, help="part of a test's name")
    query.add_argument("--status", choices=STATUSES, type=str.lower)
    summary = "Write the files that --output kept into a directory."
    extract = actions.add_parser("extract", help=summary, description=summary)
    extract.add_argument("reference", type=text, metavar="REF", help="as for the other actions")
    extract.add_argument("directory", metavar="DIR")
    options.add_daemon_options(extract)
    options.add_examples(
        parser,
        "cloche archive read REF --file test/api.test.js",
        "cloche archive search REF ECONNREFUSED",
        "cloche archive query REF --status failed",
    )


def run(arguments: argparse.Namespace) -> int:
    client = options.client_for(arguments)
    if arguments.action == "extract":
        result = Result(archives=[{"uri": _uri(client, arguments.reference)}])
        delivery = client.write_outputs(result, arguments.directory)
        written.tell(delivery, "file that was kept", os.path.join(arguments.directory, ""))
        return 1 if delivery.refused else 0
    fields = {name: getattr(arguments, name, None) for name in ("file", "text", "name")}
    if status := getattr(arguments, "status", None):
        fields["status"] = f"TEST_STATUS_{status.upper()}"
    action = {arguments.action: {name: value for name, value in fields.items() if value}}
    pages = archive_pages(
        client,
        uri=_uri(client, arguments.reference),
        page_size=arguments.page_size,
        page_token=arguments.page_token,
        **action,
    )
    if arguments.page_size:
        first = next(pages)
        pages = iter([first])
    if arguments.json:
        lines: Iterable[str] = map(options.json_line, pages)
    elif arguments.action == "read":
        lines = _output(pages, headed=not arguments.file)
    else:
        lines = itertools.chain.from_iterable(map(_records, pages))
    sys.stdout.writelines(f"{line}\n" for line in lines)
    if arguments.page_size and first.next_page_token and not arguments.json:
        sys.stdout.flush()
        complain(f"There is more: --page-token={first.next_page_token}")
    return 0


def _uri(client: Client, reference: str) -> str:
    if reference.startswith("cloche://"):
        return reference
    for archive in client.get_operation(operation_id=reference).result.archives:
        return archive.uri
    message = (
        "That operation has no archive: it is still running, ran nothing, or archiving is off."
    )
    raise Refusal(Reason.ARCHIVE_UNKNOWN, message)


def _output(pages: Iterable[ArchiveReadResponse], *, headed: bool) -> Iterator[str]:
    texts = (text for page in pages for text in page.texts)
    for file, parts in itertools.groupby(texts, lambda text: text.file):
        if headed:
            yield paint(f"==> {one_line(file)} <==", "bold")
        # They are joined first, or a page's end could hide a workflow command.
        yield plain("".join(part.text for part in parts)).removesuffix("\n")


def _records(page: ArchiveReadResponse) -> Iterator[str]:
    for file in page.files:
        size = f"{file.output_bytes + file.output_omitted_bytes} bytes of output"
        yield f"{report.file_line(file.summary)} {report.test_counts(file.counts)}, {size}"
    for text in page.texts:
        yield one_line(f"{text.file}:{text.line}: {text.text.rstrip()}")
    for test in page.tests:
        record = test.record
        status = TestStatus.Name(record.status).removeprefix("TEST_STATUS_").lower()
        yield one_line(f"{status:<7} {' > '.join(filter(None, [record.file, record.name]))}")
        if message := test.failure.message.strip():
            yield paint(f"        {one_line(message.splitlines()[0])}", "dim")
