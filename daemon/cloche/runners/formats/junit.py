"""Reads JUnit XML, as a file of its own or among a command's other output."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from cloche.core.limits import LIMITS
from cloche.runners.formats.findings import Finding, Unreadable, check_count
from cloche.runners.report import NAME_CHARACTERS

_START = re.compile(rb"<\?xml\s|<(testsuites?)[\s>/]")
_ROOT = re.compile(rb"<(testsuites?)(?:\s[^<>]*?)??(/?)>")
_SECONDS = re.compile(r"\d{1,6}(\.\d*)?")
_NOT_RUN = ("skipped", "disabled", "notrun", "pending")
_FAULTS = ("failure", "error")


class _Builder(TreeBuilder):
    """Holds a document to a size, which entities would otherwise get round."""

    elements = 0

    def doctype(self, *_declared: object) -> None:
        raise Unreadable("it has a DOCTYPE")

    def start(self, tag: str, attrs: dict[str, str], /) -> Element:
        self.elements += 1
        check_count(self.elements // LIMITS.elements_for_each_test)
        return super().start(tag, attrs)


def read_junit(data: bytes) -> list[Finding]:
    parser = XMLParser(target=_Builder())
    try:
        parser.feed(data)
        root = parser.close()
    except (ParseError, ValueError, LookupError) as error:
        raise Unreadable(f"it is not valid XML ({error})") from None
    if root.tag not in ("testsuites", "testsuite"):
        raise Unreadable("it has no <testsuites> or <testsuite>")
    findings = list(_findings(root))
    check_count(len(findings))
    suites = (root, *root.iter("testsuite"))
    totals = (each.get(name, "") for each in suites for name in ("failures", "errors"))
    has_failed = any(each.status in ("", "failed", "todo") for each in findings)
    if not has_failed and any(total.strip("0 ").isdigit() for total in totals):
        findings.append(Finding("", message="The report counts a failure that no test has."))
    return findings


def read_printed_junit(data: bytes) -> list[Finding]:
    """The document is what lies between its first tag and the last that could close it."""
    start = _START.search(data)
    root = start and _ROOT.search(data, start.start())
    if not start or not root:
        raise Unreadable("it has no <testsuites> or <testsuite>")
    closing = b"</%s>" % root[1]
    end = root.end() if root[2] else data.rfind(closing) + len(closing)
    return read_junit(data[start.start() : end if end >= root.end() else None])


def _findings(root: Element) -> Iterator[Finding]:
    rest = [(root, "", "")]
    while rest:
        element, suite, file = rest.pop()
        file, name = element.get("file", file), element.get("name", "").strip()
        if element.tag == "testcase":
            yield _test(element, _joined(suite or element.get("classname", ""), name), file)
        elif element.tag in _FAULTS:
            yield Finding(suite, message=_message(element), file=file)
        elif element.tag in ("testsuites", "testsuite"):
            suite = _joined(suite, name) if element.tag == "testsuite" else suite
            rest += ((child, suite, file) for child in reversed(element))


def _joined(suite: str, name: str) -> str:
    """Many writers begin a test's name with its suite's."""
    name = name.removeprefix(f"{suite} ").removeprefix("> ") if suite else name
    return " > ".join(filter(None, [suite, name]))[:NAME_CHARACTERS]


def _message(fault: Element) -> str:
    summary, text = fault.get("message", "").strip(), "".join(fault.itertext()).strip()
    return (text if summary in text else f"{summary}\n{text}".strip()) or f"<{fault.tag}>"


def _test(case: Element, name: str, file: str) -> Finding:
    seconds = _SECONDS.fullmatch(case.get("time", ""))
    test = Finding(name or "test", "passed", "", round(float(seconds[0]) * 1000) if seconds else 0)
    test.file = file
    faults = [child for child in case if child.tag in _FAULTS]
    skipped, status = case.find("skipped"), case.get("status", "").lower()
    if skipped is not None and skipped.get("type") == "todo":
        test.status = "todo"
    elif faults or status in ("failed", "error"):
        test.status, test.message = "failed", "\n\n".join(map(_message, faults)) or status
    elif skipped is not None or status in _NOT_RUN:
        test.status = "skipped"
    return test
