"""Breaks a real suite's source at random, and checks that reuse never hides it."""

import random
import re

from scripts.benchmarks.harness import fact, suite_files

EDITS = 30
SUITE = "avvio"


def measure(bench):
    project = bench.checkout(SUITE)
    daemon = bench.daemon().start()
    asked = {"files": suite_files(SUITE, project), "file_timeout_ms": 4000}
    sources = sorted([*project.glob("*.js"), *project.glob("lib/*.js")])
    places = [
        (source, match.end())
        for source in sources
        for match in re.finditer(r"^.*\bfunction\b.*\{$", source.read_text(), re.MULTILINE)
    ]
    random.Random(0).shuffle(places)
    daemon.run(project, **asked)
    broken = reused = 0
    for source, offset in places:
        text = source.read_text()
        source.write_text(f"{text[:offset]} throw new Error('broken');{text[offset:]}")
        result = daemon.run(project, **asked)
        # Another deadline makes it another dispatch, so that it revokes nothing.
        fresh = daemon.run(project, **asked, fresh=True, deadline_ms=600_000)
        source.write_text(text)
        assert _verdicts(daemon, result) == _verdicts(daemon, fresh), (source, offset)
        broken += bool(fresh.failures)
        reused += result.counts.files_reused
        if broken == EDITS:
            break
    fact(f"{broken} breaking edits to {SUITE}", f"{reused} reused files, all as in a fresh run")


def _verdicts(daemon, result):
    whole = daemon.call("GetOperation", operation_id=result.operation_id, hydrate=True).result
    return {file.path: file.verdict for file in whole.files}
