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
        operation_id = daemon.run(project, **asked).operation_id
        result = daemon.call("GetOperation", operation_id=operation_id, hydrate=True).result
        if files := [file.path for file in result.files if file.reused_from]:
            # Another deadline makes it another dispatch, so that it revokes nothing.
            fresh = daemon.run(project, files=files, fresh=True, deadline_ms=600_000)
            assert not fresh.failures, (source, offset, fresh.failures[0])
        source.write_text(text)
        assert len(files) == result.counts.files_reused
        broken += bool(result.failures)
        reused += len(files)
        if broken == EDITS:
            break
    fact(
        f"{broken} breaking edits to {SUITE}",
        f"{reused} reused files, each of which also passed fresh",
    )
