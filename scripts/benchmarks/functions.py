"""The whole fastify suite after an edit to one function, under `--reuse functions`."""

import statistics
import time

from scripts.benchmarks.harness import NODE, SUITES, bare, fact, row, run, suite_files
from tests.coverage.breaking import bodies
from tests.support import CLOCHE

EDITS = 20
# A run that is slower than this share of the bare suite is ended. That leaves the median alone, as
# long as more than half of the runs finish.
PATIENCE = 0.5


def measure(bench):
    project, theirs = bench.checkout("fastify"), bench.checkout("fastify")
    files, daemon = suite_files("fastify", project), bench.daemon().start()
    home = {"CLOCHE_HOME": str(daemon.home.root)}
    command = [CLOCHE, "test", "--reuse", "functions", "--node", NODE, *files]
    passed = f"PASSED {SUITES['fastify']['expect']['passed']} passed".encode()
    bare_s = _timed(bare(files), theirs)[0]
    row(
        "fastify, first run by function",
        "the bare suite",
        _timed(command, project, home)[0],
        bare_s,
    )
    chosen = bodies([project / "fastify.js", *project.glob("lib/*.js")])[:EDITS]
    times = []
    # From the end of each file, so that one edit does not move the place of the next.
    for path, offset in sorted(chosen, key=lambda place: -place[1]):
        text = path.read_text()
        path.write_text(f"{text[:offset]} void 0;{text[offset:]}")
        limit_s = min([PATIENCE * bare_s, *sorted(times)[EDITS // 2 :]])
        seconds, said = _timed([*command, f"--deadline={limit_s:.2f}"], project, home)
        times.append(seconds if passed in said else float("inf"))
        if passed not in said:
            path.write_text(text)
    work = f"fastify after an edit to one function, `--reuse functions`, median of {EDITS}"
    if (median_s := statistics.median(times)) < float("inf"):
        row(work, "the bare suite", median_s, bare_s)
    else:
        fact(work, f"over {PATIENCE}x of the bare suite")


def _timed(command, directory, env=None):
    started_s = time.perf_counter()
    said = run(command, directory, env, may_fail=True)
    return time.perf_counter() - started_s, said
