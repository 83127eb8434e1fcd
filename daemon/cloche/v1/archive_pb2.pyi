from cloche.v1 import result_pb2 as _result_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ArchiveReadRequest(_message.Message):
    __slots__ = ("uri", "page_token", "page_size", "inspect", "read", "search", "query", "kept")
    class Inspect(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    class Read(_message.Message):
        __slots__ = ("file",)
        FILE_FIELD_NUMBER: _ClassVar[int]
        file: str
        def __init__(self, file: _Optional[str] = ...) -> None: ...
    class Search(_message.Message):
        __slots__ = ("text", "file")
        TEXT_FIELD_NUMBER: _ClassVar[int]
        FILE_FIELD_NUMBER: _ClassVar[int]
        text: str
        file: str
        def __init__(self, text: _Optional[str] = ..., file: _Optional[str] = ...) -> None: ...
    class Query(_message.Message):
        __slots__ = ("file", "name", "status")
        FILE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        STATUS_FIELD_NUMBER: _ClassVar[int]
        file: str
        name: str
        status: _result_pb2.TestStatus
        def __init__(self, file: _Optional[str] = ..., name: _Optional[str] = ..., status: _Optional[_Union[_result_pb2.TestStatus, str]] = ...) -> None: ...
    class Kept(_message.Message):
        __slots__ = ("purpose",)
        PURPOSE_FIELD_NUMBER: _ClassVar[int]
        purpose: _result_pb2.Purpose
        def __init__(self, purpose: _Optional[_Union[_result_pb2.Purpose, str]] = ...) -> None: ...
    URI_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    INSPECT_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    uri: str
    page_token: str
    page_size: int
    inspect: ArchiveReadRequest.Inspect
    read: ArchiveReadRequest.Read
    search: ArchiveReadRequest.Search
    query: ArchiveReadRequest.Query
    kept: ArchiveReadRequest.Kept
    def __init__(self, uri: _Optional[str] = ..., page_token: _Optional[str] = ..., page_size: _Optional[int] = ..., inspect: _Optional[_Union[ArchiveReadRequest.Inspect, _Mapping]] = ..., read: _Optional[_Union[ArchiveReadRequest.Read, _Mapping]] = ..., search: _Optional[_Union[ArchiveReadRequest.Search, _Mapping]] = ..., query: _Optional[_Union[ArchiveReadRequest.Query, _Mapping]] = ..., kept: _Optional[_Union[ArchiveReadRequest.Kept, _Mapping]] = ...) -> None: ...

class ArchiveReadResponse(_message.Message):
    __slots__ = ("files", "texts", "tests", "next_page_token", "kept")
    class File(_message.Message):
        __slots__ = ("summary", "counts", "output_bytes", "output_omitted_bytes")
        SUMMARY_FIELD_NUMBER: _ClassVar[int]
        COUNTS_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_OMITTED_BYTES_FIELD_NUMBER: _ClassVar[int]
        summary: _result_pb2.FileSummary
        counts: _result_pb2.Counts
        output_bytes: int
        output_omitted_bytes: int
        def __init__(self, summary: _Optional[_Union[_result_pb2.FileSummary, _Mapping]] = ..., counts: _Optional[_Union[_result_pb2.Counts, _Mapping]] = ..., output_bytes: _Optional[int] = ..., output_omitted_bytes: _Optional[int] = ...) -> None: ...
    class Text(_message.Message):
        __slots__ = ("file", "text", "line")
        FILE_FIELD_NUMBER: _ClassVar[int]
        TEXT_FIELD_NUMBER: _ClassVar[int]
        LINE_FIELD_NUMBER: _ClassVar[int]
        file: str
        text: str
        line: int
        def __init__(self, file: _Optional[str] = ..., text: _Optional[str] = ..., line: _Optional[int] = ...) -> None: ...
    class Test(_message.Message):
        __slots__ = ("record", "failure")
        RECORD_FIELD_NUMBER: _ClassVar[int]
        FAILURE_FIELD_NUMBER: _ClassVar[int]
        record: _result_pb2.TestRecord
        failure: _result_pb2.Failure
        def __init__(self, record: _Optional[_Union[_result_pb2.TestRecord, _Mapping]] = ..., failure: _Optional[_Union[_result_pb2.Failure, _Mapping]] = ...) -> None: ...
    FILES_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    TESTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[ArchiveReadResponse.File]
    texts: _containers.RepeatedCompositeFieldContainer[ArchiveReadResponse.Text]
    tests: _containers.RepeatedCompositeFieldContainer[ArchiveReadResponse.Test]
    next_page_token: str
    kept: _containers.RepeatedCompositeFieldContainer[_result_pb2.KeptFile]
    def __init__(self, files: _Optional[_Iterable[_Union[ArchiveReadResponse.File, _Mapping]]] = ..., texts: _Optional[_Iterable[_Union[ArchiveReadResponse.Text, _Mapping]]] = ..., tests: _Optional[_Iterable[_Union[ArchiveReadResponse.Test, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., kept: _Optional[_Iterable[_Union[_result_pb2.KeptFile, _Mapping]]] = ...) -> None: ...
