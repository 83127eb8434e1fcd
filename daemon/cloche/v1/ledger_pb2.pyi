from cloche.v1 import dispatch_pb2 as _dispatch_pb2
from cloche.v1 import result_pb2 as _result_pb2
from cloche.v1 import rules_pb2 as _rules_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WorldAccepted(_message.Message):
    __slots__ = ("caller", "workspace", "epoch", "world", "world_digest", "dependencies", "git")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    WORLD_FIELD_NUMBER: _ClassVar[int]
    WORLD_DIGEST_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    GIT_FIELD_NUMBER: _ClassVar[int]
    caller: str
    workspace: str
    epoch: int
    world: _dispatch_pb2.World
    world_digest: str
    dependencies: _dispatch_pb2.Dependencies
    git: _dispatch_pb2.GitDirectory
    def __init__(self, caller: _Optional[str] = ..., workspace: _Optional[str] = ..., epoch: _Optional[int] = ..., world: _Optional[_Union[_dispatch_pb2.World, _Mapping]] = ..., world_digest: _Optional[str] = ..., dependencies: _Optional[_Union[_dispatch_pb2.Dependencies, _Mapping]] = ..., git: _Optional[_Union[_dispatch_pb2.GitDirectory, _Mapping]] = ...) -> None: ...

class Called(_message.Message):
    __slots__ = ("operation_id", "caller", "request_id", "request_digest")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_DIGEST_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    caller: str
    request_id: str
    request_digest: str
    def __init__(self, operation_id: _Optional[str] = ..., caller: _Optional[str] = ..., request_id: _Optional[str] = ..., request_digest: _Optional[str] = ...) -> None: ...

class Prepared(_message.Message):
    __slots__ = ("operation_id", "dispatch", "dispatch_digest")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    DISPATCH_FIELD_NUMBER: _ClassVar[int]
    DISPATCH_DIGEST_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    dispatch: _dispatch_pb2.FrozenDispatch
    dispatch_digest: str
    def __init__(self, operation_id: _Optional[str] = ..., dispatch: _Optional[_Union[_dispatch_pb2.FrozenDispatch, _Mapping]] = ..., dispatch_digest: _Optional[str] = ...) -> None: ...

class Planned(_message.Message):
    __slots__ = ("operation_id", "plan", "plan_digest")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    PLAN_DIGEST_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    plan: _dispatch_pb2.Plan
    plan_digest: str
    def __init__(self, operation_id: _Optional[str] = ..., plan: _Optional[_Union[_dispatch_pb2.Plan, _Mapping]] = ..., plan_digest: _Optional[str] = ...) -> None: ...

class Attempted(_message.Message):
    __slots__ = ("operation_id", "attempt")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    attempt: int
    def __init__(self, operation_id: _Optional[str] = ..., attempt: _Optional[int] = ...) -> None: ...

class Cancelled(_message.Message):
    __slots__ = ("operation_id",)
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    def __init__(self, operation_id: _Optional[str] = ...) -> None: ...

class Settled(_message.Message):
    __slots__ = ("operation_id", "result", "result_digest", "receipt")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    RESULT_DIGEST_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    result: _result_pb2.Result
    result_digest: str
    receipt: str
    def __init__(self, operation_id: _Optional[str] = ..., result: _Optional[_Union[_result_pb2.Result, _Mapping]] = ..., result_digest: _Optional[str] = ..., receipt: _Optional[str] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("version", "sequence", "previous", "time_unix_ms", "world_accepted", "called", "prepared", "attempted", "cancelled", "settled", "planned")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    TIME_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    WORLD_ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    CALLED_FIELD_NUMBER: _ClassVar[int]
    PREPARED_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTED_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    PLANNED_FIELD_NUMBER: _ClassVar[int]
    version: int
    sequence: int
    previous: str
    time_unix_ms: int
    world_accepted: WorldAccepted
    called: Called
    prepared: Prepared
    attempted: Attempted
    cancelled: Cancelled
    settled: Settled
    planned: Planned
    def __init__(self, version: _Optional[int] = ..., sequence: _Optional[int] = ..., previous: _Optional[str] = ..., time_unix_ms: _Optional[int] = ..., world_accepted: _Optional[_Union[WorldAccepted, _Mapping]] = ..., called: _Optional[_Union[Called, _Mapping]] = ..., prepared: _Optional[_Union[Prepared, _Mapping]] = ..., attempted: _Optional[_Union[Attempted, _Mapping]] = ..., cancelled: _Optional[_Union[Cancelled, _Mapping]] = ..., settled: _Optional[_Union[Settled, _Mapping]] = ..., planned: _Optional[_Union[Planned, _Mapping]] = ...) -> None: ...
