"""The most test files that one run takes, against a tenth of them, and what each file costs."""

import re
import statistics
from pathlib import Path

from scripts.benchmarks.harness import NODE, bare, fact, interleave, row, run
from tests.support import PASSING, make_repo


def measure(bench):
    daemon = bench.daemon().start()

    def suite(count):
        tree = {f"test/d{n // 100}/{n}.test.js": f"// {n}\n{PASSING}" for n in range(count)}
        project = make_repo(bench.directory(), tree)

        def ours():
            assert daemon.run(project, node=NODE, fresh=True).counts.passed == count

        return {"ours": ours, "bare": lambda: run(bare(tree), project)}

    def timed(count):
        return interleave(1, {"ours": suite(count)["ours"]})["ours"]

    timed(10)
    times = interleave(bench.rounds, suite(200))
    row("200 files of one empty test", "`node --test`", times["ours"], times["bare"])
    # The large run takes minutes, so it runs once, between two small ones.
    before, large, after = timed(1000), timed(10_000), timed(1000)
    row("10,000 test files", "1,000 files", large, statistics.mean([before, after]))
    peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())
    fact("The daemon's peak memory in those runs", f"{int(peak_kib[1]) // 1024} MiB")
