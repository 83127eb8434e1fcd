"""A plain script: one test, which passes on exit code 0. It runs only when it is chosen."""

from cloche.runners.runner import Call, Reading, Runner
from cloche.runners.searching import default_files
from cloche.v1.dispatch_pb2 import RUNNER_SCRIPT


def _read(call: Call) -> Reading:
    files, filtered = default_files(call)
    return Reading(call.node_arguments, files=files, filtered=filtered)


SCRIPT = Runner(RUNNER_SCRIPT, "script", _read, is_direct=True, runs_ahead=False)
