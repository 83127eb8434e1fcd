"""`--coverage` beside each runner's own, with the totals of their lines compared."""

import functools
import json
import subprocess
import time

from cloche.core.lcov import Lcov
from scripts.benchmarks.harness import NODE, SUITES, bare, fact, interleave, row, run, suite_files
from scripts.benchmarks.runners import PAUSE_S, edit
from scripts.benchmarks.subjects import SUBJECTS, checkout
from tests.support import CLOCHE, TOOLS

OWN = {
    "jest": ["node_modules/.bin/jest", "--coverage", "--coverageReporters=lcovonly"],
    "vitest": ["node_modules/.bin/vitest", "run", "--coverage", "--coverage.reporter=lcovonly"],
}
# The suite's own runner, borp, measures with c8.
C8 = [TOOLS / "packages-scripts/node_modules/.bin/c8", "--reporter=lcovonly"]
SEALING_S = 10
APPLICATIONS, OF_SUITES = ("nest", "react"), ("find-my-way", "exponential-backoff")


def measure(bench):
    daemon = bench.daemon().start()
    for name in (each for each in APPLICATIONS if each in bench.subjects):
        ours, theirs = (_with_provider(checkout(bench, name), name) for _ in range(2))
        subject = SUBJECTS[name]
        change = functools.partial(edit, ours, subject.leaf)
        _compare(bench, daemon, name, (ours, []), (theirs, OWN[subject.runner]), change)
    for name in (each for each in OF_SUITES if each in bench.suites):
        ours, theirs = bench.checkout(name), bench.checkout(name)
        files, runner = suite_files(name, ours), SUITES[name]["runner"]
        if runner == "node":
            own = [*C8, *bare(files)]
        else:
            own = [*OWN[runner], "--coverageDirectory=coverage", "--runTestsByPath", *files]
        change = functools.partial(_add_line, ours / files[0])
        _compare(bench, daemon, name, (ours, ["--runner", runner, *files]), (theirs, own), change)


def _with_provider(root, name):
    """The application has none, and vitest measures nothing without one."""
    if SUBJECTS[name].runner == "vitest":
        subprocess.run(["cp", "-an", TOOLS / "packages-vitest/node_modules", root], check=False)
    return root


def _add_line(path):
    path.write_text(path.read_text() + "\n")


def _compare(bench, daemon, name, ours, theirs, change):
    (root, words), (their_root, own) = ours, theirs
    home, totals = {"CLOCHE_HOME": str(daemon.home.root)}, {}

    def through_cloche(*more):
        said = run(
            [CLOCHE, "test", "--json", "--coverage", "--node", NODE, *more, *words], root, home
        )
        totals.update(json.loads(said)["coverage"]["lines"])

    def after_an_edit():
        change()
        through_cloche()

    # The store takes the checkout in. Only jest keeps transformed code, so then both fill a cache.
    run([CLOCHE, "plan", "--node", NODE, *words], root, home)
    if own[0] == OWN["jest"][0]:
        through_cloche()
        run(own, their_root, may_fail=True)
        time.sleep(SEALING_S)
    contenders = {
        "ours": lambda: through_cloche("--fresh"),
        "own": lambda: run(own, their_root, may_fail=True),
    }
    times, lcov = interleave(bench.rounds, contenders), Lcov()
    reports = [*their_root.glob("coverage/lcov.info"), *their_root.glob("src/coverage/lcov.info")]
    lcov.add(reports[0].read_text())
    lines = lcov.totals().lines
    both = f"{totals['covered']}/{totals['total']}, by its own tool {lines.covered}/{lines.total}"
    fact(f"{name}: lines covered", both)
    unrun = totals["total"] - totals["covered"]
    row(f"{name}: `--coverage --fresh`", "the runner's own coverage", times["ours"], times["own"])
    edited = interleave(bench.rounds, {"ours": after_an_edit}, rest_s=PAUSE_S)["ours"]
    # An edit adds at most a line that runs.
    assert totals["total"] - totals["covered"] == unrun, totals
    row(f"{name}: `--coverage` after one edit", "the runner's own coverage", edited, times["own"])
