"""Starting a daemon on a long ledger, and dispatching there, against an empty one."""

import functools

from scripts.benchmarks.harness import NODE, interleave, row
from tests.ledger.build import build_ledger
from tests.support import PASSING, make_repo

EVENTS = 1_000_000


def measure(bench):
    daemons = {"long": bench.daemon(), "empty": bench.daemon()}
    build_ledger(daemons["long"].home, EVENTS)
    daemons["empty"].start()

    def stop_both():
        for daemon in daemons.values():
            daemon.stop()

    starts = {name: daemon.start for name, daemon in daemons.items()}
    times = interleave(15, starts, before=stop_both)
    row(f"Start on {EVENTS:,} events", "no events", times["long"], times["empty"])

    stop_both()
    project = make_repo(bench.directory(), {"a.test.js": PASSING})
    runs = {}
    for name, daemon in daemons.items():
        toolchain = daemon.start().call("AcceptToolchain", path=NODE).digest
        runs[name] = functools.partial(daemon.run, project, toolchain_digest=toolchain, fresh=True)
    times = interleave(51, runs)
    row("A dispatch there", "no events", times["long"], times["empty"])
