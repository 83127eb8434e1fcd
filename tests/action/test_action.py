"""The GitHub Action's steps, in the order and with the variables that `action.yml` gives them."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from junitparser import JUnitXml

import cloche
from cloche.cli.action.job import Job, why_untrusted
from cloche.cli.action.summary import summary
from cloche.cli.github import annotations
from cloche.ledger.halves import private_half, public_half
from cloche.ledger.keys import public_keys
from cloche.reuse import pass_files
from cloche.v1 import result_pb2 as pb
from tests.action.github import ACTION, DEFAULT_REF, Repository
from tests.support import FAILING, PASSING, PROJECT, git, write

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
PRIVATE, PUBLIC = private_half(KEY), public_half(KEY)
ACTIVE = "</pre><img src=x> [a](b) ```\n::warning::x\n\n# big"
TWELVE_FAILURES = f"""
for (let i = 0; i < 12; i++) require('node:test')(`${{i}}` + {json.dumps(ACTIVE)}, () => {{
  throw new Error({json.dumps(ACTIVE)});
}});
"""
PULL_REQUEST = {"event": "pull_request", "ref": "refs/pull/1/merge"}


@pytest.fixture
def github(homes):
    with tempfile.TemporaryDirectory(dir=homes) as scratch:
        yield Repository(Path(scratch))


def cells(run):
    names, _, values = (row.strip("| ").split(" | ") for row in run.summary.split("\n")[2:5])
    return dict(zip(names, values, strict=True))


def reports(run):
    (files,) = run.artifacts.values()
    return JUnitXml.fromstring(files["junit.xml"].encode()), files.get("receipt.json")


def test_the_default_branch_feeds_a_fork_and_a_failure_leaves_every_report(github, repo, tmp_path):
    files = {f"app/{name}.test.js": f"// {name}\n{PASSING}" for name in "abcde"}
    files["app/package.json"] = '{"scripts": {"test": "node --test"}}'
    # Python must not take this for Cloche's own.
    files["app/cloche/__init__.py"] = "raise SystemExit('the checkout ran')"
    main = repo(files | {"app/e.test.js": TWELVE_FAILURES})
    inputs = {"shard": "1/2", "working-directory": "app", "name": "$(touch x), `touch x`"}
    inputs["pass-age"] = "2d"

    first = github.run(main, inputs | {"signing-key": PRIVATE.replace("\n", "\r\n")})
    assert (first.failed, first.outputs["verdict"]) == (True, "FAILED"), first.log
    assert first.summary.startswith("### Cloche: FAILED, shard 1/2\n")
    assert cells(first).items() >= {"Passed": "2", "Failed": "12", "Reused": "0"}.items()
    assert html.escape(ACTIVE[:24], quote=False) in first.summary
    assert [line[:27] for line in first.annotations] == ["::error file=app/e.test.js,"] * 10
    junit, receipt = reports(first)
    assert (junit.tests, junit.failures) == (14, 12)
    assert Path(first.outputs["receipt"]).read_text() == receipt
    broken = {each.rule for each in cloche.verify(receipt, PUBLIC).rules if not each.ok}
    assert broken == {"verdict", "whole_suite"}
    (passes,) = github.caches.values()
    (state,) = github.temporary.glob("*/state-*")
    assert not [*state.glob("daemon.address"), *state.glob("keys/signing.pem")]
    told = first.log + first.summary + (state / "daemon.log").read_text()
    assert PRIVATE.split("\n")[1].encode() not in passes + told.encode()
    assert not git(main, "status", "--porcelain")

    # A fork's job has no secret, another checkout, and only the commit that it tests.
    write(main, {"app/e.test.js": PASSING})
    git(main, "commit", "--all", "--message", "mend")
    git(tmp_path, "clone", "--depth=1", main.as_uri(), "fork")
    inputs["public-key"] = PUBLIC.replace("\n", "\\n")
    second = github.run(tmp_path / "fork", inputs, **PULL_REQUEST)
    assert (second.failed, second.annotations) == (False, []), second.log
    assert cells(second).items() >= {"Passed": "3", "Files": "3", "Reused": "2"}.items()
    assert (reports(second)[0].tests, len(github.caches)) == (3, 1)

    # A branch has the secret, and saves nothing all the same.
    github.caches = dict.fromkeys(github.caches, passes[:-20])
    third = github.run(main, inputs | {"signing-key": PRIVATE}, ref="refs/heads/topic")
    assert (third.failed, cells(third)["Reused"], len(github.caches)) == (False, "0", 1), third.log
    assert "No passes were restored" in third.summary
    assert "No passes were saved: this is not the default branch." in third.summary


def test_a_job_in_which_nothing_passes_saves_its_failures(github, repo):
    run = github.run(repo({"a.test.js": FAILING}), {"signing-key": PRIVATE})
    (saved,) = github.caches.values()
    file, _ = pass_files.decode(saved, public_keys(PUBLIC))
    assert (run.failed, len(file.passes), len(file.failed_unix_ms)) == (True, 0, 1)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"signing-key": PUBLIC}, "holds a public key"),
        ({"shard": "3/2\n::warning::x"}, "give K/N"),
        ({"args": "--rev=HEAD~"}, "decides --rev itself"),
        ({"args": "'open"}, "No closing quotation"),
        ({"pass-age": 'soon"'}, "pass_age"),
        ({"args": "--help"}, "without a result"),
    ],
    ids=["key", "shard", "reserved", "quote", "age", "help"],
)
def test_a_job_with_no_result_fails_and_says_why_in_each_report(github, repo, inputs, cause):
    run = github.run(repo({"a.test.js": PASSING}), inputs)
    assert (run.failed, run.outputs["verdict"], run.outputs["receipt"]) == (True, "ERROR", "")
    junit, receipt = reports(run)
    assert (junit.errors, receipt, github.caches) == (1, None, {})
    (annotation,) = run.annotations
    assert all(cause in text for text in (annotation, run.summary, junit.tostring().decode()))


@pytest.mark.parametrize(
    ("event", "ref", "is_checked_out", "is_trusted"),
    [
        ("push", DEFAULT_REF, True, True),
        ("workflow_dispatch", DEFAULT_REF, True, True),
        ("schedule", DEFAULT_REF, True, True),
        ("workflow_dispatch", DEFAULT_REF, False, False),
        ("push", "refs/tags/main", True, False),
        ("push", "refs/heads/main-2", True, False),
        ("pull_request", "refs/pull/1/merge", True, False),
        ("merge_group", "refs/heads/gh-readonly-queue/main/pr-1", True, False),
        ("pull_request_target", DEFAULT_REF, True, False),
        ("issue_comment", DEFAULT_REF, True, False),
        ("workflow_run", DEFAULT_REF, True, False),
    ],
)
def test_only_the_default_branchs_own_commit_may_save(
    monkeypatch, repo, event, ref, is_checked_out, is_trusted
):
    monkeypatch.chdir(repo({}))
    monkeypatch.setenv("GITHUB_SHA", git(".", "rev-parse", "HEAD") if is_checked_out else "0" * 40)
    monkeypatch.setenv("GITHUB_EVENT_NAME", event)
    monkeypatch.setenv("GITHUB_REF", ref)
    monkeypatch.setenv("INPUT_DEFAULT_BRANCH", "" if event == "schedule" else "main")
    assert (not why_untrusted()) == is_trusted


def test_jobs_that_run_other_tests_have_other_caches(monkeypatch, tmp_path, nodes):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    labels = [Job.from_environment().label]
    changes = {"INPUT_SHARD": "1/2", "INPUT_ARGS": "--checks", "INPUT_NAME": "é", "ImageOS": "new"}
    for name, value in (changes | {"PATH": str(Path(nodes[20]).parent)}).items():
        monkeypatch.setenv(name, value)
        labels.append(Job.from_environment().label)
    monkeypatch.chdir(tmp_path)
    labels.append(Job.from_environment().label)
    assert len(set(labels)) == 7


@given(st.lists(st.sampled_from([*ACTIVE.split(" "), "\r", "&lt;", "\x1b[2J", "|"]) | st.text()))
def test_any_text_stays_inside_the_summarys_one_block(parts):
    text = "".join(parts)
    failure = pb.Failure(file=text, test=text, message=text, output=text, expected=text)
    result = pb.Result(operation_id="1", failures=[failure], not_run=[text], output=text)
    for each in (result, pb.Result(error={"message": text})):
        before, inside = re.fullmatch(
            r"(?s)(.*?)<pre>(.*)</pre>\n", summary(each, "", [text])
        ).groups()
        assert not set(inside) & set("<>\r\x1b")
        assert re.fullmatch(r"[\w\s#:|.-]*", before, re.ASCII)


def test_a_summary_is_within_githubs_limit():
    result = pb.Result(error={"message": "&" * 2**20})
    assert len(summary(result, "", []).encode()) < 2**20


def test_failures_with_one_cause_leave_room_for_the_annotations_of_others():
    alike = [pb.Failure(file=f"{number}.js", message="Cannot find x") for number in range(12)]
    lines = list(annotations(pb.Result(failures=[*alike, pb.Failure(file="z.js", test="own")])))
    assert (len(lines), "z.js" in lines[1]) == (10, True)


@pytest.mark.parametrize("machine", ["github-hosted", "self-hosted"])
def test_only_githubs_own_machines_are_changed(tmp_path, machine):
    programs = {"sudo": 'echo sudo "$@"; exit 1', "sysctl": "echo 1", "python3": "echo setup"}
    write(tmp_path, {name: f"#!/bin/sh\n{text}\n" for name, text in programs.items()})
    for name in programs:
        (tmp_path / name).chmod(0o755)
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    env = {"PATH": str(tmp_path), "RUNNER_ENVIRONMENT": machine, "RUNNER_OS": "Linux"}
    said = subprocess.check_output([PROJECT / "scripts/action", "install"], env=env, text=True)
    changes = [
        "sudo -n sysctl -w kernel.apparmor_restrict_unprivileged_userns=0",
        "sudo -n apt-get install --yes bubblewrap",
    ]
    assert said.splitlines() == [*changes * (machine == "github-hosted"), "setup"]


def test_no_expression_is_part_of_a_command_and_one_step_has_the_key():
    steps = ACTION["runs"]["steps"]
    assert not [step for step in steps if "${{" in step.get("run", "")]
    assert [step["id"] for step in steps if "signing-key" in str(step)] == ["test"]


def test_the_page_names_every_input_and_output():
    page = (PROJECT / "docs/ci.md").read_text()
    assert [name for name in ACTION["inputs"] | ACTION["outputs"] if f"`{name}`" not in page] == []


def test_the_lint_finds_mistakes_in_the_metadata_and_in_the_steps(repo):
    text = (PROJECT / "action.yml").read_text()
    mistakes = {
        "  shard:\n": ("  part:\n", 'input "shard" is not defined'),
        "steps.prepare.outputs.reports": (
            "steps.absent.outputs.reports",
            '"absent" is not defined',
        ),
        '"$GITHUB_ACTION_PATH/scripts/action" install': ("$GITHUB_ACTION_PATH/x", "SC2086"),
    }
    for right, (wrong, _) in mistakes.items():
        text = text.replace(right, wrong)
    workflow = ".github/workflows/action.yml"
    root = repo({"action.yml": text, workflow: (PROJECT / workflow).read_text()}, commit=False)
    lint = [sys.executable, PROJECT / "scripts/lint-action", root]
    done = subprocess.run(lint, capture_output=True, text=True, env=os.environ | {"NO_COLOR": "1"})
    assert done.returncode == 1
    assert [said for _, said in mistakes.values() if said not in done.stdout] == [], done.stdout
