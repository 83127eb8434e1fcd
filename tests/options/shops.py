"""One small project, written for each runner."""

import json

from tests import projects
from tests.support import make_repo

SECRET = "hunter2-hunter2"
_ASSERT = "const assert = require('node:assert/strict');\n"
_HEADS = {
    "node": f"const {{ describe, test }} = require('node:test');\n{_ASSERT}",
    "mocha": f"const test = it;\n{_ASSERT}",
    "jest": "",
    "vitest": "import { describe, expect, test } from 'vitest';\n",
}
_COMMANDS = {
    "node": "node --test",
    "mocha": "mocha '*.test.js'",
    "jest": "jest",
    "vitest": "vitest run",
}
_CONFIGURATIONS = {
    "jest": {"jest.config.json": '{"displayName": "till"}'},
    "vitest": {"vitest.config.js": "export default { test: { name: 'till' } };"},
}
RUNNERS = list(_COMMANDS)

_CART = """
describe('cart', () => {
  test('adds', () => { console.log('three in all'); EQUAL(add(1, 2), 3); });
  test('is cheap', () => {
    console.log(`key ${process.env.KEY}`);
    EQUAL({ price: process.env.KEY ? 2 : 1 }, { price: 1 });
  });
});
"""
_STOCK = """
test('counts', () => {
  const fs = process.getBuiltinModule('node:fs');
  fs.mkdirSync('out', { recursive: true });
  fs.writeFileSync('out/stock.txt', `${mul(2, 3)} crates`);
  if (process.env.CLOCHE_ATTEMPT === '1') throw new Error('unlucky');
});
"""


def source(runner, body, uses=None):
    """A test file. It compares with `EQUAL(actual, expected)`."""
    head = _HEADS[runner]
    if uses:
        is_module = runner == "vitest"
        form = (
            "import {{ {0} }} from './{0}.js';"
            if is_module
            else "const {{ {0} }} = require('./{0}.js');"
        )
        head += form.format(uses)
    has_expect = runner in _CONFIGURATIONS
    equal = "((a, b) => expect(a).toEqual(b))" if has_expect else "assert.deepEqual"
    return head + body.replace("EQUAL", equal)


def make_shop(directory, runner):
    export = "export const " if runner == "vitest" else "exports."
    command = _COMMANDS[runner]
    manifest = {"name": directory.name, "scripts": {"test": command, "piped": f"{command} | cat"}}
    files = _CONFIGURATIONS.get(runner, {}) | {
        "package.json": json.dumps(
            manifest | {"type": "module"} if runner == "vitest" else manifest
        ),
        ".gitignore": "node_modules\n",
        "add.js": f"{export}add = (a, b) => a + b;\n",
        "mul.js": f"{export}mul = (a, b) => a * b;\n",
        "cart.test.js": source(runner, _CART, "add"),
        "stock.test.js": source(runner, _STOCK, "mul"),
    }
    root = make_repo(directory, files)
    if runner != "node":
        projects.install(root, "scripts" if runner == "mocha" else runner)
    return root
