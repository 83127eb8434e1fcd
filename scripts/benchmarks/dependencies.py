"""The first run in a checkout with 30,000 dependency files, on a daemon that has run before."""

import os
import random

from scripts.benchmarks.harness import NODE, bare, interleave, row, run
from tests.support import CLOCHE, PASSING, make_repo, write

FILES = 30_000
PROJECT = {
    ".gitignore": "node_modules\n",
    "package.json": '{"scripts": {"test": "node --test"}}',
    "a.test.js": PASSING,
}


def measure(bench):
    daemon, chance = bench.daemon().start(), random.Random(0)
    command, home = [CLOCHE, "test", "--node", NODE], {"CLOCHE_HOME": str(daemon.home.root)}
    run(command, make_repo(bench.directory(), PROJECT), home)
    roots = []

    def install():
        # Each has other bytes, so that the store holds none of them. The mean size is 6 kB.
        sizes = (int(chance.lognormvariate(7.2, 1.3)) for _ in range(FILES))
        files = {
            f"node_modules/p{n // 60}/lib/d{n // 10 % 6}/f{n}.js": chance.randbytes(size).hex()
            for n, size in enumerate(sizes)
        }
        roots.append(make_repo(bench.directory(), PROJECT))
        write(roots[-1], files)
        os.sync()

    def copy_and_run():
        run(["cp", "-a", roots[-1], copy := bench.directory()], bench.scratch)
        run(bare([]), copy)

    contenders = {"ours": lambda: run(command, roots[-1], home), "own": copy_and_run}
    times = interleave(bench.rounds, contenders, before=install)
    work = f"The first run with {FILES:,} dependency files"
    row(work, "`cp -a`, then `node --test`", times["ours"], times["own"])
