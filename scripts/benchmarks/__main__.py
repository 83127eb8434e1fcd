"""Times Cloche beside its peers, and prints medians of interleaved runs as a Markdown table."""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from scripts.benchmarks.harness import SUITES, Bench, suite_directory
from scripts.benchmarks.subjects import SUBJECTS, installed
from scripts.benchmarks.worktrees import fill_npm_cache

GROUPS = {
    "edit": "one small edited file, through each interface",
    "runners": "jest and vitest projects, beside their watch modes and their own commands",
    "names": "one test by its name, beside jest's and vitest's own filter",
    "dependencies": "the first run in a checkout with 30,000 dependency files",
    "worktrees": "a new worktree of fastify, beside `npm ci` and its suite",
    "suites": "every suite, fresh, beside its own runner",
    "reuse": "fastify unchanged and after one edit, through each interface",
    "ci": "the GitHub Action's job on fastify, with imported passes and one edit",
    "functions": "fastify after an edit to one function, under `--reuse functions`",
    "coverage": "`--coverage` beside each runner's own, in time and in lines",
    "plans": "a workspace of 20 packages that each build, beside `npm test --workspaces`",
    "services": "a file with PostgreSQL or Redis and without, beside `initdb` and a start",
    "breakage": "30 breaking edits to a suite's source: reuse against fresh runs",
    "worlds": "accepting a 50,000-file repo",
    "clients": "32 clients at once",
    "node_client": "a small and a large run through the Node client, beside raw gRPC",
    "scale": "10,000 test files against 1,000",
    "latency": "another call during 10,000 test files, and during a collection",
    "ledger": "a ledger of 1,000,000 events against an empty one",
    "fleet": "8 workers against one, one against a local run, and what a batch costs",
    "endurance": "10,000 dispatches: what the daemon holds stays flat",
}


def main():
    listing = "\n".join(f"  {name:<14}{what}" for name, what in GROUPS.items())
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description=__doc__,
        epilog=f"groups (default: all):\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP")
    parser.add_argument("--suite", action="append", choices=SUITES, help="only these suites")
    parser.add_argument("--subject", action="append", choices=SUBJECTS, help="only these projects")
    parser.add_argument("--rounds", type=int, default=3, help="for work that takes seconds")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    suites = arguments.suite or list(SUITES)
    subjects = arguments.subject or list(SUBJECTS)
    if not arguments.isolated:
        for name in subjects:
            installed(name)
        for name in {"fastify", "avvio", *suites}:
            suite_directory(name)
        if "worktrees" in (arguments.groups or GROUPS):
            fill_npm_cache()
        # Other people's tests run bare here, so they get no network but a loopback of their own.
        bubblewrap = os.environ.get("CLOCHE_BWRAP", "bwrap")
        private = [bubblewrap, "--dev-bind", "/", "/", "--unshare-net", "--"]
        again = [sys.executable, "-m", "scripts.benchmarks", "--isolated", *sys.argv[1:]]
        sys.exit(subprocess.run([*private, *again]).returncode)
    print("| Work | Against | Cloche | Peer | Ratio |\n|---|---|---|---|---|", flush=True)
    for group in arguments.groups or GROUPS:
        # /tmp may be in memory, where a durable commit costs nothing.
        with (
            tempfile.TemporaryDirectory(prefix="cloche-bench-", dir="/var/tmp") as scratch,
            Bench(Path(scratch), suites, subjects, arguments.rounds) as bench,
        ):
            import_module(f"scripts.benchmarks.{group}").measure(bench)


main()
