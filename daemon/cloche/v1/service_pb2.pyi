from cloche.v1 import archive_pb2 as _archive_pb2
from cloche.v1 import dispatch_pb2 as _dispatch_pb2
from cloche.v1 import ledger_pb2 as _ledger_pb2
from cloche.v1 import passes_pb2 as _passes_pb2
from cloche.v1 import result_pb2 as _result_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DescribeDaemonRequest(_message.Message):
    __slots__ = ("successor",)
    SUCCESSOR_FIELD_NUMBER: _ClassVar[int]
    successor: str
    def __init__(self, successor: _Optional[str] = ...) -> None: ...

class DescribeDaemonResponse(_message.Message):
    __slots__ = ("version", "pid", "address", "caller", "capabilities", "public_key", "slots", "active_operations", "auto_started", "tcp_address", "outdated", "has_roots", "toolchains", "retiring")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    AUTO_STARTED_FIELD_NUMBER: _ClassVar[int]
    TCP_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    OUTDATED_FIELD_NUMBER: _ClassVar[int]
    HAS_ROOTS_FIELD_NUMBER: _ClassVar[int]
    TOOLCHAINS_FIELD_NUMBER: _ClassVar[int]
    RETIRING_FIELD_NUMBER: _ClassVar[int]
    version: str
    pid: int
    address: str
    caller: str
    capabilities: _dispatch_pb2.Capabilities
    public_key: str
    slots: int
    active_operations: int
    auto_started: bool
    tcp_address: str
    outdated: bool
    has_roots: bool
    toolchains: _containers.RepeatedScalarFieldContainer[str]
    retiring: bool
    def __init__(self, version: _Optional[str] = ..., pid: _Optional[int] = ..., address: _Optional[str] = ..., caller: _Optional[str] = ..., capabilities: _Optional[_Union[_dispatch_pb2.Capabilities, _Mapping]] = ..., public_key: _Optional[str] = ..., slots: _Optional[int] = ..., active_operations: _Optional[int] = ..., auto_started: _Optional[bool] = ..., tcp_address: _Optional[str] = ..., outdated: _Optional[bool] = ..., has_roots: _Optional[bool] = ..., toolchains: _Optional[_Iterable[str]] = ..., retiring: _Optional[bool] = ...) -> None: ...

class AcceptToolchainRequest(_message.Message):
    __slots__ = ("path", "profile", "sha256")
    PATH_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    path: str
    profile: str
    sha256: str
    def __init__(self, path: _Optional[str] = ..., profile: _Optional[str] = ..., sha256: _Optional[str] = ...) -> None: ...

class AcceptToolchainResponse(_message.Message):
    __slots__ = ("digest", "node_version")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    NODE_VERSION_FIELD_NUMBER: _ClassVar[int]
    digest: str
    node_version: str
    def __init__(self, digest: _Optional[str] = ..., node_version: _Optional[str] = ...) -> None: ...

class UploadedWorld(_message.Message):
    __slots__ = ("workspace", "place", "source", "dependencies", "object_format", "included", "left_out", "git", "borrowed", "not_installed")
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FORMAT_FIELD_NUMBER: _ClassVar[int]
    INCLUDED_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    GIT_FIELD_NUMBER: _ClassVar[int]
    BORROWED_FIELD_NUMBER: _ClassVar[int]
    NOT_INSTALLED_FIELD_NUMBER: _ClassVar[int]
    workspace: str
    place: str
    source: str
    dependencies: str
    object_format: str
    included: _containers.RepeatedScalarFieldContainer[str]
    left_out: _containers.RepeatedScalarFieldContainer[str]
    git: str
    borrowed: _dispatch_pb2.Borrowed
    not_installed: str
    def __init__(self, workspace: _Optional[str] = ..., place: _Optional[str] = ..., source: _Optional[str] = ..., dependencies: _Optional[str] = ..., object_format: _Optional[str] = ..., included: _Optional[_Iterable[str]] = ..., left_out: _Optional[_Iterable[str]] = ..., git: _Optional[str] = ..., borrowed: _Optional[_Union[_dispatch_pb2.Borrowed, _Mapping]] = ..., not_installed: _Optional[str] = ...) -> None: ...

class AcceptWorldRequest(_message.Message):
    __slots__ = ("workspace", "rev", "include", "remember", "global_ignore", "expected_epoch", "upload")
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    REV_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_FIELD_NUMBER: _ClassVar[int]
    REMEMBER_FIELD_NUMBER: _ClassVar[int]
    GLOBAL_IGNORE_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_EPOCH_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    workspace: str
    rev: str
    include: _containers.RepeatedScalarFieldContainer[str]
    remember: bool
    global_ignore: str
    expected_epoch: int
    upload: UploadedWorld
    def __init__(self, workspace: _Optional[str] = ..., rev: _Optional[str] = ..., include: _Optional[_Iterable[str]] = ..., remember: _Optional[bool] = ..., global_ignore: _Optional[str] = ..., expected_epoch: _Optional[int] = ..., upload: _Optional[_Union[UploadedWorld, _Mapping]] = ...) -> None: ...

class AcceptWorldResponse(_message.Message):
    __slots__ = ("world_digest", "epoch", "world", "dependencies")
    WORLD_DIGEST_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    WORLD_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    world_digest: str
    epoch: int
    world: _dispatch_pb2.World
    dependencies: _dispatch_pb2.Dependencies
    def __init__(self, world_digest: _Optional[str] = ..., epoch: _Optional[int] = ..., world: _Optional[_Union[_dispatch_pb2.World, _Mapping]] = ..., dependencies: _Optional[_Union[_dispatch_pb2.Dependencies, _Mapping]] = ...) -> None: ...

class Pins(_message.Message):
    __slots__ = ("epoch", "world_digest", "toolchain_digest", "profile_digest", "file_digests")
    class FileDigestsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    WORLD_DIGEST_FIELD_NUMBER: _ClassVar[int]
    TOOLCHAIN_DIGEST_FIELD_NUMBER: _ClassVar[int]
    PROFILE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    FILE_DIGESTS_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    world_digest: str
    toolchain_digest: str
    profile_digest: str
    file_digests: _containers.ScalarMap[str, str]
    def __init__(self, epoch: _Optional[int] = ..., world_digest: _Optional[str] = ..., toolchain_digest: _Optional[str] = ..., profile_digest: _Optional[str] = ..., file_digests: _Optional[_Mapping[str, str]] = ...) -> None: ...

class DispatchRequest(_message.Message):
    __slots__ = ("request_id", "workspace", "files", "toolchain_digest", "pins", "wait", "patterns", "rev", "include", "remember", "global_ignore", "use_accepted_world", "profile", "runner", "fresh", "file_timeout_ms", "deadline_ms", "jobs", "fleet", "upload", "options")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    TOOLCHAIN_DIGEST_FIELD_NUMBER: _ClassVar[int]
    PINS_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    REV_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_FIELD_NUMBER: _ClassVar[int]
    REMEMBER_FIELD_NUMBER: _ClassVar[int]
    GLOBAL_IGNORE_FIELD_NUMBER: _ClassVar[int]
    USE_ACCEPTED_WORLD_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    RUNNER_FIELD_NUMBER: _ClassVar[int]
    FRESH_FIELD_NUMBER: _ClassVar[int]
    FILE_TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_MS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    FLEET_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    workspace: str
    files: _containers.RepeatedScalarFieldContainer[str]
    toolchain_digest: str
    pins: Pins
    wait: bool
    patterns: _containers.RepeatedScalarFieldContainer[str]
    rev: str
    include: _containers.RepeatedScalarFieldContainer[str]
    remember: bool
    global_ignore: str
    use_accepted_world: bool
    profile: str
    runner: _dispatch_pb2.Runner
    fresh: bool
    file_timeout_ms: int
    deadline_ms: int
    jobs: int
    fleet: bool
    upload: UploadedWorld
    options: _dispatch_pb2.RunOptions
    def __init__(self, request_id: _Optional[str] = ..., workspace: _Optional[str] = ..., files: _Optional[_Iterable[str]] = ..., toolchain_digest: _Optional[str] = ..., pins: _Optional[_Union[Pins, _Mapping]] = ..., wait: _Optional[bool] = ..., patterns: _Optional[_Iterable[str]] = ..., rev: _Optional[str] = ..., include: _Optional[_Iterable[str]] = ..., remember: _Optional[bool] = ..., global_ignore: _Optional[str] = ..., use_accepted_world: _Optional[bool] = ..., profile: _Optional[str] = ..., runner: _Optional[_Union[_dispatch_pb2.Runner, str]] = ..., fresh: _Optional[bool] = ..., file_timeout_ms: _Optional[int] = ..., deadline_ms: _Optional[int] = ..., jobs: _Optional[int] = ..., fleet: _Optional[bool] = ..., upload: _Optional[_Union[UploadedWorld, _Mapping]] = ..., options: _Optional[_Union[_dispatch_pb2.RunOptions, _Mapping]] = ...) -> None: ...

class DispatchResponse(_message.Message):
    __slots__ = ("operation_id", "result")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    result: _result_pb2.Result
    def __init__(self, operation_id: _Optional[str] = ..., result: _Optional[_Union[_result_pb2.Result, _Mapping]] = ...) -> None: ...

class AdmitRequest(_message.Message):
    __slots__ = ("dispatch", "forecast")
    DISPATCH_FIELD_NUMBER: _ClassVar[int]
    FORECAST_FIELD_NUMBER: _ClassVar[int]
    dispatch: DispatchRequest
    forecast: bool
    def __init__(self, dispatch: _Optional[_Union[DispatchRequest, _Mapping]] = ..., forecast: _Optional[bool] = ...) -> None: ...

class AdmitResponse(_message.Message):
    __slots__ = ("dispatch", "files")
    DISPATCH_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    dispatch: _dispatch_pb2.FrozenDispatch
    files: _containers.RepeatedCompositeFieldContainer[_result_pb2.FileSummary]
    def __init__(self, dispatch: _Optional[_Union[_dispatch_pb2.FrozenDispatch, _Mapping]] = ..., files: _Optional[_Iterable[_Union[_result_pb2.FileSummary, _Mapping]]] = ...) -> None: ...

class Operation(_message.Message):
    __slots__ = ("operation_id", "request_id", "workspace", "prepared_unix_ms", "verdict", "counts", "caller")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    PREPARED_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    request_id: str
    workspace: str
    prepared_unix_ms: int
    verdict: _result_pb2.Verdict
    counts: _result_pb2.Counts
    caller: str
    def __init__(self, operation_id: _Optional[str] = ..., request_id: _Optional[str] = ..., workspace: _Optional[str] = ..., prepared_unix_ms: _Optional[int] = ..., verdict: _Optional[_Union[_result_pb2.Verdict, str]] = ..., counts: _Optional[_Union[_result_pb2.Counts, _Mapping]] = ..., caller: _Optional[str] = ...) -> None: ...

class GetOperationRequest(_message.Message):
    __slots__ = ("operation_id", "hydrate")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    HYDRATE_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    hydrate: bool
    def __init__(self, operation_id: _Optional[str] = ..., hydrate: _Optional[bool] = ...) -> None: ...

class GetOperationResponse(_message.Message):
    __slots__ = ("operation", "dispatch", "result", "receipt", "plan")
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    DISPATCH_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    operation: Operation
    dispatch: _dispatch_pb2.FrozenDispatch
    result: _result_pb2.Result
    receipt: str
    plan: _dispatch_pb2.Plan
    def __init__(self, operation: _Optional[_Union[Operation, _Mapping]] = ..., dispatch: _Optional[_Union[_dispatch_pb2.FrozenDispatch, _Mapping]] = ..., result: _Optional[_Union[_result_pb2.Result, _Mapping]] = ..., receipt: _Optional[str] = ..., plan: _Optional[_Union[_dispatch_pb2.Plan, _Mapping]] = ...) -> None: ...

class WatchOperationRequest(_message.Message):
    __slots__ = ("operation_id",)
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    def __init__(self, operation_id: _Optional[str] = ...) -> None: ...

class WatchOperationResponse(_message.Message):
    __slots__ = ("finished", "running", "counts", "waiting_for", "result")
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    finished: _containers.RepeatedCompositeFieldContainer[_result_pb2.FileSummary]
    running: _containers.RepeatedScalarFieldContainer[str]
    counts: _result_pb2.Counts
    waiting_for: str
    result: _result_pb2.Result
    def __init__(self, finished: _Optional[_Iterable[_Union[_result_pb2.FileSummary, _Mapping]]] = ..., running: _Optional[_Iterable[str]] = ..., counts: _Optional[_Union[_result_pb2.Counts, _Mapping]] = ..., waiting_for: _Optional[str] = ..., result: _Optional[_Union[_result_pb2.Result, _Mapping]] = ...) -> None: ...

class CancelOperationRequest(_message.Message):
    __slots__ = ("operation_id",)
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    def __init__(self, operation_id: _Optional[str] = ...) -> None: ...

class CancelOperationResponse(_message.Message):
    __slots__ = ("cancelled",)
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    cancelled: bool
    def __init__(self, cancelled: _Optional[bool] = ...) -> None: ...

class ListOperationsRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "running", "caller", "all_callers")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    ALL_CALLERS_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    running: bool
    caller: str
    all_callers: bool
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., running: _Optional[bool] = ..., caller: _Optional[str] = ..., all_callers: _Optional[bool] = ...) -> None: ...

class ListOperationsResponse(_message.Message):
    __slots__ = ("operations", "next_page_token")
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    operations: _containers.RepeatedCompositeFieldContainer[Operation]
    next_page_token: str
    def __init__(self, operations: _Optional[_Iterable[_Union[Operation, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class WatchLedgerRequest(_message.Message):
    __slots__ = ("cursor", "until_caught_up", "cursor_digest")
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    UNTIL_CAUGHT_UP_FIELD_NUMBER: _ClassVar[int]
    CURSOR_DIGEST_FIELD_NUMBER: _ClassVar[int]
    cursor: int
    until_caught_up: bool
    cursor_digest: str
    def __init__(self, cursor: _Optional[int] = ..., until_caught_up: _Optional[bool] = ..., cursor_digest: _Optional[str] = ...) -> None: ...

class WatchLedgerResponse(_message.Message):
    __slots__ = ("event", "digest")
    EVENT_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    event: _ledger_pb2.Event
    digest: str
    def __init__(self, event: _Optional[_Union[_ledger_pb2.Event, _Mapping]] = ..., digest: _Optional[str] = ...) -> None: ...

class CollectGarbageRequest(_message.Message):
    __slots__ = ("store_budget_bytes", "archive_age_s")
    STORE_BUDGET_BYTES_FIELD_NUMBER: _ClassVar[int]
    ARCHIVE_AGE_S_FIELD_NUMBER: _ClassVar[int]
    store_budget_bytes: int
    archive_age_s: int
    def __init__(self, store_budget_bytes: _Optional[int] = ..., archive_age_s: _Optional[int] = ...) -> None: ...

class CollectGarbageResponse(_message.Message):
    __slots__ = ("store_bytes", "store_freed_bytes", "archives_expired", "archives_freed_bytes")
    STORE_BYTES_FIELD_NUMBER: _ClassVar[int]
    STORE_FREED_BYTES_FIELD_NUMBER: _ClassVar[int]
    ARCHIVES_EXPIRED_FIELD_NUMBER: _ClassVar[int]
    ARCHIVES_FREED_BYTES_FIELD_NUMBER: _ClassVar[int]
    store_bytes: int
    store_freed_bytes: int
    archives_expired: int
    archives_freed_bytes: int
    def __init__(self, store_bytes: _Optional[int] = ..., store_freed_bytes: _Optional[int] = ..., archives_expired: _Optional[int] = ..., archives_freed_bytes: _Optional[int] = ...) -> None: ...

class Share(_message.Message):
    __slots__ = ("caller", "weight", "held", "waiting")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    caller: str
    weight: int
    held: int
    waiting: int
    def __init__(self, caller: _Optional[str] = ..., weight: _Optional[int] = ..., held: _Optional[int] = ..., waiting: _Optional[int] = ...) -> None: ...

class ListSharesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListSharesResponse(_message.Message):
    __slots__ = ("shares",)
    SHARES_FIELD_NUMBER: _ClassVar[int]
    shares: _containers.RepeatedCompositeFieldContainer[Share]
    def __init__(self, shares: _Optional[_Iterable[_Union[Share, _Mapping]]] = ...) -> None: ...

class SetShareRequest(_message.Message):
    __slots__ = ("caller", "weight")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    caller: str
    weight: int
    def __init__(self, caller: _Optional[str] = ..., weight: _Optional[int] = ...) -> None: ...

class SetShareResponse(_message.Message):
    __slots__ = ("share",)
    SHARE_FIELD_NUMBER: _ClassVar[int]
    share: Share
    def __init__(self, share: _Optional[_Union[Share, _Mapping]] = ...) -> None: ...
