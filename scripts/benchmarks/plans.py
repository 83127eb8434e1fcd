"""A workspace of 20 packages that each build, whose root has no script."""

import itertools
import json

from scripts.benchmarks.harness import NODE, interleave, row, run
from scripts.benchmarks.interfaces import interfaces
from tests.support import CLOCHE, PASSING, make_repo, write

PACKAGES = 20
BUILD = "require('node:fs').cpSync('src', 'dist', { recursive: true });"


def measure(bench):
    files = {"package.json": '{"workspaces": ["packages/*"]}', ".gitignore": "dist\n"}
    for number in range(PACKAGES):
        manifest = {
            "name": f"p{number}",
            "scripts": {"test": "node build.js && node --test dist/*.js"},
        }
        own = {"package.json": json.dumps(manifest), "build.js": BUILD, "src/a.js": PASSING}
        files |= {f"packages/p{number}/{name}": text for name, text in own.items()}
    ours, theirs = make_repo(bench.directory(), files), make_repo(bench.directory(), files)
    daemon = bench.daemon().start()
    ways = interfaces(bench, daemon, ours, [], NODE)
    assert ways["gRPC"]() == PACKAGES
    numbers = itertools.count()

    def after_edit(path, way):
        write(ours, {path: f"// {next(numbers)}\n{PASSING}"})
        assert way() == PACKAGES

    fresh = [CLOCHE, "test", "--fresh", "--node", NODE]
    contenders = {
        "npm": lambda: run(["npm", "test", "--workspaces"], theirs),
        "20 packages, `--fresh`": lambda: run(fresh, ours, {"CLOCHE_HOME": str(daemon.home.root)}),
    }
    for what, path in {"the README": "README.md", "one package": "packages/p7/src/a.js"}.items():
        for name, way in ways.items():
            contenders[f"An edit to {what}, {name}"] = lambda p=path, w=way: after_edit(p, w)
    times = interleave(bench.rounds, contenders)
    own = times.pop("npm")
    for work, seconds in times.items():
        row(work, "`npm test --workspaces`", seconds, own)
