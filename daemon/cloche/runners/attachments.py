"""The files that a runner attached to a failure, which js/attachments.cjs sends as events."""

import base64
import json
import re
from dataclasses import replace

from cloche.core.limits import LIMITS
from cloche.runners.report import NAME_CHARACTERS, bounded
from cloche.v1 import result_pb2 as pb
from cloche_sandbox.job import Outcome

_EVENT = re.compile(rb'^\["attached",.*\n?', re.MULTILINE)
_TOO_LARGE = "the failures' attachments are too large. Ask for it with --output"


def take_attachments(outcome: Outcome) -> tuple[Outcome, list[pb.KeptFile]]:
    """Parts them from what runners reported. Tests can forge them, as they can write any file."""
    if b'["attached",' not in outcome.report:
        return outcome, []
    parts: dict[str, list[bytes] | None] = {}
    for found in _EVENT.finditer(outcome.report):
        if (
            len(parts) > LIMITS.kept_files
            or found.end() - found.start() > LIMITS.report_event_bytes
        ):
            break
        try:
            _, path, offset, data = json.loads(found[0])
            if not offset:
                parts[path] = None if data is None else []
            if (chunks := parts[path]) is not None:
                chunks.append(base64.b64decode(data))
        except (ValueError, TypeError, KeyError, RecursionError):
            continue
    kept = [
        pb.KeptFile(
            path=bounded(str(path), NAME_CHARACTERS),
            purpose=pb.PURPOSE_OUTPUT,
            content=b"".join(chunks or ()),
            refusal=_TOO_LARGE if chunks is None else "",
        )
        for path, chunks in parts.items()
    ]
    return replace(outcome, report=_EVENT.sub(b"", outcome.report)), kept
