"""What js/services.cjs is told to start, and what it says of how that went."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cloche.core.errors import Fault
from cloche.core.groups import name_of
from cloche.core.limits import LIMITS
from cloche.core.text import clean, shorten
from cloche.runners.commands import TAG
from cloche.runners.places import uncoloured
from cloche.v1 import result_pb2
from cloche.v1.dispatch_pb2 import Recipe, TestFile
from cloche_sandbox.job import VOLUME, Job, Limit, Listing, Outcome

# The processes of a service look at this path, so that a script's steps can be told from them.
SERVICE_TAG = f"{TAG}service"
# This directory of the volume has the logs and the process ids, and is no part of the data.
STATE = ".state"

_EVENT = re.compile(rb'^\["service",.*\n?', re.MULTILINE)
# A service that never gets ready is named with its log only if it is given up before its job is.
_START_SHARE = 0.8


class ServiceFailed(Fault):
    """It is never a test's failure, and nothing that ran beside it has passed."""

    def __init__(self, problem: str, log: str = "") -> None:
        self.problem = problem
        self.log = uncoloured(clean(log)).strip()[-LIMITS.service_log_bytes :]
        end = self.log[-(LIMITS.error_characters // 2) :]
        super().__init__("SERVICE_FAILED", f"{problem} Its log ends:\n{end}" if end else problem)

    def run_of(self, file: TestFile) -> result_pb2.FileRun:
        summary = result_pb2.FileSummary(path=name_of(file), verdict=result_pb2.VERDICT_ERROR)
        error = result_pb2.Error(reason=self.reason, message=str(self))
        return result_pb2.FileRun(summary=summary, output=self.log.encode(), error=error)


def with_servers(job: Job, recipes: Sequence[Recipe], *, keeps: bool) -> Job:
    """With `keeps`, they save their data at the job's end."""
    servers = [
        {
            "stem": f"{VOLUME}/{STATE}/{each.name}",
            "data": f"{VOLUME}/{each.name}",
            "variables": {
                name: v.replace("$CLOCHE_ROOT", "") for name, v in each.variables.items()
            },
            "ports": list(each.server.ports),
            "failing": list(each.server.failing),
            **{key: getattr(each.server, key) for key in ("init", "start", "ready", "stop_signal")},
        }
        for each in recipes
    ]
    message = json.loads(job.message)
    limit_s = min(job.timeout_s, message.get("timeout_ms", 0) / 1000 or job.timeout_s)
    message["services"] = {
        "servers": servers,
        "state": f"{VOLUME}/{STATE}",
        "tag": SERVICE_TAG,
        "keeps": keeps,
        "start_ms": min(LIMITS.service_start_s, limit_s * _START_SHARE) * 1000,
        "log_bytes": LIMITS.service_log_bytes,
    }
    return replace(job, message=json.dumps(message).encode())


def without_events(outcome: Outcome, recipes: Sequence[Recipe]) -> Outcome:
    """Raises ServiceFailed unless each service got ready, and lasted."""
    is_ready = None
    limit = f", and the sandbox hit its {outcome.limit} limit" if outcome.limit else ""
    for found in _EVENT.finditer(outcome.report):
        match _decoded(found[0]):
            case [_, "starting" | "ready" as state]:
                is_ready = state == "ready"
            case [_, str(name), str(cause), str(log)]:
                said = shorten(clean(f"`{name}` {cause}"), LIMITS.receipt_name_characters)
                raise ServiceFailed(f"The service {said}{limit}.", log)
    # Any other job that never began to start them has its own cause, and cannot pass.
    if is_ready is False or (is_ready is None and outcome.limit is Limit.TIME):
        log = "" if outcome.limit is Limit.TIME else outcome.output.decode(errors="replace")
        raise ServiceFailed(f"The service {_listed(recipes)} did not get ready{limit}.", log)
    return replace(outcome, report=_EVENT.sub(b"", outcome.report))


def _decoded(line: bytes) -> object:
    """Tests can write to the report too."""
    try:
        return json.loads(line[: LIMITS.report_event_bytes])
    except (ValueError, RecursionError):
        return None


def saved_data(outcome: Outcome, recipes: Sequence[Recipe]) -> Listing:
    """Raises ServiceFailed unless each server has stopped by itself, with its data saved."""
    volume = outcome.volume or {}
    state = found if isinstance(found := volume.get(STATE), dict) else {}
    if running := [each for each in recipes if f"{each.name}.stopped" not in state]:
        raise ServiceFailed(f"The service {_listed(running)} did not stop and save its data.")
    return {name: each for name, each in volume.items() if name != STATE}


def were_used(recipes: Iterable[Recipe], outcome: Outcome) -> bool:
    """Whether the job may have learnt anything of their data, or changed it."""
    seen = outcome.observations
    return any(
        not (seen and each.server.ports and seen.dialled.isdisjoint(each.server.ports))
        for each in recipes
    )


def _listed(recipes: Iterable[Recipe]) -> str:
    return " or ".join(f"`{each.name}`" for each in recipes)
