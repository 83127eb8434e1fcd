from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Want(_message.Message):
    __slots__ = ("digest", "is_node", "offset")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    IS_NODE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    digest: str
    is_node: bool
    offset: int
    def __init__(self, digest: _Optional[str] = ..., is_node: _Optional[bool] = ..., offset: _Optional[int] = ...) -> None: ...

class NodeEntry(_message.Message):
    __slots__ = ("name", "mode", "digest", "size_bytes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    mode: int
    digest: bytes
    size_bytes: int
    def __init__(self, name: _Optional[bytes] = ..., mode: _Optional[int] = ..., digest: _Optional[bytes] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class Piece(_message.Message):
    __slots__ = ("want", "entries", "data", "more")
    WANT_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    want: Want
    entries: _containers.RepeatedCompositeFieldContainer[NodeEntry]
    data: bytes
    more: bool
    def __init__(self, want: _Optional[_Union[Want, _Mapping]] = ..., entries: _Optional[_Iterable[_Union[NodeEntry, _Mapping]]] = ..., data: _Optional[bytes] = ..., more: _Optional[bool] = ...) -> None: ...

class UploadObjectsRequest(_message.Message):
    __slots__ = ("manifests", "pieces")
    MANIFESTS_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    manifests: _containers.RepeatedScalarFieldContainer[str]
    pieces: _containers.RepeatedCompositeFieldContainer[Piece]
    def __init__(self, manifests: _Optional[_Iterable[str]] = ..., pieces: _Optional[_Iterable[_Union[Piece, _Mapping]]] = ...) -> None: ...

class UploadObjectsResponse(_message.Message):
    __slots__ = ("wanted",)
    WANTED_FIELD_NUMBER: _ClassVar[int]
    wanted: _containers.RepeatedCompositeFieldContainer[Want]
    def __init__(self, wanted: _Optional[_Iterable[_Union[Want, _Mapping]]] = ...) -> None: ...

class ReadObjectsRequest(_message.Message):
    __slots__ = ("operation_id", "wanted")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    WANTED_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    wanted: _containers.RepeatedCompositeFieldContainer[Want]
    def __init__(self, operation_id: _Optional[str] = ..., wanted: _Optional[_Iterable[_Union[Want, _Mapping]]] = ...) -> None: ...

class ReadObjectsResponse(_message.Message):
    __slots__ = ("pieces",)
    PIECES_FIELD_NUMBER: _ClassVar[int]
    pieces: _containers.RepeatedCompositeFieldContainer[Piece]
    def __init__(self, pieces: _Optional[_Iterable[_Union[Piece, _Mapping]]] = ...) -> None: ...
