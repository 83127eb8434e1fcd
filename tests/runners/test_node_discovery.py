"""`read` finds the files that each real Node finds, or else it says that the call runs whole."""

import json
import os
import random
import shlex
import subprocess

import pytest

from cloche.runners.node import NODE
from tests.runners.trees import call_of, tree_of  # noqa: F401
from tests.support import NODES, write

CASES = int(os.environ.get("DISCOVERY_CASES", "80"))
DIRECTORIES = ["", "", "test", "test", "src", "a", "tests", ".hidden", "node_modules", "__tests__"]
STEMS = ["a", "test", "a.test", "b-test", "c_test", "test-d", "test-", ".test", "latest", "é.test"]
STEMS += [".e.test", "A.test", "[f].test", "g.spec", "a.test.d"]
ENDINGS = [".js", ".js", ".js", ".mjs", ".cjs", ".ts", ".mts", ".json", ""]
PATTERNS = ["**/*.test.js", "test/*.js", "test/**/*.{js,mjs}", "*/*.js", "./src/**/*test*.?(c|m)js"]
PATTERNS += ["test", "test/", "src", ".", "missing.js", "test/**", "{src,a}/**/*.js", "**/test/*"]
PATTERNS += ["**/[a-c]*.js", "**/.*.js", ".hidden/*.js", "**/!(a*).js", "a/../test/*.js", "?.js"]

# Each file fails to start, and so is named.
LIST = """
require('node:child_process').spawn = () => { throw new Error('not started'); };
const { run } = require('node:test');
const cases = JSON.parse(require('node:fs').readFileSync(0, 'utf8'));
process.exit = () => { throw new Error('not found'); };
console.error = () => {};
async function list({ directory, operands, shard }) {
  process.chdir(directory);
  process.argv.splice(1, Infinity, ...operands);
  const options = { shard, globPatterns: operands };
  const files = new Set();
  for await (const { type, data } of run(options)) if (type === 'test:fail') files.add(data.name);
  return [...files];
}
process.setMaxListeners(0);
(async () => {
  const answers = [];
  for (const each of cases) answers.push(await list(each).catch(() => null));
  require('node:fs').writeSync(2, JSON.stringify(answers));
  process.reallyExit(0);
})();
"""


def generate(seed):
    choose = random.Random(seed)
    files = {}
    for _ in range(choose.randint(3, 25)):
        parents = filter(None, choose.choices(DIRECTORIES, k=choose.randint(0, 3)))
        name = choose.choice(STEMS) + choose.choice(ENDINGS)
        files["/".join([*parents, name + "x" * (name in DIRECTORIES)])] = ""
    if choose.random() < 0.3:
        link = choose.choice(["link", "link.test.js", "src/link", "test/link.js"])
        target = choose.choice([*files, "test", "nothing"])
        # Node 20 would follow a link to a parent for ever.
        if not link.startswith(f"{target}/"):
            files[link] = "-> " + "../" * link.count("/") + target
    operands = choose.sample([*PATTERNS, *files], choose.choice([0, 0, 1, 1, 1, 2]))
    shard = {"index": choose.randint(1, 2), "total": 2} if choose.random() < 0.2 else None
    return files, operands, shard


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    made = []
    for seed in range(CASES):
        files, operands, shard = generate(seed)
        root = tmp_path_factory.mktemp("case")
        write(root, files)
        for path, content in files.items():
            if content:
                (root / path).unlink()
                (root / path).symlink_to(content.removeprefix("-> "))
        made.append((root, files, operands, shard))
    return made


@pytest.mark.parametrize(
    ("major", "flags"), [*((major, []) for major in NODES), (24, ["--no-strip-types"])]
)
def test_the_files_are_those_that_node_finds(tree_of, cases, major, flags):  # noqa: F811
    asked = [
        {"directory": str(root), "operands": operands} | ({"shard": shard} if shard else {})
        for root, _, operands, shard in cases
    ]
    command = [NODES[major], "--no-warnings", *flags, "-e", LIST]
    done = subprocess.run(command, input=json.dumps(asked), capture_output=True, text=True)
    printed = subprocess.check_output([NODES[major], "-p", "process.versions.node"], text=True)
    version = tuple(map(int, printed.split(".")[:2]))
    split = 0
    for (root, files, operands, shard), names in zip(cases, json.loads(done.stderr), strict=True):
        options = [*flags, f"--test-shard={shard['index']}/2"] if shard else flags
        command = shlex.join(["node", "--test", *options, *operands])
        reading = NODE.read(call_of(command, tree_of(files), version))
        if reading.whole:
            continue
        assert names is not None, (command, files)
        paths = [(root / name).parent.resolve() / (root / name).name for name in names]
        expected = tuple(dict.fromkeys(str(path.relative_to(root)) for path in paths))
        assert reading.files == expected, (command, files)
        split += bool(expected)
    assert split > CASES / 4
