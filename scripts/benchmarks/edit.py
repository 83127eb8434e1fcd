"""From saving one small test file in the fastify checkout to its result."""

import itertools
import shutil
import subprocess

from scripts.benchmarks.harness import interleave, row, run
from scripts.benchmarks.interfaces import interfaces
from tests.support import NODES

FILE = "test/small.test.js"
TEXT = """const { test } = require('node:test');
const assert = require('node:assert/strict');
test('adds', () => assert.equal(N + 1, 1 + N));
test('joins', () => assert.equal(['a', 'b'].join(''), 'ab'));
"""


def measure(bench):
    project = bench.checkout("fastify")
    node, label = _node()
    numbers = itertools.count()

    def save():
        (project / FILE).write_text(TEXT.replace("N", str(next(numbers))))

    save()
    ways = interfaces(bench, bench.daemon().start(), project, [FILE], node)
    for way in ways.values():
        assert way() == 2
    contenders = {**ways, "bare": lambda: run([node, "--test", FILE], project)}
    times = interleave(25, contenders, before=save)
    for name in ways:
        row(
            f"Edit one small file, {name}",
            f"`node --test FILE`, {label}",
            times[name],
            times["bare"],
        )


def _node():
    """A build without the start-up snapshot starts slowly, which flatters a warm sandbox."""
    ask = "process.config.variables.node_use_node_snapshot && process.version"
    if node := shutil.which("node"):
        version = subprocess.check_output([node, "-p", ask], text=True).strip()
        if version.startswith("v"):
            return node, version
    return NODES[24], "v24 WITHOUT the start-up snapshot"
