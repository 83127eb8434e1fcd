"""Writes a result as JUnit XML, with a suite for each file."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from cloche.cli.report import file_line, verdict_name
from cloche.cli.terminal import visible
from cloche.client.blocking import Client
from cloche.client.pages import archive_pages
from cloche.core.borrowed import whose
from cloche.core.failures import is_of_command
from cloche.core.verdict import CLEAN
from cloche.v1 import result_pb2 as pb
from cloche.v1.archive_pb2 import ArchiveReadResponse

Test = ArchiveReadResponse.Test

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def write_junit(client: Client, result: pb.Result, path: str) -> None:
    root = Element("testsuites", name="cloche", time=_seconds(result.usage.wall_ms))
    files = list(_files(client, result))
    suites = {
        file.path: SubElement(
            root, "testsuite", name=_xml(file.path), time=_seconds(file.duration_ms)
        )
        for file in files
    }
    for test in _tests(client, result):
        file = test.record.file
        if file not in suites:
            suites[file] = SubElement(root, "testsuite", name=_xml(file))
        _add_test(suites[file], test)
    # A reader of the report alone must never take a file or a run that did not pass for green.
    explained = _is_red(root) and (result.archives or not result.omitted.failures)
    listed_elsewhere = (pb.VERDICT_PASSED, pb.VERDICT_FAILED) if explained else (pb.VERDICT_PASSED,)
    for summary in files:
        suite = suites[summary.path]
        # The tests and failures of a step or a command are listed under the files that have them.
        if len(suite) == 0 and summary.verdict in listed_elsewhere:
            root.remove(suite)
        elif summary.verdict not in CLEAN and not _is_red(suite):
            _add_error(suite, file_line(summary))
    if result.verdict not in (pb.VERDICT_PASSED, pb.VERDICT_FAILED) or (
        result.verdict == pb.VERDICT_FAILED and not _is_red(root)
    ):
        message = f"{verdict_name(result.verdict)} {result.error.message}".strip()
        _add_error(SubElement(root, "testsuite", name="cloche"), message)
    if result.HasField("whole_suite"):
        root.insert(0, _properties(result))
    _write(root, path)


def write_error_junit(message: str, path: Path) -> None:
    """The report of a run that has no result."""
    root = Element("testsuites", name="cloche")
    _add_error(SubElement(root, "testsuite", name="cloche"), message)
    _write(root, path)


def _write(root: Element, path: str | Path) -> None:
    for element in (root, *root.iter("testsuite")):
        tags = Counter(each.tag for each in element.iter())
        element.attrib |= {name: str(tags[tag]) for name, tag in _TOTALS.items()}
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _properties(result: pb.Result) -> Element:
    properties = Element("properties")
    SubElement(properties, "property", name="whole_suite", value=str(result.whole_suite).lower())
    for command in result.not_run:
        SubElement(properties, "property", name="not_run", value=_xml(command))
    if borrowed := whose(result.borrowed_dependencies):
        SubElement(properties, "property", name="borrowed_dependencies", value=_xml(borrowed))
    return properties


def _files(client: Client, result: pb.Result) -> Iterator[pb.FileSummary]:
    if not (result.omitted.files and result.archives):
        yield from result.files
        return
    for page in archive_pages(client, uri=result.archives[0].uri):
        yield from (file.summary for file in page.files)


def _tests(client: Client, result: pb.Result) -> Iterator[Test]:
    if result.archives:
        for page in archive_pages(client, uri=result.archives[0].uri, query={}):
            yield from page.tests
        return
    # With no archive, the names of passing tests are gone: a clean file stands for its tests.
    for failure in result.failures:
        record = pb.TestRecord(file=failure.file, name=failure.test, status=pb.TEST_STATUS_FAILED)
        yield Test(record=record, failure=failure)
    for file in result.files:
        if file.verdict == pb.VERDICT_PASSED:
            yield Test(record=pb.TestRecord(file=file.path, duration_ms=file.duration_ms))


def _add_test(suite: Element, test: Test) -> None:
    record, failure = test.record, test.failure
    file = _xml(record.file)
    case = SubElement(suite, "testcase", name=_xml(record.name) or file, classname=file, file=file)
    case.set("time", _seconds(record.duration_ms))
    if record.status in (pb.TEST_STATUS_SKIPPED, pb.TEST_STATUS_TODO):
        reason = "todo" if record.status == pb.TEST_STATUS_TODO else "skipped"
        SubElement(case, "skipped", message=reason)
    if record.status != pb.TEST_STATUS_FAILED:
        return
    if failure.line:
        # For built code, that is a line of its source.
        case.attrib |= {"file": _xml(failure.file), "line": str(failure.line)}
    details = [
        failure.message,
        failure.expected and f"expected: {failure.expected}",
        failure.actual and f"actual: {failure.actual}",
        failure.stack,
        # Many viewers show no `system-out`, and this is where a compiler gives its reasons.
        failure.output if is_of_command(failure) else "",
        failure.hint,
    ]
    headline = _xml(failure.message.strip().partition("\n")[0])
    outcome = SubElement(case, "failure" if record.name else "error", message=headline)
    outcome.text = _xml("\n".join(filter(None, details)))
    if failure.output:
        SubElement(case, "system-out").text = _xml(failure.output)


def _add_error(suite: Element, message: str) -> None:
    name = suite.attrib["name"]
    case = SubElement(suite, "testcase", name=name, classname=name)
    SubElement(case, "error", message=_xml(message))


def _is_red(element: Element) -> bool:
    return any(each.tag in ("failure", "error") for each in element.iter())


def _xml(text: str) -> str:
    """XML 1.0 cannot hold control characters, nor these two, even escaped."""
    return visible(text).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")


def _seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:.3f}"
