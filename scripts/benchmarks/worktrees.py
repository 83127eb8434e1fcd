"""From `git worktree add` to fastify's result, beside installing there and running the suite."""

import json
import os
import shutil
import tempfile

from scripts.benchmarks.harness import (
    NODE,
    PATH,
    SUITES,
    bare,
    interleave,
    row,
    run,
    suite_directory,
    suite_files,
)
from tests.support import CLOCHE

SUITE, EDITED = "fastify", "test/404s.test.js"
INSTALL = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]


def fill_npm_cache():
    """The peer then installs with no network, which is its best case."""
    with tempfile.TemporaryDirectory() as directory:
        for name in ("package.json", "package-lock.json"):
            shutil.copy(suite_directory(SUITE) / name, directory)
        run([*INSTALL, "--prefer-offline"], directory, os.environ | {"PATH": PATH})


def measure(bench):
    daemon, main = bench.daemon().start(), bench.checkout(SUITE)
    files = suite_files(SUITE, main)
    command = [CLOCHE, "test", "--json", "--node", NODE, "--runner", "node", *files]
    home = {"CLOCHE_HOME": str(daemon.home.root)}
    # npm finds what it has cached by the registry's address.
    registry = {
        name: value for name, value in os.environ.items() if name.lower().startswith("npm_")
    }
    run(command, main, home)

    def worktree():
        run(["git", "worktree", "add", "--detach", tree := bench.directory()], main)
        return tree

    def through_cloche(edited=()):
        tree = worktree()
        for name in edited:
            with (tree / name).open("a") as file:
                file.write(f"// {tree.name}\n")
        result = json.loads(run(command, tree, home))
        assert SUITES[SUITE]["expect"].items() <= result["counts"].items(), result["counts"]
        assert result["borrowed_dependencies"]["lenders"] == [str(main)]

    def install_and_run():
        run([*INSTALL, "--offline"], tree := worktree(), registry)
        run(bare(files), tree, may_fail=True)

    contenders = {
        "same": through_cloche,
        "edited": lambda: through_cloche([EDITED]),
        "own": install_and_run,
    }
    times = interleave(bench.rounds, contenders)
    peer = "`git worktree add`, `npm ci`, `node --test`"
    row("A new worktree of fastify, whose main checkout has run", peer, times["same"], times["own"])
    row("The same, with one test file edited", peer, times["edited"], times["own"])
