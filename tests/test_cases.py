"""Small projects with known verdicts, through a real daemon on each Node, cold and warm."""

import json
import tomllib
from pathlib import Path

import pytest

from cloche.core.limits import LIMITS
from cloche.core.result_json import result_json
from cloche.v1 import result_pb2 as pb
from tests.support import NODES, Daemon


def load(name):
    return tomllib.loads((Path(__file__).with_name("data") / name).read_text(encoding="utf-8"))


SAMPLES = load("cases.toml")
CASES = SAMPLES | load("more-cases.toml")
# The first Node with the feature, for cases that do not say so themselves.
SINCE = {"lang-snapshot-file": 22, "lang-typescript": 22}


def runs(cases):
    return [
        pytest.param(case, major, id=f"{name}-node{major}")
        for major in NODES
        for name, case in cases.items()
        if major >= case.get("since", SINCE.get(name, 20))
    ]


@pytest.fixture(scope="module")
def cold_daemon(tmp_path_factory):
    cold = Daemon(tmp_path_factory.mktemp("home"), "warm = false\n").start()
    yield cold
    cold.stop()


def check(case, result):
    text = result_json(result)
    assert len(text.encode()) < LIMITS.result_bytes
    assert pb.Verdict.Name(result.verdict).removeprefix("VERDICT_") in case["verdict"], text
    counts = json.loads(text)["counts"]
    assert {name: counts[name] for name in case["counts"]} == case["counts"], text
    for mention in case.get("mentions", []):
        assert json.dumps(mention, ensure_ascii=False)[1:-1] in text
    for name, value in case.get("failure", {}).items():
        assert getattr(result.failures[0], name) == value, text


def run(daemon, workspace, case, major):
    options = dict(zip(case.get("args", [])[::2], case.get("args", [])[1::2], strict=True))
    timeout_ms = int(float(options.pop("--timeout", 60)) * 1000)
    assert not options
    files = case.get("files", [])
    return daemon.run(
        workspace, node=NODES[major], files=files, fresh=True, file_timeout_ms=timeout_ms
    )


@pytest.mark.parametrize(("case", "major"), runs(CASES))
def test_a_case_gives_its_verdict_with_warm_sandboxes(daemon, repo, case, major):
    check(case, run(daemon, repo(case["tree"], commit=False), case, major))


@pytest.mark.parametrize(("case", "major"), runs(SAMPLES))
def test_a_case_gives_its_verdict_in_a_cold_sandbox(cold_daemon, repo, case, major):
    check(case, run(cold_daemon, repo(case["tree"], commit=False), case, major))
