"""The JSON that `--json` prints, and the size that the bounds on answers are measured in."""

import json

from google.protobuf.message import Message

from cloche.core.proto_json import to_full_json
from cloche.v1.result_pb2 import Result

# It writes printable ASCII, so no test's text can drive a terminal or trip over its encoding.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_FIELDS = [field.name for field in Result.DESCRIPTOR.fields]


def result_json(result: Result) -> str:
    """One line, with defaults printed. `counts`, `usage` and `omitted` are always there."""
    value = to_full_json(result)
    for name in ("counts", "usage", "omitted"):
        value[name] = to_full_json(getattr(result, name))
    return _encode({name: value[name] for name in _FIELDS if name in value})


def json_size(message: Message) -> int:
    """Its bytes as JSON with a comma or newline after it, which are more than as protobuf."""
    if isinstance(message, Result):
        return len(result_json(message)) + 1
    return len(_encode(to_full_json(message))) + 1
