"""Protobuf JSON with the proto's field names, several times as fast as `json_format`."""

from binascii import b2a_base64
from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

Json = dict[str, Any]
Convert = Callable[[Any], Any]


def to_json(message: Message) -> Json:
    """Without defaults, so that a new field moves no digest."""
    return _fill({}, message, _converters(message.DESCRIPTOR, to_json))


def to_full_json(message: Message) -> Json:
    """With the default of every field that cannot be absent."""
    descriptor = message.DESCRIPTOR
    return _fill(_defaults(descriptor).copy(), message, _converters(descriptor, to_full_json))


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _fill(value: Json, message: Message, converters: dict[Any, tuple[str, Convert | None]]) -> Json:
    for field, item in message.ListFields():
        name, convert = converters[field]
        value[name] = convert(item) if convert else item
    return value


@cache
def _converters(descriptor: Any, nested: Convert) -> dict[Any, tuple[str, Convert | None]]:
    return {field: (field.name, _converter(field, nested)) for field in descriptor.fields}


@cache
def _defaults(descriptor: Any) -> Json:
    defaults = {}
    for field, (name, convert) in _converters(descriptor, to_full_json).items():
        if not field.has_presence:
            empty = () if field.is_repeated else field.default_value
            defaults[name] = convert(empty) if convert else empty
    return defaults


def _converter(field: Any, nested: Convert) -> Convert | None:
    if is_map(field):
        # Every map of the API has strings for its keys.
        each = _converter(field.message_type.fields_by_name["value"], nested)
        return (lambda items: {key: each(items[key]) for key in items}) if each else dict
    one: Convert | None = None
    match field.type:
        case FieldDescriptor.TYPE_MESSAGE:
            one = nested
        case FieldDescriptor.TYPE_UINT64:
            one = str
        case FieldDescriptor.TYPE_BYTES:
            one = lambda data: b2a_base64(data, newline=False).decode()  # noqa: E731
        case FieldDescriptor.TYPE_ENUM:
            names = {value.number: value.name for value in field.enum_type.values}
            one = lambda number: names.get(number, number)  # noqa: E731
    if not field.is_repeated:
        return one
    return (lambda items: list(map(one, items))) if one else list
