"""The quick JSON paths give what the reference libraries give."""

import json

import rfc8785
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import example, given
from hypothesis import strategies as st

from cloche.core.proto_json import is_map, to_full_json, to_json
from cloche.core.records import canonical_record, record_digest, sha256
from cloche.core.result_json import json_size, result_json
from cloche.v1.archive_pb2 import ArchiveReadResponse
from cloche.v1.dispatch_pb2 import Group, World
from cloche.v1.ledger_pb2 import Event
from cloche.v1.result_pb2 import FileRun, Result
from cloche.v1.service_pb2 import DispatchRequest

TEXT = st.text(max_size=5) | st.text('\0\b\x1f\x7f\x9b"\\/a\u2028\ufb33\U0001f600', max_size=3)
SCALARS = {
    Field.TYPE_STRING: TEXT,
    Field.TYPE_BYTES: st.binary(max_size=5),
    Field.TYPE_BOOL: st.booleans(),
    Field.TYPE_UINT32: st.integers(0, 2**32 - 1),
    Field.TYPE_UINT64: st.integers(0, 2**64 - 1),
    Field.TYPE_ENUM: st.integers(0, 9),
}


def fields(descriptor):
    def value(field):
        if is_map(field):
            values = value(field.message_type.fields_by_name["value"])
            return st.dictionaries(TEXT, values, max_size=3)
        one = fields(field.message_type) if field.message_type else SCALARS[field.type]
        return st.lists(one, max_size=2) if field.is_repeated else one

    return st.fixed_dictionaries({}, optional={f.name: value(f) for f in descriptor.fields})


def messages(*kinds):
    return st.one_of(fields(k.DESCRIPTOR).map(lambda given, k=k: k(**given)) for k in kinds)


@given(messages(Event, Group, FileRun, DispatchRequest, ArchiveReadResponse))
@example(Group(variables={"\ufb33": "", "\U0001f600": ""}))
def test_the_quick_paths_match_protobuf_and_rfc8785(message):
    options = {"preserving_proto_field_name": True}
    reference = json_format.MessageToDict(message, **options)
    assert to_json(message) == reference
    assert canonical_record(reference) == rfc8785.dumps(reference)
    options["always_print_fields_with_no_presence"] = True
    assert to_full_json(message) == json_format.MessageToDict(message, **options)


@given(messages(Result))
def test_a_result_prints_as_one_inert_line_that_parses_back(result):
    line = result_json(result)
    assert line.isascii()
    assert line.isprintable()
    assert result.ByteSize() < len(line) + 1 == json_size(result)
    assert result_json(json_format.Parse(line, Result())) == line


def test_counts_and_omitted_are_always_printed():
    printed = json.loads(result_json(Result()))
    assert printed["counts"]["files_without_tests"] == printed["omitted"]["failures"] == 0


def test_a_digest_is_over_tagged_canonical_json():
    text = b'{"type":"world","value":{"git_tree":"t","object_format":"sha1"},"version":1}'
    assert record_digest("world", World(object_format="sha1", git_tree="t")) == sha256(text)
