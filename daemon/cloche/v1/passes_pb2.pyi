from cloche.v1 import result_pb2 as _result_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Question(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    QUESTION_UNSPECIFIED: _ClassVar[Question]
    QUESTION_TYPE: _ClassVar[Question]
    QUESTION_EXAMINED: _ClassVar[Question]
    QUESTION_READ: _ClassVar[Question]
    QUESTION_LISTED: _ClassVar[Question]
    QUESTION_NAMED: _ClassVar[Question]
    QUESTION_WORLD: _ClassVar[Question]
    QUESTION_GIT: _ClassVar[Question]
    QUESTION_PROGRAM: _ClassVar[Question]
    QUESTION_PROGRAMS_LISTED: _ClassVar[Question]
    QUESTION_ROOT: _ClassVar[Question]
QUESTION_UNSPECIFIED: Question
QUESTION_TYPE: Question
QUESTION_EXAMINED: Question
QUESTION_READ: Question
QUESTION_LISTED: Question
QUESTION_NAMED: Question
QUESTION_WORLD: Question
QUESTION_GIT: Question
QUESTION_PROGRAM: Question
QUESTION_PROGRAMS_LISTED: Question
QUESTION_ROOT: Question

class Seen(_message.Message):
    __slots__ = ("question", "path", "answer")
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    question: Question
    path: bytes
    answer: str
    def __init__(self, question: _Optional[_Union[Question, str]] = ..., path: _Optional[bytes] = ..., answer: _Optional[str] = ...) -> None: ...

class Inputs(_message.Message):
    __slots__ = ("seen", "absent")
    SEEN_FIELD_NUMBER: _ClassVar[int]
    ABSENT_FIELD_NUMBER: _ClassVar[int]
    seen: _containers.RepeatedCompositeFieldContainer[Seen]
    absent: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, seen: _Optional[_Iterable[_Union[Seen, _Mapping]]] = ..., absent: _Optional[_Iterable[int]] = ...) -> None: ...

class Pass(_message.Message):
    __slots__ = ("key", "inputs", "run", "passed_unix_ms", "operation_id", "commit", "keys", "is_numbered", "command_key", "why_whole", "probe")
    KEY_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    PASSED_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    IS_NUMBERED_FIELD_NUMBER: _ClassVar[int]
    COMMAND_KEY_FIELD_NUMBER: _ClassVar[int]
    WHY_WHOLE_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    key: str
    inputs: _containers.RepeatedScalarFieldContainer[int]
    run: _result_pb2.FileRun
    passed_unix_ms: int
    operation_id: str
    commit: str
    keys: _containers.RepeatedScalarFieldContainer[str]
    is_numbered: bool
    command_key: str
    why_whole: str
    probe: bytes
    def __init__(self, key: _Optional[str] = ..., inputs: _Optional[_Iterable[int]] = ..., run: _Optional[_Union[_result_pb2.FileRun, _Mapping]] = ..., passed_unix_ms: _Optional[int] = ..., operation_id: _Optional[str] = ..., commit: _Optional[str] = ..., keys: _Optional[_Iterable[str]] = ..., is_numbered: _Optional[bool] = ..., command_key: _Optional[str] = ..., why_whole: _Optional[str] = ..., probe: _Optional[bytes] = ...) -> None: ...

class PassFile(_message.Message):
    __slots__ = ("inputs", "passes", "probes", "failed_unix_ms")
    class FailedUnixMsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    PASSES_FIELD_NUMBER: _ClassVar[int]
    PROBES_FIELD_NUMBER: _ClassVar[int]
    FAILED_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[Inputs]
    passes: _containers.RepeatedCompositeFieldContainer[Pass]
    probes: _containers.RepeatedCompositeFieldContainer[Pass]
    failed_unix_ms: _containers.ScalarMap[str, int]
    def __init__(self, inputs: _Optional[_Iterable[_Union[Inputs, _Mapping]]] = ..., passes: _Optional[_Iterable[_Union[Pass, _Mapping]]] = ..., probes: _Optional[_Iterable[_Union[Pass, _Mapping]]] = ..., failed_unix_ms: _Optional[_Mapping[str, int]] = ...) -> None: ...

class ExportPassesRequest(_message.Message):
    __slots__ = ("workspace",)
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    workspace: str
    def __init__(self, workspace: _Optional[str] = ...) -> None: ...

class ExportPassesResponse(_message.Message):
    __slots__ = ("file", "passes", "left_out", "key_id", "failures")
    class LeftOutEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    FILE_FIELD_NUMBER: _ClassVar[int]
    PASSES_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    KEY_ID_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    file: bytes
    passes: int
    left_out: _containers.ScalarMap[str, int]
    key_id: str
    failures: int
    def __init__(self, file: _Optional[bytes] = ..., passes: _Optional[int] = ..., left_out: _Optional[_Mapping[str, int]] = ..., key_id: _Optional[str] = ..., failures: _Optional[int] = ...) -> None: ...

class ImportPassesRequest(_message.Message):
    __slots__ = ("file", "keys")
    FILE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    file: bytes
    keys: str
    def __init__(self, file: _Optional[bytes] = ..., keys: _Optional[str] = ...) -> None: ...

class ImportPassesResponse(_message.Message):
    __slots__ = ("passes", "left_out", "key_ids", "failures")
    class LeftOutEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    PASSES_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    KEY_IDS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    passes: int
    left_out: _containers.ScalarMap[str, int]
    key_ids: _containers.RepeatedScalarFieldContainer[str]
    failures: int
    def __init__(self, passes: _Optional[int] = ..., left_out: _Optional[_Mapping[str, int]] = ..., key_ids: _Optional[_Iterable[str]] = ..., failures: _Optional[int] = ...) -> None: ...
