"""node:test, started by `node --test`, `tsx --test`, borp or `node FILE`."""

from cloche.runners.runner import Call, Reading, Runner
from cloche.v1.dispatch_pb2 import RUNNER_NODE
from cloche.worlds import globs


def _read(call: Call) -> Reading:
    options = tuple(word for word in call.arguments if word.startswith("-") and word != "--test")
    named = [word for word in call.arguments if not word.startswith("-")]
    files = [path for word in named for path in globs.expand(call.tree, call.directory, word) or ()]
    if not named:
        below = globs.files_below(call.tree, call.directory)
        files = [p for p in below if globs.has_default_name(globs.relative(p, call.directory))]
    return Reading((*call.node_arguments, *options), files=tuple(files))


NODE = Runner(
    RUNNER_NODE,
    "node",
    _read,
    programs={"node": "--test", "tsx": "--test", "borp": ""},
    library="node:test",
    is_direct=True,
    usual_arguments=("--test",),
)
