"""Many clients, each with its own checkout and connection, asking for small fresh runs."""

from concurrent.futures import ThreadPoolExecutor

import cloche
from scripts.benchmarks.harness import NODE, interleave, row, run
from tests.support import PASSING, make_repo

CLIENTS, RUNS = 32, 20


def measure(bench):
    daemon = bench.daemon().start()
    projects = [make_repo(bench.directory(), {"a.test.js": PASSING}) for _ in range(CLIENTS)]

    def ours(project):
        with cloche.connect(home=daemon.home.root) as client:
            for _ in range(RUNS):
                result = client.test(project, files=["a.test.js"], fresh=True, node=NODE)
                assert (result.counts.passed, result.counts.files_reused) == (1, 0), result

    def theirs(project):
        for _ in range(RUNS):
            run([NODE, "--test", "a.test.js"], project)

    def all_at_once(client):
        with ThreadPoolExecutor(CLIENTS) as threads:
            list(threads.map(client, projects))

    contenders = {"ours": lambda: all_at_once(ours), "bare": lambda: all_at_once(theirs)}
    times = interleave(bench.rounds, contenders)
    work = f"{CLIENTS} clients x {RUNS} small fresh runs, no errors"
    row(work, "`node --test FILE`", times["ours"], times["bare"])
