"""tape, started by its own command or by `node FILE`."""

from cloche.runners.runner import Call, Reading, Runner, Sharing
from cloche.v1.dispatch_pb2 import RUNNER_TAPE
from cloche.worlds import globs


def _read(call: Call) -> Reading:
    found = (globs.expand(call.tree, call.directory, word) or () for word in call.arguments)
    return Reading(call.node_arguments, files=tuple(path for paths in found for path in paths))


TAPE = Runner(
    RUNNER_TAPE,
    "tape",
    _read,
    programs={"tape": ""},
    package="tape",
    library="tape",
    sharing=Sharing.REALM,
    is_direct=True,
)
