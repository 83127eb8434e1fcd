"""A plain script: one test, which passes on exit code 0. It runs only when it is chosen."""

from cloche.runners.runner import Call, Reading, Runner
from cloche.v1.dispatch_pb2 import RUNNER_SCRIPT


def _read(call: Call) -> Reading:
    return Reading(call.node_arguments, files=())


SCRIPT = Runner(RUNNER_SCRIPT, "script", _read, is_direct=True)
