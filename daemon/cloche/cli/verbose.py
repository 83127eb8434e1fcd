"""`--verbose`: each test's name and each file's output, from the archive."""

import itertools
from collections.abc import Iterator

from cloche.cli import report
from cloche.cli.terminal import complain, duration, one_line, paint
from cloche.client.blocking import Client
from cloche.client.pages import archive_pages
from cloche.v1 import result_pb2 as pb

_MARKS = {
    pb.TEST_STATUS_PASSED: ("✓", "green"),
    pb.TEST_STATUS_FAILED: ("✗", "red"),
    pb.TEST_STATUS_SKIPPED: ("skip", "yellow"),
    pb.TEST_STATUS_TODO: ("todo", "yellow"),
}


def verbose_lines(client: Client, result: pb.Result) -> Iterator[str]:
    if result.files and not result.archives:
        complain("--verbose reads the archive, which this daemon has turned off.")
    for archive in result.archives:
        pages = archive_pages(client, uri=archive.uri)
        files = [file for page in pages for file in page.files]
        for file in sorted(files, key=lambda each: each.summary.path):
            summary, only = file.summary, {"file": file.summary.path}
            yield paint(report.file_line(summary), "bold", report.verdict_colour(summary.verdict))
            pages = archive_pages(client, uri=archive.uri, query=only)
            records = (test.record for page in pages for test in page.tests if test.record.name)
            for path, tests in itertools.groupby(records, lambda record: record.file):
                # A whole command has many files.
                yield from [f"  {one_line(path)}"] if path != summary.path else ()
                yield from map(_test_line, tests)
            if file.output_bytes:
                pages = archive_pages(client, uri=archive.uri, read=only)
                output = "".join(part.text for page in pages for part in page.texts)
                yield from (f"  {line}" for line in report.quoted_output(output))
            yield ""


def _test_line(test: pb.TestRecord) -> str:
    mark, colour = _MARKS.get(test.status, ("?", "yellow"))
    time = paint(f" {duration(test.duration_ms)}", "dim") if test.duration_ms else ""
    return f"  {paint(mark, colour)} {one_line(test.name)}{time}"
