"""ts-jest checks all of a sandbox's files in one program, where one can matter to another."""

import json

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
