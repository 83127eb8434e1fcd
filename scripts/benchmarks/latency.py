"""How long another caller waits during a dispatch of 10,000 files, and during a collection."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from scripts.benchmarks.harness import fact
from tests.support import PASSING, make_repo

FILES = 10_000


def measure(bench):
    daemon = bench.daemon().start()
    tree = {f"test/d{n // 100}/{n}.test.js": f"// {n}\n{PASSING}" for n in range(FILES)}
    project = make_repo(bench.directory(), tree)
    daemon.run(make_repo(bench.directory(), {"a.test.js": PASSING}))

    def during(name, work):
        waits_ms = []
        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(work)
            while not done.done():
                started = time.perf_counter()
                # It needs the event loop and the ledger.
                daemon.call("ListOperations", page_size=1)
                waits_ms.append((time.perf_counter() - started) * 1000)
                time.sleep(0.005)
        figures = f"median {statistics.median(waits_ms):.1f} ms, longest {max(waits_ms):.0f} ms"
        fact(f"Another call during {name}", figures)
        return done.result()

    assert during(f"{FILES:,} files", lambda: daemon.run(project)).counts.passed == FILES
    assert during("their reuse", lambda: daemon.run(project)).counts.files_reused == FILES
    during("`cloche gc --all`", lambda: daemon.call("CollectGarbage", store_budget_bytes=0))
