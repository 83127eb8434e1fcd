"""Canonical JSON and the digests of records."""

import hashlib
import json
import re
from typing import Any

import rfc8785
from google.protobuf.message import Message

from cloche.core.proto_json import Json
from cloche.core.proto_json import to_json as to_json

DIGEST = re.compile(r"[0-9a-f]{64}")

_encode = json.JSONEncoder(
    ensure_ascii=False, sort_keys=True, separators=(",", ":"), check_circular=False
).encode


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def canonical(value: Any) -> bytes:
    """The RFC 8785 form of a JSON value."""
    return rfc8785.dumps(value)


def canonical_record(value: Json) -> bytes:
    """`canonical`, but quick, for a value whose numbers are all integers below 2**53."""
    data = _encode(value).encode()
    # RFC 8785 sorts keys as UTF-16, which differs from Python only beyond the basic plane.
    if not data.isascii() and any(lead in data for lead in range(0xF0, 0xF5)):
        return canonical(value)
    return data


def encode_record(kind: str, record: Message | Json) -> bytes:
    value = record if isinstance(record, dict) else to_json(record)
    return canonical_record({"type": kind, "version": 1, "value": value})


def record_digest(kind: str, record: Message | Json) -> str:
    return sha256(encode_record(kind, record))
