"""Random edits, each run with sealed caches and with none.

`python -m tests.reuse.sealed_edits RUNNER EDITS SEED...` makes one project for each seed.
"""

import sys
import tempfile
from pathlib import Path

from tests.reuse.runner_edits import TESTS, create, seen
from tests.support import Daemon

# These projects are too small to be worth a cache.
EAGER = """
import runpy
from cloche.core import limits
limits.LIMITS = limits.Limits(worth_sealing=1, resealing_s=0.01, sealing_delay_s=0.01)
runpy.run_module("cloche.server", run_name="__main__")
"""


def compare(sealing, cold, root, runner, seed, edits):
    project = create(root, runner, seed)
    asked = {"jobs": 1, "files": [f"{name}.test.js" for name in TESTS], "fresh": True}
    for number in range(edits + 1):
        change = number and project.edit(root)
        ours, plain = (seen(daemon, daemon.run(root, **asked)) for daemon in (sealing, cold))
        assert ours == plain, (seed, number, change, ours, plain)


def main(runner, edits, *seeds):
    with tempfile.TemporaryDirectory() as scratch:
        sealing = Daemon(Path(scratch, "sealing")).start((sys.executable, "-I", "-c", EAGER))
        cold = Daemon(Path(scratch, "cold"), "warm = false").start()
        try:
            for seed in seeds:
                compare(sealing, cold, Path(scratch, seed), runner, int(seed), int(edits))
        finally:
            sealing.stop()
            cold.stop()
        served = sealing.home.log.read_text().count('"modules"]')
    print(f"{len(seeds) * int(edits)} edits agreed; {served} runs had transformed code in a cache")
    assert served


if __name__ == "__main__":
    main(*sys.argv[1:])
