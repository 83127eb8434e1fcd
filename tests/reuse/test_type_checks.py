"""ts-jest checks all of a sandbox's files in one program, where one can matter to another."""

import json

import pytest

from cloche.v1 import result_pb2 as pb
from tests.execution.parked import Editor, install
from tests.support import NODES, make_repo, patched, write

OPTIONS = {"module": "commonjs", "types": [], "lib": ["es5"], "skipLibCheck": True}
PROJECT = {
    ".gitignore": "node_modules\n",
    "package.json": json.dumps({"jest": {"preset": "ts-jest"}}),
    "tsconfig.json": json.dumps(
        {"compilerOptions": OPTIONS | {"esModuleInterop": True}, "include": ["src"]}
    ),
    "src/jest.d.ts": "declare function test(name: string, body: () => void): void;\n",
}
PASSES = "test('passes', () => {});\n"
MODULE = "export {};\n" + PASSES


def test_a_test_file_is_an_input_of_later_ones_only_where_their_types_can_tell(daemon, tmp_path):
    # Files that have never run take their turns by name.
    texts = {
        "1-plain": MODULE,
        "2-exporter": "export type Size = number;\n" + PASSES,
        "3-importer": "import type { Size } from './2-exporter.test';\n" + PASSES,
        "4-declarer": "declare global { type Weight = number }\n" + MODULE,
        "5-bringer": "import './height';\n" + PASSES,
        "6-script": "type Depth = number;\n" + PASSES,
        "7-last": "export type All = [Weight, Height, Depth];\n" + PASSES,
    }
    tests = {f"{name}.test.ts": text for name, text in texts.items()}
    brought = {"height.ts": "export {};\ndeclare global { type Height = number }\n"}
    root = make_repo(tmp_path / "repo", PROJECT | brought | tests)
    install(root, "jest")
    toolchain = daemon.call("AcceptToolchain", path=NODES[24]).digest
    dispatch = {"workspace": str(root), "toolchain_digest": toolchain}
    dispatch |= {"runner": "RUNNER_JEST", "jobs": 1, "files": list(tests)}
    assert daemon.run(**dispatch).counts.passed == len(tests)

    def would_run(name):
        # The size stays, which the compiler sees as it resolves an import.
        write(root, tests | {f"{name}.test.ts": texts[name].replace("passes", "PASSES")})
        files = daemon.call("Admit", dispatch=dispatch, forecast=True).files
        return {file.path.removesuffix(".test.ts") for file in files if not file.reused_from}

    assert would_run("1-plain") == {"1-plain"}
    assert would_run("3-importer") == {"3-importer"}
    assert would_run("2-exporter") >= {"2-exporter", "3-importer"}
    for name in ("4-declarer", "5-bringer", "6-script"):
        assert would_run(name) >= {name, "7-last"}


def test_a_parked_file_whose_globals_fail_its_import_fails_as_a_cold_one(new_daemon, tmp_path):
    daemon = new_daemon("slots = 2", start=False).start(patched(parking_s=120))
    test = "import { value } from './src/value';\ntest('passes', () => void value);\n"
    source = "// @ts-expect-error\nexport const value: Weight = 0;\n"
    editor = Editor(
        daemon, tmp_path / "repo", "jest", PROJECT | {"src/value.ts": source, "a.test.ts": test}
    )
    editor.run()
    assert editor.run({"a.test.ts": test + "\n"})[0]["verdict"] == pb.VERDICT_PASSED
    editor.rest()
    assert editor.events["parked"]
    answer, _ = editor.run({"a.test.ts": test + "declare global { type Weight = number }\n"})
    assert answer["verdict"] == pb.VERDICT_FAILED
    assert "TS2578" in str(answer["failures"])


def configured(jest=None, **options):
    config = json.loads(PROJECT["tsconfig.json"])
    config["compilerOptions"] |= options
    package = json.dumps({"jest": jest}) if jest else PROJECT["package.json"]
    return {"tsconfig.json": json.dumps(config), "package.json": package}


WEIGHT = "declare global { type Weight = number }\n"
NO_WEIGHT = "// @ts-expect-error\nexport const value: Weight = 0;\n"
IMPORTS = "import { value } from './src/value';\ntest('passes', () => void value);\n"
SOURCES = {
    "src/node.d.ts": "declare function require(name: string): any;\n",
    "src/value.ts": NO_WEIGHT,
    "weight.ts": "export {};\n" + WEIGHT,
    "box.ts": "export interface Box {}\n",
}
# This puts the texts that it has been given in the place of `'SEEN'`.
REMEMBERS = configured({"transform": {r"\.ts$": "./remembers.js"}}) | {
    "remembers.js": """const { TsJestTransformer } = require('ts-jest');
const seen = [];
class Remembers extends TsJestTransformer {
  process(text, ...rest) {
    const { code } = super.process(text, ...rest);
    const told = code.replace("'SEEN'", () => JSON.stringify(seen.join()));
    seen.push(text);
    return { code: told };
  }
}
exports.createTransformer = () => new Remembers();
"""
}
# Each has the first file, the second, an edit of the first that fails the second, and other files.
REACHES = {
    "a reference": (
        ("1.test.ts", MODULE),
        '/// <reference path="./1.test.ts" />\n' + NO_WEIGHT,
        MODULE + WEIGHT,
        {},
    ),
    "an assignment in JavaScript": (
        ("1.test.js", "globalThis.Scale = {};\nScale.weight = 1;\n" + MODULE),
        "export type Weight = typeof Scale.weight;\n",
        MODULE,
        configured({"preset": "ts-jest/presets/js-with-ts"}, allowJs=True),
    ),
    "a file that is not checked": (
        ("1.test.js", "require('./weight');\n" + PASSES),
        "export type Heavy = Weight;\n",
        PASSES,
        {},
    ),
    "a module that was checked early": (("1.test.ts", IMPORTS), IMPORTS + WEIGHT, MODULE, {}),
    "a module to augment": (
        ("1.test.ts", "import type { Box } from './box';\n" + PASSES),
        "export {};\ndeclare module './box' { interface Box { size: 1 } }\n",
        MODULE,
        {},
    ),
    "a transformer around ts-jest": (
        ("1.test.ts", "// Needed.\n" + MODULE),
        "export {};\nif ('SEEN'.indexOf('Needed') < 0) throw new Error();\n",
        MODULE,
        REMEMBERS,
    ),
}


@pytest.mark.parametrize("way", REACHES)
def test_an_edit_that_fails_a_later_file_runs_it_again(daemon, tmp_path, way):
    (first, text), second, edited, others = REACHES[way]
    tests = {first: text, "2.test.ts": second + PASSES}
    root = make_repo(tmp_path / "repo", PROJECT | SOURCES | others | tests)
    install(root, "jest")
    dispatch = {"runner": "RUNNER_JEST", "jobs": 1, "files": list(tests)}
    assert daemon.run(root, **dispatch).verdict == pb.VERDICT_PASSED
    write(root, {first: edited})
    assert {each.file for each in daemon.run(root, **dispatch).failures} == {"2.test.ts"}


REQUIRES = "require('./weight');\n" + MODULE
# Each has the test file, what the last edit adds to it, and other files.
EDITS = {
    "brings globals": (IMPORTS, "import type {} from './weight';\n", {}),
    "uses the globals of what it requires": (REQUIRES, "export type Heavy = Weight;\n", {}),
    "has a transformer around ts-jest": (MODULE, "if ('SEEN'.length) throw 1;\n", REMEMBERS),
}


def edited_once(new_daemon, root, files, prepare=lambda editor: None):
    daemon = new_daemon("slots = 2", start=False).start(patched(parking_s=120))
    editor = Editor(daemon, root, "jest", PROJECT | SOURCES | files)
    prepare(editor)
    assert editor.run()[0]["verdict"] == pb.VERDICT_PASSED
    editor.run({"a.test.ts": files["a.test.ts"] + "\n"})
    return editor


@pytest.mark.parametrize("edit", EDITS)
def test_a_parked_run_is_checked_as_a_cold_one(new_daemon, tmp_path, edit):
    text, added, others = EDITS[edit]
    editor = edited_once(new_daemon, tmp_path / "repo", {"a.test.ts": text} | others)
    editor.compare({"a.test.ts": text + added})


def test_globals_that_change_nothing_leave_a_run_parked(new_daemon, tmp_path):
    editor = edited_once(new_daemon, tmp_path / "repo", {"a.test.ts": IMPORTS})
    assert editor.compare({"a.test.ts": IMPORTS + "declare global { type Height = number }\n"})


def change_the_compiler(editor, old, new):
    compiler = editor.root / "node_modules/ts-jest/dist/legacy/compiler/ts-compiler.js"
    text = compiler.read_text()
    assert old in text
    # It is a hard link to the copy that all tests use.
    compiler.unlink()
    compiler.write_text(text.replace(old, new))


def test_a_parked_run_of_an_unknown_ts_jest_is_checked_as_a_cold_one(new_daemon, tmp_path):
    def prepare(editor):
        change_the_compiler(editor, "_resolveModuleName", "_findModule")

    editor = edited_once(new_daemon, tmp_path / "repo", {"a.test.ts": IMPORTS}, prepare)
    editor.compare({"a.test.ts": IMPORTS + WEIGHT})


def test_a_parked_run_compiles_its_set_up_file_as_an_es_module(new_daemon, tmp_path):
    def prepare(editor):
        # ts-jest 29.2 does not notice that it last compiled another kind of module.
        change_the_compiler(editor, " && !moduleKindChangedSinceLastCompile", "")
        editor.runner = "unspecified"

    jest = {"preset": "ts-jest/presets/default-esm", "setupFilesAfterEnv": ["./src/set-up.ts"]}
    scripts = {"test": "NODE_OPTIONS=--experimental-vm-modules jest"}
    files = configured(module="esnext", target="es2020", moduleResolution="node") | {
        "package.json": json.dumps({"jest": jest, "scripts": scripts}),
        "src/set-up.ts": "export const isSetUp = true;\n",
        "a.test.ts": IMPORTS,
    }
    editor = edited_once(new_daemon, tmp_path / "repo", files, prepare)
    assert editor.compare({"a.test.ts": IMPORTS + "// Edited.\n"})
