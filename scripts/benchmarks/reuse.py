"""The whole fastify suite when nothing has changed, and after an edit to one test file."""

import functools

from scripts.benchmarks.harness import NODE, SUITES, bare, interleave, row, run, suite_files
from scripts.benchmarks.interfaces import interfaces


def measure(bench):
    project, theirs = bench.checkout("fastify"), bench.checkout("fastify")
    files = suite_files("fastify", project)
    daemon = bench.daemon().start()
    first = daemon.run(project, node=NODE, files=files)
    ran = daemon.call("GetOperation", operation_id=first.operation_id, hydrate=True).result.files
    median = project / sorted(ran, key=lambda file: file.duration_ms)[len(ran) // 2].path

    def checked(way, edit):
        if edit:
            median.write_text(median.read_text() + "\n")
        assert way() == SUITES["fastify"]["expect"]["passed"]

    contenders = {"bare": lambda: run(bare(files), theirs)}
    for name, way in interfaces(bench, daemon, project, files, NODE).items():
        contenders[f"fastify unchanged, {name}"] = functools.partial(checked, way, False)
        contenders[f"fastify after one edit, {name}"] = functools.partial(checked, way, True)
    times = interleave(bench.rounds, contenders, rest_s=0.5)
    whole = times.pop("bare")
    for work in sorted(times):
        row(work, "the bare suite", times[work], whole)
