"""Canonical JSON and the digests of records."""

import hashlib
import re
from typing import Any

import rfc8785
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

DIGEST = re.compile(r"[0-9a-f]{64}")


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def to_json(message: Message) -> dict[str, Any]:
    """Protobuf JSON with the proto's field names and no defaults, so new fields move no digest."""
    return MessageToDict(message, preserving_proto_field_name=True)


def canonical(value: Any) -> bytes:
    """The RFC 8785 form of a JSON value."""
    return rfc8785.dumps(value)


def encode_record(kind: str, message: Message) -> bytes:
    return canonical({"type": kind, "version": 1, "value": to_json(message)})


def record_digest(kind: str, message: Message) -> str:
    return sha256(encode_record(kind, message))
