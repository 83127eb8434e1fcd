"""A failure in built code points at its source."""

import base64
import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.runners.places import Places
from cloche.v1 import result_pb2 as pb
from tests.runners.trees import tree_of  # noqa: F401
from tests.support import NODES, TOOLS, write

SOURCES = {
    "src/lib.ts": "type A = 1;\n\ntype B = 1;\nexport function f() {\n  throw Error();\n}\n",
    "src/a.test.ts": "import { f } from './lib';\ntype C = 1;\n\n\nconst e: C = 1; f();\n",
}


@pytest.mark.parametrize("option", ["--sourceMap", "--inlineSourceMap"])
def test_places_lead_where_nodes_own_source_maps_do(tmp_path, tree_of, option):  # noqa: F811
    write(tmp_path, SOURCES)
    program = TOOLS / "checkers/node_modules/typescript/bin/tsc"
    tsc = [NODES[24], program, "--noCheck", "--lib", "es5"]
    subprocess.run([*tsc, option, "--outDir", "dist", *SOURCES], cwd=tmp_path, check=True)
    tree = tree_of({str(p.relative_to(tmp_path)): p.read_text() for p in tmp_path.glob("*/*")})
    for flags in ([], ["--enable-source-maps"]):
        command = [NODES[24], *flags, "dist/a.test.js"]
        stack = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
        failure = pb.Failure(test="one", stack=stack)
        Places("dist/a.test.js", "", str(tmp_path), tree).locate(failure, "")
        assert (failure.file, failure.line) == ("src/a.test.ts", 5)
        assert failure.source.endswith("const e: C = 1; f();")
        assert failure.stack.startswith("at f (src/lib.ts:5:9)\n")


MAPS = st.fixed_dictionaries(
    {
        "sources": st.lists(st.sampled_from(["a.ts", "../x", "/", "", "\ud800", None, 1])),
        "mappings": st.text("AACDEgh/+;;,,!"),
    },
    optional={"sourceRoot": st.sampled_from(["", ".", 3, None])},
)


@given(MAPS | st.text(), st.integers(0, 4), st.integers(0, 9))
def test_any_map_leaves_a_place_in_the_world(tree_of, fields, line, column):  # noqa: F811
    data = base64.b64encode(json.dumps(fields).encode()).decode()
    tree = tree_of({"a.js": f"x\n//# sourceMappingURL=data:;base64,{data}\n", "a.ts": "y\n"})
    failure = pb.Failure(stack=f"Error\n    at /w/a.js:{line}:{column}")
    Places("a.js", "", "/w", tree).locate(failure, "")
    assert failure.file == "a.ts" or (failure.file, failure.line) == ("a.js", line)
