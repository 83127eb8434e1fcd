"""How long another caller waits during a dispatch of 10,000 files, and during a collection."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from scripts.benchmarks.harness import NODE, fact
from tests.execution.parked import install
from tests.support import PASSING, make_repo

FILES = 10_000
# So many node:test files take ten minutes, so that run is cut short. Mocha's goes to its end.
CANCEL_AFTER_S = 30


def _project(bench, text):
    tree = {f"test/d{n // 100}/{n}.test.js": f"// {n}\n{text}" for n in range(FILES)}
    return make_repo(bench.directory(), {".gitignore": "node_modules\n", **tree})


def measure(bench):
    daemon = bench.daemon().start()
    apart, together = _project(bench, PASSING), _project(bench, "it('passes', () => {});")
    install(together, "mocha")
    daemon.run(make_repo(bench.directory(), {"a.test.js": PASSING}), node=NODE)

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

    def begin_and_cancel():
        operation_id = daemon.dispatch(apart, node=NODE).operation_id
        time.sleep(CANCEL_AFTER_S)
        daemon.call("CancelOperation", operation_id=operation_id)
        return [*daemon.call("WatchOperation", operation_id=operation_id)][-1].result.counts

    def run_mocha():
        options = {"runner_arguments": ["--recursive"]}
        return daemon.run(together, node=NODE, runner="RUNNER_MOCHA", options=options).counts

    name = f"{FILES:,} node:test files, cancelled after {CANCEL_AFTER_S} s"
    assert during(name, begin_and_cancel).files == FILES
    assert during(f"{FILES:,} mocha files", run_mocha).passed == FILES
    assert during("their reuse", run_mocha).files_reused == FILES
    during("`cloche gc --all`", lambda: daemon.call("CollectGarbage", store_budget_bytes=0))
