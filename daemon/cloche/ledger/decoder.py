"""The strict decoder, which every event passes on its way into the ledger and out of it."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from cloche.core.proto_json import Convert, Json, is_map, to_json
from cloche.core.records import DIGEST, canonical_record, record_digest
from cloche.ledger.findings import Finding, Unsound
from cloche.v1 import ledger_pb2 as pb
from cloche.v1 import rules_pb2

VERSION = 1
KINDS = frozenset(field.name for field in pb.Event.DESCRIPTOR.oneofs_by_name["body"].fields)


def candidate_json(message: Message) -> Json:
    """A snapshot of a message. Fields that it carries unparsed are an error, not dropped."""
    known = type(message)()
    known.CopyFrom(message)
    known.DiscardUnknownFields()
    if known.ByteSize() != message.ByteSize():
        raise Unsound(Finding.UNKNOWN_FIELD, f"in {message.DESCRIPTOR.name}")
    return to_json(message)


def decode(data: bytes) -> pb.Event:
    """The event that is stored as exactly these bytes."""
    try:
        value = json.loads(data)
        event = decode_json(value)
        if canonical_record(value) != data:
            raise ValueError("it is not in RFC 8785 form")
    except (ValueError, RecursionError) as error:
        raise Unsound(Finding.MALFORMED, str(error)) from None
    return event


def decode_json(value: Any) -> pb.Event:
    _expect(value, dict, "the event")
    if value.get("version") != VERSION:
        raise Unsound(Finding.UNKNOWN_VERSION, f"{value.get('version')!r:.40}, not {VERSION}")
    fields = _message_reader(pb.Event.DESCRIPTOR)(value)
    if len(KINDS & fields.keys()) != 1:
        raise Unsound(Finding.MISSING_FIELD, "an event has exactly one body")
    if accepted := value.get("world_accepted"):
        _check_digest("world", accepted)
    elif prepared := value.get("prepared"):
        if prepared["dispatch"]["version"] != VERSION:
            raise Unsound(Finding.UNKNOWN_VERSION, f"dispatch {prepared['dispatch']['version']}")
        _check_digest("world", prepared["dispatch"])
        _check_digest("dispatch", prepared)
    elif planned := value.get("planned"):
        _check_digest("plan", planned)
    elif settled := value.get("settled"):
        _check_digest("result", settled)
    return pb.Event(**fields)


def _check_digest(kind: str, holder: Json) -> None:
    if record_digest(kind, holder[kind]) != holder[f"{kind}_digest"]:
        raise Unsound(Finding.DIGEST_MISMATCH, f"{kind}_digest")


def _expect(value: Any, kind: type, name: str) -> None:
    if type(value) is not kind:
        raise Unsound(Finding.MALFORMED, f"{name} is not of type {kind.__name__}")


@cache
def _message_reader(descriptor: Any) -> Callable[[Any], Json]:
    """Checks a message's JSON, and returns the arguments of its constructor."""
    readers = {field.name: _field_reader(field) for field in descriptor.fields}
    required = {f.name for f in descriptor.fields if f.GetOptions().Extensions[rules_pb2.required]}
    name = descriptor.name

    def read(value: Any) -> Json:
        _expect(value, dict, name)
        try:
            fields = {key: readers[key](item) for key, item in value.items()}
        except KeyError as error:
            raise Unsound(Finding.UNKNOWN_FIELD, f"{error.args[0]!r:.80} in {name}") from None
        if not required <= fields.keys():
            raise Unsound(Finding.MISSING_FIELD, f"{name}.{min(required - fields.keys())}")
        return fields

    return read


def _field_reader(field: Any) -> Convert:
    name = f"{field.containing_type.name}.{field.name}"
    if not field.is_repeated:
        return _value_reader(field, name, may_be_empty=field.has_presence)
    kind = dict if is_map(field) else list
    item = field.message_type.fields_by_name["value"] if kind is dict else field
    one = _value_reader(item, name, may_be_empty=True)

    def read(value: Any) -> Any:
        if type(value) is not kind or not value:
            raise Unsound(Finding.MALFORMED, f"{name} is empty, or not a {kind.__name__}")
        return {key: one(value[key]) for key in value} if kind is dict else list(map(one, value))

    return read


def _value_reader(field: Any, name: str, *, may_be_empty: bool) -> Convert:
    """A default is never written, so that each event has one encoding."""

    def plain(value: Any) -> Any:
        if type(value) is not kind or not (value or may_be_empty):
            raise Unsound(Finding.MALFORMED, f"{name} is a default, or not a {kind.__name__}")
        return value

    def digest(value: Any) -> Any:
        if type(value) is not str or not DIGEST.fullmatch(value):
            raise Unsound(Finding.BAD_DIGEST, name)
        return value

    def number(value: Any) -> int:
        if kind is str and plain(value).isdecimal() and str(int(value)) == value:
            value = int(value)
        if type(value) is not int or not (0 if may_be_empty else 1) <= value < 2**bits:
            raise Unsound(Finding.MALFORMED, f"{name} is not a positive {bits}-bit number")
        return value

    def enum(value: Any) -> int:
        known = field.enum_type.values_by_name.get(value) if type(value) is str else None
        if known is None or not known.number:
            raise Unsound(Finding.UNKNOWN_VALUE, f"{value!r:.80} in {name}")
        return int(known.number)

    if field.type == FieldDescriptor.TYPE_MESSAGE:
        return _message_reader(field.message_type)
    if field.GetOptions().Extensions[rules_pb2.is_digest]:
        return digest
    kind, bits, reader = {
        FieldDescriptor.TYPE_STRING: (str, 0, plain),
        FieldDescriptor.TYPE_BOOL: (bool, 0, plain),
        FieldDescriptor.TYPE_UINT32: (int, 32, number),
        FieldDescriptor.TYPE_UINT64: (str, 64, number),
        FieldDescriptor.TYPE_ENUM: (str, 0, enum),
    }[field.type]
    return reader
