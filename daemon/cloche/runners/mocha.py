"""mocha, which lists its own files."""

from cloche.runners.runner import Call, Reading, Runner, Sharing
from cloche.v1.dispatch_pb2 import RUNNER_MOCHA


def _read(call: Call) -> Reading:
    arguments = tuple(word for word in call.arguments if not word.startswith("--watch"))
    return Reading(call.node_arguments, arguments)


MOCHA = Runner(
    RUNNER_MOCHA,
    "mocha",
    _read,
    programs={"mocha": "", "_mocha": ""},
    package="mocha",
    sharing=Sharing.REALM,
)
