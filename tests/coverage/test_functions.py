"""`--reuse functions` runs a file again exactly when it used a function that has changed."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche.reuse.bodies import changed_bodies
from cloche.v1 import result_pb2 as pb
from tests.support import write

BY_FUNCTION = {"reuse": "REUSE_FUNCTIONS"}
LIBRARY = """// Größe 🎩
function add(a, b) { return a + b; }
class Box {
  size = 1;
  static make() { return 'made'; }
}
const neg = (a) => -a;
"""


def changed(old, new):
    spans = changed_bodies(old, new)
    units = old.encode("utf-16-le")
    return spans and sorted(units[2 * a : 2 * b].decode("utf-16-le") for a, b in spans)


@pytest.mark.parametrize(
    ("old", "new", "bodies"),
    [
        ("a + b", "a - b", ["{ return a + b; }"]),
        ("-a", "{ return a; }", ["-a"]),
        ("'made'", "[].map(() => 1)", ["{ return 'made'; }"]),
        ("Größe", "Another comment", []),
        ("(a, b)", "(a, b, c)", None),
        ("function add", "async function add", None),
        ("size = 1", "size = 2", None),
        ("a + b; }", "a + b; } add(); {}", None),
        ("a + b", "a +", None),
        ("a + b", "exports.late = 1", None),
    ],
)
def test_only_a_change_within_a_body_is_confined_to_it(old, new, bodies):
    assert changed(LIBRARY, LIBRARY.replace(old, new)) == bodies


@settings(max_examples=40)
@given(st.lists(st.integers(0, 1), min_size=1, max_size=6), st.data())
def test_an_edit_belongs_to_the_innermost_body_around_it(kinds, data):
    def body(depth, edited):
        mark = "changed" if depth == edited else "same"
        inner = body(depth + 1, edited) if depth + 1 < len(kinds) else "{}"
        return f"{{ {mark}('🎩'); return {('() => ', 'function* () ')[kinds[depth]]}{inner}; }}"

    depth = data.draw(st.integers(0, len(kinds) - 1))
    old, new = (f"function top() {body(0, edited)}" for edited in (None, depth))
    assert changed(old, new) == [body(depth, None)]


def ran(result):
    return {file.path.split(".")[0] for file in result.files if not file.reused_from}


def test_a_file_that_saw_a_function_in_any_way_runs_again(daemon, repo):
    uses = {
        "adds": "assert.equal(lib.add(1, 2), 3)",
        "negates": "assert.equal(lib.neg(1), -1)",
        "makes": "assert.equal(lib.Box.make(), 'made')",
        "shows": "assert.match(`${lib.add}`, /a \\+ b/)",
        "reads": "assert.match(require('node:fs').readFileSync('lib.js', 'utf8'), /a \\+ b/)",
        "spawns": "require('node:child_process').execFileSync(process.execPath, ['child.js'])",
        "exits": "process.on('exit', () => assert.equal(lib.add(1, 2), 3))",
    }
    head = "const assert = require('node:assert'), lib = require('./lib.js');\n"
    library = LIBRARY + "module.exports = { add, neg, Box };\n"
    files = {
        f"{n}.test.js": f"{head}require('node:test')('{n}', () => {{ {use}; }});"
        for n, use in uses.items()
    }
    files |= {"lib.js": library, "child.js": head + uses["adds"]}
    root = repo(files | {"cloche.toml": 'reuse = "functions"'})
    assert daemon.run(root).counts.passed == len(uses)

    def after(old, new):
        write(root, {"lib.js": library.replace(old, new)})
        return daemon.run(root)

    broken = after("a + b", "a - b - 0")
    assert ran(broken) == uses.keys() - {"negates", "makes"}
    assert {each.file.split(".")[0] for each in broken.failures} == ran(broken)
    assert broken.counts.files_reused_by_function == 2
    envelope = json.loads(daemon.cli("receipt", broken.operation_id).stdout)
    parts = json.loads(base64.b64decode(envelope["payload"]))["predicate"]["configuration"]
    assert parts[-1]["annotations"]["counts"]["files_reused_by_function"] == 2
    assert ran(after("'made'", "'lost'")) == {"makes", "reads", "spawns"}
    # Only V8 knows that this is an error.
    assert after("return a + b;", "let b; return a;").counts.files_reused == 0
    write(root, {"lib.js": library.replace("-a", "0 - a")})
    done = daemon.cli("test", "--reuse", "functions", cwd=root)
    assert "7 files, 4 reused (4 by function)" in done.stdout


@pytest.mark.parametrize("runner", ["jest", "vitest"])
def test_transformed_modules_are_compared_as_they_were_compiled(daemon, installed_repo, runner):
    name, head = "lib.js", "const lib = require('./lib.js');\n"
    library = LIBRARY + "module.exports = { add, neg };\n"
    if runner == "vitest":
        name, head = (
            "lib.ts",
            "import { test, expect } from 'vitest';\nimport * as lib from './lib';\n",
        )
        library = f"import {{ late }} from './late';\n{LIBRARY}export {{ add, neg }};\n"
    uses = {
        "adds": "expect(lib.add(1, 2)).toBe(3)",
        "negates": "expect(lib.neg(1)).toBe(-1)",
        "shows": "expect(String(lib.add)).toContain('a + b')",
    }
    files = {f"{n}.test.js": f"{head}test('{n}', () => {{ {use}; }});" for n, use in uses.items()}
    files |= {name: library, "late.ts": "throw new Error('loaded');\nexport const late = 1;"}
    manifest = json.dumps({"scripts": {"test": runner}})
    root = installed_repo("runners", files | {"package.json": manifest})
    assert daemon.run(root, options=BY_FUNCTION).verdict == pb.VERDICT_PASSED
    write(root, {name: library.replace("a + b", "a - b - 0")})
    broken = daemon.run(root, options=BY_FUNCTION)
    assert (ran(broken), broken.counts.failed) == ({"adds", "shows"}, 2)
    if runner == "vitest":
        # The first use of an import keeps TypeScript from dropping it.
        write(root, {name: library.replace("a + b", "a + b + late")})
        result = daemon.run(root, files=["negates.test.js"], options=BY_FUNCTION)
        assert "loaded" in result.failures[0].message
