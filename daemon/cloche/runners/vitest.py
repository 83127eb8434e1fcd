"""vitest, which lists its own files."""

from cloche.runners.runner import Call, Reading, Runner, Sharing
from cloche.v1.dispatch_pb2 import RUNNER_VITEST


def _read(call: Call) -> Reading:
    arguments = tuple(word for word in call.arguments if not word.startswith("--watch"))
    return Reading(call.node_arguments, arguments)


VITEST = Runner(
    RUNNER_VITEST,
    "vitest",
    _read,
    programs={"vitest": ""},
    package="vitest",
    sharing=Sharing.SANDBOX,
)
