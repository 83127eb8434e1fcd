"""Accepting a repo of 50,000 files for the first time, and after an edit."""

import os
import random

from scripts.benchmarks.harness import NODE, interleave, row, run
from tests.support import make_repo

FILES = 50_000


def measure(bench):
    chance = random.Random(0)
    tree = {
        f"packages/p{n // 1000}/src/d{n // 25 % 40}/f{n}.js": chance.randbytes(1000).hex()
        for n in range(FILES)
    }
    project = make_repo(bench.directory(), tree)
    daemons = [bench.daemon().start() for _ in range(bench.rounds)]
    unused = list(daemons)

    def first_accept():
        unused.pop(0).call("AcceptWorld", workspace=str(project))

    def checkout():
        run(["git", "worktree", "add", "--detach", bench.directory()], project)

    def quiet():
        # Each daemon's watches count against one limit for the user.
        for used in daemons[: len(daemons) - max(len(unused), 1)]:
            used.stop()
        os.sync()

    times = interleave(bench.rounds, {"ours": first_accept, "git": checkout}, before=quiet)
    row(f"First accept of {FILES:,} files", "`git worktree add`", times["ours"], times["git"])

    # A large accept leaves some of its copying to the first run.
    toolchain = daemons[-1].call("AcceptToolchain", path=NODE).digest
    request = {"workspace": str(project), "toolchain_digest": toolchain}
    admit_s = interleave(1, {"": lambda: daemons[-1].call("Admit", dispatch=request)})[""]
    both_s = times["ours"] + admit_s
    row("That accept and the first admission", "`git worktree add`", both_s, times["git"])

    def edit():
        (project / chance.choice(list(tree))).write_text(chance.randbytes(1000).hex())

    contenders = {
        "ours": lambda: daemons[-1].call("AcceptWorld", workspace=str(project)),
        "git": lambda: run(["git", "status"], project),
    }
    times = interleave(25, contenders, before=edit)
    row("Accept a one-file edit there", "`git status`", times["ours"], times["git"])
