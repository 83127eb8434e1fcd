"""The TAP and the JUnit XML that `report` in cloche.toml declares."""

import json
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.core.errors import Refusal
from cloche.plans.settings import parse_settings
from cloche.runners.formats.findings import Unreadable
from cloche.runners.formats.junit import read_junit, read_printed_junit
from cloche.runners.formats.tap import read_tap
from tests.runners.results import FAILED, PASSED, counts
from tests.support import PASSING, write

NAMES = st.text("ab #\\é<&", min_size=1).map(str.strip).filter(bool)
STATUSES = st.sampled_from(["passed", "failed", "skipped"])
SUITES = st.recursive(
    st.lists(st.tuples(NAMES, STATUSES), min_size=1, max_size=3),
    lambda inner: st.lists(st.tuples(NAMES, STATUSES | inner), min_size=1, max_size=3),
    max_leaves=4,
)


def leaves(suite, above=()):
    for name, inside in suite:
        if isinstance(inside, str):
            yield " > ".join((*above, name)), inside
        else:
            yield from leaves(inside, (*above, name))


def as_tap(suite, is_buffered):
    for number, (name, inside) in enumerate(suite, 1):
        has_failed = any(status == "failed" for _, status in leaves([(name, inside)]))
        escaped = name.replace("\\", "\\\\").replace("#", "\\#")
        point = f"{'not ' * has_failed}ok {number} - {escaped}"
        if isinstance(inside, str):
            yield point + " # SKIP why" * (inside == "skipped")
            yield from ("  ---", "  said: |", "    not ok 9 - only text", "  ...")
            continue
        below = [f"    {line}" for line in as_tap(inside, is_buffered)]
        yield from [f"{point} # time=2ms {{", *below, "}"] if is_buffered else [*below, point]
    yield f"1..{len(suite)}"


def as_junit(suite):
    children = {"passed": "", "failed": "<failure>no</failure>", "skipped": "<skipped/>"}
    return "".join(
        f"<testcase name={quoteattr(f'_{name}')}>{children[inside]}</testcase>"
        if isinstance(inside, str)
        else f"<testsuite name={quoteattr(name)}>{as_junit(inside)}</testsuite>"
        for name, inside in suite
    )


def seen(findings):
    return [(each.name.replace("_", ""), each.status) for each in findings]


def is_clean(read, data):
    try:
        return all(each.status not in ("", "failed") for each in read(data))
    except Unreadable:
        return False


@given(SUITES, st.booleans(), st.sampled_from(["\n", "\r\n"]), st.data())
def test_tap_gives_its_leaves_and_no_part_of_it_passes(suite, is_buffered, newline, data):
    lines = ["\ufeffTAP version 14", *as_tap(suite, is_buffered)]
    text = newline.join(lines).encode()
    assert seen(read_tap(text)) == list(leaves(suite))
    assert seen(read_tap(b"> noise\n" + text[3:] + b"\n" + text[3:])) == 2 * list(leaves(suite))
    kept = data.draw(st.integers(0, len(lines) - 1))
    assert not is_clean(read_tap, newline.join(lines[:kept]).encode())


@given(SUITES, st.data())
def test_junit_gives_its_cases_and_no_part_of_it_passes(suite, data):
    text = f'<?xml version="1.0"?><testsuites name="all">{as_junit(suite)}</testsuites>'.encode()
    assert seen(read_junit(b"\xef\xbb\xbf" + text)) == list(leaves(suite))
    assert seen(read_printed_junit(b"> a < b\n" + text + b"\ndone\n")) == list(leaves(suite))
    assert not is_clean(read_printed_junit, text[: data.draw(st.integers(0, len(text) - 1))])


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("1..2\nok\nok", True),
        ("1..1\nok 1\n1..1\nok 1\nok 1\n1..1", True),
        ("1..0 # SKIP no database", True),
        ("not ok 1 - later # TODO\n1..1", True),
        ("    not ok 1\n    1..1\nnot ok 1 - later # todo\n1..1", True),
        ("\x1b[32mok 1\x1b[0m\n1..1", True),
        ("1..2\nok 1", False),
        ("1..1\nok 1\nok 2", False),
        ("1..2\nok 1\nok 1", False),
        ("1..2\nok 1\nok 3", False),
        ("1..1\nok 1\nBail out! no database", False),
        ("not ok 1 - \\# SKIP is its name\n1..1", False),
        ("    not ok 1\n    1..1\nok 1 - hides it\n1..1", False),
        ("    1..2\n    ok 1\nok 1 - short\n1..1", False),
        ("    ok 1\n    1..1\nnot ok 1 - its hook\n1..1", False),
        ("ok 1\n  ---\n  never: closed\nnot ok 2\n1..2", False),
        ("all good", False),
    ],
)
def test_tap_passes_only_if_it_is_whole_and_has_no_failure(text, passes):
    assert is_clean(read_tap, text.encode()) == passes


@pytest.mark.parametrize(
    "text",
    [
        '<testsuite errors="1"><testcase name="a"/></testsuite>',
        '<testsuite><error message="set-up"/><testcase name="a"/></testsuite>',
        '<testsuite><testcase name="a"><skipped/><error/></testcase></testsuite>',
        '<!DOCTYPE a [<!ENTITY b "c">]><testsuite><testcase name="&b;"/></testsuite>',
        '<?xml version="1.0" encoding="none"?><testsuite/>',
        "<html/>",
    ],
)
def test_junit_with_a_fault_that_no_case_shows_does_not_pass(text):
    assert not is_clean(read_junit, text.encode())


@pytest.mark.parametrize(
    ("settings", "mention"),
    [
        ("report = 'xml'", "junit"),
        ("report_files = ['a.xml']", "needs their format"),
        ("report = 'junit'\nreport_files = ['../a.xml']", "leaves this directory"),
        ("report = 'tap'\nrunner = 'node'", "`runner` has no effect"),
    ],
)
def test_a_report_that_cannot_be_honoured_is_refused(settings, mention):
    with pytest.raises(Refusal, match=mention):
        parse_settings("cloche.toml", settings.encode())


def test_a_command_that_prints_tap_has_its_tests_counted_once(daemon, repo):
    script = "node --test --test-reporter=tap a.test.js && sh checks.sh"
    root = repo(
        {
            "package.json": json.dumps({"scripts": {"test": script}}),
            "cloche.toml": "report = 'tap'",
            "a.test.js": PASSING,
            "checks.sh": "echo 1..2; echo ok 1 - links; echo not ok 9 >&2; echo ok 2 > /dev/stdout",
        }
    )
    result = daemon.run(root)
    assert (result.verdict, counts(result), result.whole_suite) == (PASSED, (3, 0, 0, 0), True)
    assert daemon.run(root).counts.files_reused == 1
    write(root, {"checks.sh": "echo 1..3; echo ok 1 - links; echo not ok 2 - spelling"})
    result = daemon.run(root)
    assert (result.verdict, counts(result)) == (FAILED, (2, 1, 0, 0))
    assert [each.test for each in result.failures] == ["spelling", ""]
    assert "plan is for 3 tests" in result.failures[1].message


def test_only_a_junit_file_that_the_command_wrote_counts(daemon, repo):
    cases = '<testcase name="adds"/><testcase name="sums" file="sum.py"><failure message="no"/>'
    root = repo(
        {
            "app/package.json": json.dumps({"scripts": {"test": "sh run.sh"}}),
            "app/cloche.toml": "report = 'junit'\nreport_files = ['out/*.xml']",
            "app/out/stale.xml": '<testsuite><testcase name="old"/></testsuite>',
            "app/made.txt": f'<testsuite name="cart">{cases}</testcase></testsuite>',
            "app/run.sh": "cp made.txt out/new.xml",
            "app/sum.py": "",
        }
    )
    result = daemon.run(root / "app")
    assert (result.verdict, counts(result)) == (FAILED, (1, 1, 0, 0))
    assert [(each.file, each.test) for each in result.failures] == [("app/sum.py", "cart > sums")]
    write(root, {"app/run.sh": "true"})
    result = daemon.run(root / "app")
    assert result.verdict == FAILED
    assert "wrote nothing" in result.failures[0].message
