import json
import re
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from junitparser import JUnitXml

from cloche.cli.github import annotations
from cloche.cli.junit import write_junit
from cloche.cli.terminal import plain
from cloche.v1 import result_pb2 as pb
from tests.cli.terminal import on_terminal, start
from tests.held import Held
from tests.support import PASSING

AWKWARD = "\x1b]0;title\x07 <b a='&'>]]> [bold red]x[/] %0A,\n::warning::a\r ::stop::b ##[error]c"
FILE = "[red]a\x1b[5m<&>.test.js"
SUITE = {
    FILE: f"""
        const test = require('node:test'), text = {json.dumps(AWKWARD)};
        test(text, () => {{ console.log(text); require('node:assert').equal(text, '::x::'); }});
        test('is skipped', {{ skip: true }});
        {PASSING}
    """,
    "passes.test.js": PASSING,
}
texts = st.lists(st.text(max_size=3) | st.sampled_from([*":#[\n\r\x1b \x85\uffff", "::", "##["]))
texts = texts.map("".join)


def assert_inert(output):
    assert not re.search(r"[\0-\b\v-\x1f\x7f-\x9f]|##\[", output)
    assert not [line for line in output.splitlines() if line.strip().startswith("::")]


@pytest.fixture
def checkout(repo):
    return repo(SUITE)


def test_in_every_command(daemon, checkout):
    done = daemon.cli("test", "--request-id", "awkward", cwd=checkout)
    assert "<b a='&'>]]> [bold red]x[/]" in done.stdout
    assert_inert(done.stdout + done.stderr)
    for command in ("show", "show --why", "archive read", "archive query", "archive inspect"):
        output = daemon.cli(*command.split(), "awkward").stdout
        assert "[red]a\\x1b[5m<&>.test.js" in output
        assert_inert(output)


def test_on_a_terminal(daemon, repo):
    held, progress = Held(), "running [red]a\\x1b[5m<&>.test.js"
    shown = on_terminal(daemon, repo({FILE: SUITE[FILE] + held.test}), held, progress)
    assert progress in shown
    assert not re.search(r"\x1b\]|\x1b\[5m|\x07", shown)


def test_in_annotations_and_junit(daemon, checkout, tmp_path):
    path = tmp_path / "new/report.xml"
    process = start(daemon, checkout, "--junit", path, env={"GITHUB_ACTIONS": "true"})
    *report, annotation = process.communicate()[0].splitlines()
    assert_inert("\n".join(report))
    assert re.fullmatch(r"::error file=[^:,]+,line=3,col=\d+,title=[^:,]+::.+", annotation)

    xml = JUnitXml.fromfile(str(path))
    assert (xml.tests, xml.failures, xml.errors, xml.skipped) == (4, 1, 0, 1)
    (failed,) = [case for suite in xml for case in suite if case.is_failure]
    assert "<b a='&'>]]> [bold red]x[/]" in failed.name


@given(texts)
def test_any_text_is_made_inert(text):
    assert_inert(plain(text))


@given(texts)
def test_any_text_fits_one_annotation(text):
    (line,) = annotations(pb.Result(failures=[pb.Failure(file=f"a{text}", message=text)]))
    _, properties, message = line.split("::", 2)
    assert (len(line.splitlines()), properties.count(",")) == (1, 1)
    assert unquote(message) == plain(text.strip())


@given(texts, st.sampled_from(pb.Verdict.values()[1:]))
def test_a_report_is_xml_and_is_green_only_for_a_pass(tmp_path, text, verdict):
    files = [pb.FileSummary(path=text, verdict=pb.VERDICT_PASSED)]
    result = pb.Result(verdict=verdict, files=files, error=pb.Error(message=text))
    write_junit(None, result, tmp_path / "report.xml")
    errors = ElementTree.parse(tmp_path / "report.xml").getroot().get("errors")
    assert (errors == "0") == (verdict == pb.VERDICT_PASSED)
