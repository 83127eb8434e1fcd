"""The GitHub Action's job on fastify, in an empty state directory, after an edit to one test."""

import re
import shlex

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from junitparser import JUnitXml

from cloche.ledger.halves import private_half
from scripts.benchmarks.harness import (
    ENV,
    NODE,
    SUITES,
    bare,
    fact,
    interleave,
    row,
    run,
    suite_files,
)
from tests.action.github import Repository
from tests.support import git


def measure(bench):
    main, theirs = bench.checkout("fastify"), bench.checkout("fastify")
    files = suite_files("fastify", main)
    github = Repository(bench.directory(), NODE, ENV)
    inputs = {
        "signing-key": private_half(Ed25519PrivateKey.generate()),
        "args": shlex.join(["--runner", "node", *files]),
    }

    def job(checkout, **event):
        done = github.run(checkout, inputs, **event)
        assert f"| {SUITES['fastify']['expect']['passed']} | 0 |" in done.summary, done.log
        return done

    (reports,) = job(main).artifacts.values()
    suites = sorted(JUnitXml.fromstring(reports["junit.xml"].encode()), key=lambda each: each.time)
    (passes,) = github.caches.values()

    # The pull request has a checkout and an install of its own.
    branch = bench.checkout("fastify")
    median = branch / suites[len(suites) // 2].name
    median.write_text(median.read_text() + "\n")
    git(branch, "commit", "--message", "Edit one test file", median)
    summaries = []

    def pull_request():
        summaries.append(job(branch, event="pull_request", ref="refs/pull/1/merge").summary)

    contenders = {"job": pull_request, "bare": lambda: run(bare(files), theirs, may_fail=True)}
    times = interleave(bench.rounds, contenders, rest_s=0.5)
    counted = re.search(r"\| (\d+) \| (\d+) \| (?:yes|no) \|", summaries[-1])
    work = f"A job after one edit, which reuses {counted[2]} of {counted[1]} files"
    row(work, "the bare suite", times["job"], times["bare"])
    fact("The file of passes", f"{len(passes) / 1e6:.2f} MB")
