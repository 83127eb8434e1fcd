import json
import random
import subprocess
from pathlib import Path

from cloche.worlds.ranges import numbers, rules_out

ASK = """
const { satisfies } = require(process.argv[1]);
const pairs = JSON.parse(require('fs').readFileSync(0));
console.log(JSON.stringify(pairs.map(([version, range]) => !satisfies(version, range))));
"""


def test_ranges_mean_what_they_mean_to_npm(node):
    chance = random.Random(0)

    def version(parts=3):
        return ".".join(str(chance.randrange(3)) for _ in range(parts))

    def partial():
        return chance.choice([version(), version(), version(2), version(1), f"{version(1)}.x", "*"])

    def comparator():
        return chance.choice(["", "=", "^", "^", "~", "<", "<=", ">", ">= "]) + partial()

    def choice():
        return chance.choice([comparator(), f"{comparator()} {comparator()}", f"1 - {partial()}"])

    pairs = [(version(), " || ".join(choice() for _ in range(1 + n % 2))) for n in range(3000)]
    semver = Path(node).parent.parent / "lib/node_modules/npm/node_modules/semver"
    answers = subprocess.check_output([node, "-e", ASK, semver], input=json.dumps(pairs).encode())
    for (given, wanted), is_out in zip(pairs, json.loads(answers), strict=True):
        assert rules_out(wanted, numbers(given)) == is_out, (given, wanted)


def test_what_is_no_range_rules_nothing_out():
    specs = ("", "latest", "npm:other@2", "file:../a", "user/repo#2", "9" * 5000)
    assert not any(rules_out(spec, (1, 0, 0)) for spec in specs)
