from cloche.v1 import dispatch_pb2 as _dispatch_pb2
from cloche.v1 import result_pb2 as _result_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ListQueuesRequest(_message.Message):
    __slots__ = ("version", "worker_id", "slots")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    version: str
    worker_id: str
    slots: int
    def __init__(self, version: _Optional[str] = ..., worker_id: _Optional[str] = ..., slots: _Optional[int] = ...) -> None: ...

class ListQueuesResponse(_message.Message):
    __slots__ = ("version", "queues")
    class Queue(_message.Message):
        __slots__ = ("name", "operation_id", "demands")
        NAME_FIELD_NUMBER: _ClassVar[int]
        OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
        DEMANDS_FIELD_NUMBER: _ClassVar[int]
        name: str
        operation_id: str
        demands: _dispatch_pb2.FrozenDispatch
        def __init__(self, name: _Optional[str] = ..., operation_id: _Optional[str] = ..., demands: _Optional[_Union[_dispatch_pb2.FrozenDispatch, _Mapping]] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    QUEUES_FIELD_NUMBER: _ClassVar[int]
    version: str
    queues: _containers.RepeatedCompositeFieldContainer[ListQueuesResponse.Queue]
    def __init__(self, version: _Optional[str] = ..., queues: _Optional[_Iterable[_Union[ListQueuesResponse.Queue, _Mapping]]] = ...) -> None: ...

class GetDispatchRequest(_message.Message):
    __slots__ = ("operation_id",)
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    def __init__(self, operation_id: _Optional[str] = ...) -> None: ...

class GetDispatchResponse(_message.Message):
    __slots__ = ("dispatch",)
    DISPATCH_FIELD_NUMBER: _ClassVar[int]
    dispatch: _dispatch_pb2.FrozenDispatch
    def __init__(self, dispatch: _Optional[_Union[_dispatch_pb2.FrozenDispatch, _Mapping]] = ...) -> None: ...

class TakeBatchRequest(_message.Message):
    __slots__ = ("operation_id", "plan_id", "batch", "claim", "worker")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    PLAN_ID_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    plan_id: str
    batch: int
    claim: str
    worker: str
    def __init__(self, operation_id: _Optional[str] = ..., plan_id: _Optional[str] = ..., batch: _Optional[int] = ..., claim: _Optional[str] = ..., worker: _Optional[str] = ...) -> None: ...

class TakeBatchResponse(_message.Message):
    __slots__ = ("paths", "env", "attempt")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PATHS_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    paths: _containers.RepeatedScalarFieldContainer[str]
    env: _containers.ScalarMap[str, str]
    attempt: int
    def __init__(self, paths: _Optional[_Iterable[str]] = ..., env: _Optional[_Mapping[str, str]] = ..., attempt: _Optional[int] = ...) -> None: ...

class ReportFilesRequest(_message.Message):
    __slots__ = ("operation_id", "claim", "started", "finished", "inputs")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    claim: str
    started: _containers.RepeatedScalarFieldContainer[str]
    finished: _result_pb2.FileRun
    inputs: bytes
    def __init__(self, operation_id: _Optional[str] = ..., claim: _Optional[str] = ..., started: _Optional[_Iterable[str]] = ..., finished: _Optional[_Union[_result_pb2.FileRun, _Mapping]] = ..., inputs: _Optional[bytes] = ...) -> None: ...

class ReportFilesResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
