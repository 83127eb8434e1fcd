"""The most test files that one run takes, against a tenth of them."""

import re
import statistics
import time
from pathlib import Path

from scripts.benchmarks.harness import fact, row
from tests.support import PASSING, make_repo


def measure(bench):
    daemon = bench.daemon().start()

    def timed(count):
        tree = {f"test/d{n // 100}/{n}.test.js": f"// {n}\n{PASSING}" for n in range(count)}
        project = make_repo(bench.directory(), tree)
        started = time.perf_counter()
        assert daemon.run(project, fresh=True).counts.passed == count
        return time.perf_counter() - started

    timed(10)
    # The large run takes minutes, so it runs once, between two small ones.
    before, large, after = timed(1000), timed(10_000), timed(1000)
    row("10,000 test files", "1,000 files", large, statistics.mean([before, after]))
    peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())
    fact("The daemon's peak memory in those runs", f"{int(peak_kib[1]) // 1024} MiB")
