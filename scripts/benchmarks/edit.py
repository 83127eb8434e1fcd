"""From saving one small test file in the fastify checkout to its result."""

import itertools

from scripts.benchmarks.harness import NODE, interleave, row, run
from scripts.benchmarks.interfaces import interfaces

FILE = "test/small.test.js"
TEXT = """const { test } = require('node:test');
const assert = require('node:assert/strict');
test('adds', () => assert.equal(N + 1, 1 + N));
test('joins', () => assert.equal(['a', 'b'].join(''), 'ab'));
"""


def measure(bench):
    project = bench.checkout("fastify")
    numbers = itertools.count()

    def save():
        (project / FILE).write_text(TEXT.replace("N", str(next(numbers))))

    save()
    ways = interfaces(bench, bench.daemon().start(), project, [FILE], NODE)
    for way in ways.values():
        assert way() == 2
    contenders = {**ways, "bare": lambda: run([NODE, "--test", FILE], project)}
    times = interleave(25, contenders, before=save)
    for name in ways:
        row(
            f"Edit one small file, {name}",
            "`node --test FILE`",
            times[name],
            times["bare"],
        )
