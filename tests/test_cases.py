"""Small projects with known verdicts, through a real daemon on several Nodes, cold and warm."""

import json
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations, product
from pathlib import Path

import pytest

from cloche.core.limits import LIMITS
from cloche.core.result_json import result_json
from cloche.v1 import result_pb2 as pb
from tests.support import NODES


def load(name):
    return tomllib.loads((Path(__file__).with_name("data") / name).read_text(encoding="utf-8"))


CASES = load("cases.toml") | load("more-cases.toml")
# The first Node with the feature, for cases that do not say so themselves.
SINCE = {"lang-snapshot-file": 22, "lang-typescript": 22}
# These take long, and try a limit of the sandbox or the archive, so one Node is enough.
BULKY = ("memory-hog", "output-flood", "output-5000-tests")
# With more, the Nodes would push each other's sandboxes out of the warm pool.
SLOTS = LIMITS.warm_sandboxes // len(NODES)


@pytest.fixture(scope="module")
def daemons(daemons_of_module):
    configs = {"warm": "", "cold": "warm = false\n"}
    return {start: daemons_of_module(f"slots = {SLOTS}\n{text}") for start, text in configs.items()}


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


@pytest.mark.parametrize("name", CASES)
def test_a_case_gives_its_verdict(daemons, repo, in_turn, name):
    case = CASES[name]
    workspace = repo(case["tree"], commit=False)
    since = case.get("since", SINCE.get(name, 20))
    majors = [major for major in NODES if since <= major <= case.get("until", major)]
    # Each case meets one of its older Nodes and one of its newer, the one warm and the other cold.
    half = len(majors) // 2
    older, newer = in_turn(name, majors[:half] or majors), in_turn(f"{name} on", majors[half:])
    attempts = {
        (major, start)
        for first, second in in_turn(f"{name} from", list(permutations(daemons)))
        for major, start in (*product(older, [first]), *product(newer, [second]))
    }

    if name in BULKY:
        attempts = in_turn(name, sorted(attempts))

    def attempt(major, start):
        try:
            check(case, run(daemons[start], workspace, case, major))
        except AssertionError as error:
            error.add_note(f"On Node {major}, {start}.")
            raise

    # Side by side, so that a time limit is waited for once. Memory is filled by one at a time.
    with ThreadPoolExecutor(1 if name.startswith("memory-") else len(attempts)) as threads:
        for each in [threads.submit(attempt, *pair) for pair in sorted(attempts)]:
            each.result()
