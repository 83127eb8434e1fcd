"""The digest by which a repeated request is known."""

from cloche.core.records import record_digest
from cloche.ledger.keys import Keys
from cloche.ledger.vault import keyed_digests
from cloche.v1 import service_pb2 as pb

# How a caller waits, and the state of its machine, are no part of what it asked to run.
_NOT_ASKED = ("request_id", "wait", "jobs", "global_ignore", "upload")


def request_digest(caller: str, request: pb.DispatchRequest, keys: Keys) -> str:
    asked = {field.name: value for field, value in request.ListFields()}
    for name in ("pins", "options"):
        if not getattr(request, name).ByteSize():
            asked.pop(name, None)
    asked = {name: value for name, value in asked.items() if name not in _NOT_ASKED}
    digested = pb.DispatchRequest(**asked)
    if request.options.env:
        digested.options.env.update(keyed_digests(keys, caller, request.options.env))
    return record_digest("request", digested)
