from cloche.v1 import dispatch_pb2 as _dispatch_pb2
from cloche.v1 import rules_pb2 as _rules_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Verdict(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VERDICT_UNSPECIFIED: _ClassVar[Verdict]
    VERDICT_PASSED: _ClassVar[Verdict]
    VERDICT_FAILED: _ClassVar[Verdict]
    VERDICT_NO_TESTS: _ClassVar[Verdict]
    VERDICT_TIMED_OUT: _ClassVar[Verdict]
    VERDICT_RESOURCE_EXHAUSTED: _ClassVar[Verdict]
    VERDICT_CANCELLED: _ClassVar[Verdict]
    VERDICT_ERROR: _ClassVar[Verdict]

class TestStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TEST_STATUS_UNSPECIFIED: _ClassVar[TestStatus]
    TEST_STATUS_PASSED: _ClassVar[TestStatus]
    TEST_STATUS_FAILED: _ClassVar[TestStatus]
    TEST_STATUS_SKIPPED: _ClassVar[TestStatus]
    TEST_STATUS_TODO: _ClassVar[TestStatus]

class Purpose(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PURPOSE_UNSPECIFIED: _ClassVar[Purpose]
    PURPOSE_OUTPUT: _ClassVar[Purpose]
    PURPOSE_SNAPSHOT: _ClassVar[Purpose]
    PURPOSE_COVERAGE: _ClassVar[Purpose]
VERDICT_UNSPECIFIED: Verdict
VERDICT_PASSED: Verdict
VERDICT_FAILED: Verdict
VERDICT_NO_TESTS: Verdict
VERDICT_TIMED_OUT: Verdict
VERDICT_RESOURCE_EXHAUSTED: Verdict
VERDICT_CANCELLED: Verdict
VERDICT_ERROR: Verdict
TEST_STATUS_UNSPECIFIED: TestStatus
TEST_STATUS_PASSED: TestStatus
TEST_STATUS_FAILED: TestStatus
TEST_STATUS_SKIPPED: TestStatus
TEST_STATUS_TODO: TestStatus
PURPOSE_UNSPECIFIED: Purpose
PURPOSE_OUTPUT: Purpose
PURPOSE_SNAPSHOT: Purpose
PURPOSE_COVERAGE: Purpose

class Counts(_message.Message):
    __slots__ = ("passed", "failed", "skipped", "todo", "files", "files_reused", "files_without_tests", "flaky", "files_bailed", "failed_before", "files_reused_by_function", "files_joined", "files_imported")
    PASSED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    TODO_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    FILES_REUSED_FIELD_NUMBER: _ClassVar[int]
    FILES_WITHOUT_TESTS_FIELD_NUMBER: _ClassVar[int]
    FLAKY_FIELD_NUMBER: _ClassVar[int]
    FILES_BAILED_FIELD_NUMBER: _ClassVar[int]
    FAILED_BEFORE_FIELD_NUMBER: _ClassVar[int]
    FILES_REUSED_BY_FUNCTION_FIELD_NUMBER: _ClassVar[int]
    FILES_JOINED_FIELD_NUMBER: _ClassVar[int]
    FILES_IMPORTED_FIELD_NUMBER: _ClassVar[int]
    passed: int
    failed: int
    skipped: int
    todo: int
    files: int
    files_reused: int
    files_without_tests: int
    flaky: int
    files_bailed: int
    failed_before: int
    files_reused_by_function: int
    files_joined: int
    files_imported: int
    def __init__(self, passed: _Optional[int] = ..., failed: _Optional[int] = ..., skipped: _Optional[int] = ..., todo: _Optional[int] = ..., files: _Optional[int] = ..., files_reused: _Optional[int] = ..., files_without_tests: _Optional[int] = ..., flaky: _Optional[int] = ..., files_bailed: _Optional[int] = ..., failed_before: _Optional[int] = ..., files_reused_by_function: _Optional[int] = ..., files_joined: _Optional[int] = ..., files_imported: _Optional[int] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("test", "file", "line", "column", "message", "expected", "actual", "stack", "source", "source_line", "output", "hint", "flaky", "project", "failed_before")
    TEST_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    ACTUAL_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_LINE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    HINT_FIELD_NUMBER: _ClassVar[int]
    FLAKY_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    FAILED_BEFORE_FIELD_NUMBER: _ClassVar[int]
    test: str
    file: str
    line: int
    column: int
    message: str
    expected: str
    actual: str
    stack: str
    source: str
    source_line: int
    output: str
    hint: str
    flaky: bool
    project: str
    failed_before: bool
    def __init__(self, test: _Optional[str] = ..., file: _Optional[str] = ..., line: _Optional[int] = ..., column: _Optional[int] = ..., message: _Optional[str] = ..., expected: _Optional[str] = ..., actual: _Optional[str] = ..., stack: _Optional[str] = ..., source: _Optional[str] = ..., source_line: _Optional[int] = ..., output: _Optional[str] = ..., hint: _Optional[str] = ..., flaky: _Optional[bool] = ..., project: _Optional[str] = ..., failed_before: _Optional[bool] = ...) -> None: ...

class TestRecord(_message.Message):
    __slots__ = ("file", "name", "status", "duration_ms")
    FILE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    DURATION_MS_FIELD_NUMBER: _ClassVar[int]
    file: str
    name: str
    status: TestStatus
    duration_ms: int
    def __init__(self, file: _Optional[str] = ..., name: _Optional[str] = ..., status: _Optional[_Union[TestStatus, str]] = ..., duration_ms: _Optional[int] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("wall_ms", "cpu_ms", "peak_memory_kib")
    WALL_MS_FIELD_NUMBER: _ClassVar[int]
    CPU_MS_FIELD_NUMBER: _ClassVar[int]
    PEAK_MEMORY_KIB_FIELD_NUMBER: _ClassVar[int]
    wall_ms: int
    cpu_ms: int
    peak_memory_kib: int
    def __init__(self, wall_ms: _Optional[int] = ..., cpu_ms: _Optional[int] = ..., peak_memory_kib: _Optional[int] = ...) -> None: ...

class FileSummary(_message.Message):
    __slots__ = ("path", "verdict", "duration_ms", "reused_from", "why", "limit", "worker", "by_function", "joined")
    PATH_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    DURATION_MS_FIELD_NUMBER: _ClassVar[int]
    REUSED_FROM_FIELD_NUMBER: _ClassVar[int]
    WHY_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    BY_FUNCTION_FIELD_NUMBER: _ClassVar[int]
    JOINED_FIELD_NUMBER: _ClassVar[int]
    path: str
    verdict: Verdict
    duration_ms: int
    reused_from: str
    why: str
    limit: str
    worker: str
    by_function: bool
    joined: bool
    def __init__(self, path: _Optional[str] = ..., verdict: _Optional[_Union[Verdict, str]] = ..., duration_ms: _Optional[int] = ..., reused_from: _Optional[str] = ..., why: _Optional[str] = ..., limit: _Optional[str] = ..., worker: _Optional[str] = ..., by_function: _Optional[bool] = ..., joined: _Optional[bool] = ...) -> None: ...

class Module(_message.Message):
    __slots__ = ("path", "code", "idle")
    PATH_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    IDLE_FIELD_NUMBER: _ClassVar[int]
    path: str
    code: str
    idle: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, path: _Optional[str] = ..., code: _Optional[str] = ..., idle: _Optional[_Iterable[int]] = ...) -> None: ...

class Measured(_message.Message):
    __slots__ = ("modules", "is_covered", "coverage", "parts")
    class PartsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    MODULES_FIELD_NUMBER: _ClassVar[int]
    IS_COVERED_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    modules: _containers.RepeatedCompositeFieldContainer[Module]
    is_covered: bool
    coverage: _containers.RepeatedScalarFieldContainer[bytes]
    parts: _containers.ScalarMap[str, bytes]
    def __init__(self, modules: _Optional[_Iterable[_Union[Module, _Mapping]]] = ..., is_covered: _Optional[bool] = ..., coverage: _Optional[_Iterable[bytes]] = ..., parts: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class Coverage(_message.Message):
    __slots__ = ("files", "lines", "functions", "branches", "unmeasured", "unrun_changed_lines", "unrun_changes")
    class Total(_message.Message):
        __slots__ = ("covered", "total")
        COVERED_FIELD_NUMBER: _ClassVar[int]
        TOTAL_FIELD_NUMBER: _ClassVar[int]
        covered: int
        total: int
        def __init__(self, covered: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...
    class Lines(_message.Message):
        __slots__ = ("file", "lines")
        FILE_FIELD_NUMBER: _ClassVar[int]
        LINES_FIELD_NUMBER: _ClassVar[int]
        file: str
        lines: str
        def __init__(self, file: _Optional[str] = ..., lines: _Optional[str] = ...) -> None: ...
    FILES_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    BRANCHES_FIELD_NUMBER: _ClassVar[int]
    UNMEASURED_FIELD_NUMBER: _ClassVar[int]
    UNRUN_CHANGED_LINES_FIELD_NUMBER: _ClassVar[int]
    UNRUN_CHANGES_FIELD_NUMBER: _ClassVar[int]
    files: int
    lines: Coverage.Total
    functions: Coverage.Total
    branches: Coverage.Total
    unmeasured: _containers.RepeatedScalarFieldContainer[str]
    unrun_changed_lines: int
    unrun_changes: _containers.RepeatedCompositeFieldContainer[Coverage.Lines]
    def __init__(self, files: _Optional[int] = ..., lines: _Optional[_Union[Coverage.Total, _Mapping]] = ..., functions: _Optional[_Union[Coverage.Total, _Mapping]] = ..., branches: _Optional[_Union[Coverage.Total, _Mapping]] = ..., unmeasured: _Optional[_Iterable[str]] = ..., unrun_changed_lines: _Optional[int] = ..., unrun_changes: _Optional[_Iterable[_Union[Coverage.Lines, _Mapping]]] = ...) -> None: ...

class Comparison(_message.Message):
    __slots__ = ("commit", "operation_id", "verdict", "removed", "removed_count", "newly_skipped", "newly_skipped_count", "included", "files", "files_run")
    class Test(_message.Message):
        __slots__ = ("file", "name")
        FILE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        file: str
        name: str
        def __init__(self, file: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    REMOVED_COUNT_FIELD_NUMBER: _ClassVar[int]
    NEWLY_SKIPPED_FIELD_NUMBER: _ClassVar[int]
    NEWLY_SKIPPED_COUNT_FIELD_NUMBER: _ClassVar[int]
    INCLUDED_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    FILES_RUN_FIELD_NUMBER: _ClassVar[int]
    commit: str
    operation_id: str
    verdict: Verdict
    removed: _containers.RepeatedCompositeFieldContainer[Comparison.Test]
    removed_count: int
    newly_skipped: _containers.RepeatedCompositeFieldContainer[Comparison.Test]
    newly_skipped_count: int
    included: _containers.RepeatedScalarFieldContainer[str]
    files: int
    files_run: int
    def __init__(self, commit: _Optional[str] = ..., operation_id: _Optional[str] = ..., verdict: _Optional[_Union[Verdict, str]] = ..., removed: _Optional[_Iterable[_Union[Comparison.Test, _Mapping]]] = ..., removed_count: _Optional[int] = ..., newly_skipped: _Optional[_Iterable[_Union[Comparison.Test, _Mapping]]] = ..., newly_skipped_count: _Optional[int] = ..., included: _Optional[_Iterable[str]] = ..., files: _Optional[int] = ..., files_run: _Optional[int] = ...) -> None: ...

class KeptFile(_message.Message):
    __slots__ = ("path", "purpose", "content", "offset", "frozen_digest", "removed", "refusal")
    PATH_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    FROZEN_DIGEST_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    path: str
    purpose: Purpose
    content: bytes
    offset: int
    frozen_digest: str
    removed: bool
    refusal: str
    def __init__(self, path: _Optional[str] = ..., purpose: _Optional[_Union[Purpose, str]] = ..., content: _Optional[bytes] = ..., offset: _Optional[int] = ..., frozen_digest: _Optional[str] = ..., removed: _Optional[bool] = ..., refusal: _Optional[str] = ...) -> None: ...

class FileRun(_message.Message):
    __slots__ = ("summary", "counts", "tests", "failures", "output", "output_omitted_bytes", "usage", "not_run", "flaky", "kept", "measured", "saw_empty_directory", "passed_unix_ms", "error", "saw_git", "imported_keys")
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    TESTS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_OMITTED_BYTES_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    NOT_RUN_FIELD_NUMBER: _ClassVar[int]
    FLAKY_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    MEASURED_FIELD_NUMBER: _ClassVar[int]
    SAW_EMPTY_DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    PASSED_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    SAW_GIT_FIELD_NUMBER: _ClassVar[int]
    IMPORTED_KEYS_FIELD_NUMBER: _ClassVar[int]
    summary: FileSummary
    counts: Counts
    tests: _containers.RepeatedCompositeFieldContainer[TestRecord]
    failures: _containers.RepeatedCompositeFieldContainer[Failure]
    output: bytes
    output_omitted_bytes: int
    usage: Usage
    not_run: _containers.RepeatedScalarFieldContainer[str]
    flaky: _containers.RepeatedCompositeFieldContainer[Failure]
    kept: _containers.RepeatedCompositeFieldContainer[KeptFile]
    measured: Measured
    saw_empty_directory: bool
    passed_unix_ms: int
    error: Error
    saw_git: bool
    imported_keys: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, summary: _Optional[_Union[FileSummary, _Mapping]] = ..., counts: _Optional[_Union[Counts, _Mapping]] = ..., tests: _Optional[_Iterable[_Union[TestRecord, _Mapping]]] = ..., failures: _Optional[_Iterable[_Union[Failure, _Mapping]]] = ..., output: _Optional[bytes] = ..., output_omitted_bytes: _Optional[int] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., not_run: _Optional[_Iterable[str]] = ..., flaky: _Optional[_Iterable[_Union[Failure, _Mapping]]] = ..., kept: _Optional[_Iterable[_Union[KeptFile, _Mapping]]] = ..., measured: _Optional[_Union[Measured, _Mapping]] = ..., saw_empty_directory: _Optional[bool] = ..., passed_unix_ms: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., saw_git: _Optional[bool] = ..., imported_keys: _Optional[_Iterable[str]] = ...) -> None: ...

class ArchiveReference(_message.Message):
    __slots__ = ("uri", "sha256", "size_bytes", "how_to_read")
    URI_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    HOW_TO_READ_FIELD_NUMBER: _ClassVar[int]
    uri: str
    sha256: str
    size_bytes: int
    how_to_read: str
    def __init__(self, uri: _Optional[str] = ..., sha256: _Optional[str] = ..., size_bytes: _Optional[int] = ..., how_to_read: _Optional[str] = ...) -> None: ...

class Omitted(_message.Message):
    __slots__ = ("failures", "files", "shortened_failures")
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    SHORTENED_FAILURES_FIELD_NUMBER: _ClassVar[int]
    failures: int
    files: int
    shortened_failures: int
    def __init__(self, failures: _Optional[int] = ..., files: _Optional[int] = ..., shortened_failures: _Optional[int] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("reason", "message")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    reason: str
    message: str
    def __init__(self, reason: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("operation_id", "verdict", "counts", "failures", "files", "usage", "archives", "omitted", "error", "world_digest", "dispatch_digest", "whole_suite", "not_run", "flaky", "output", "saw_empty_directory", "coverage", "base", "oldest_pass_unix_ms", "saw_git", "borrowed_dependencies", "imported_keys", "shared_by")
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    ARCHIVES_FIELD_NUMBER: _ClassVar[int]
    OMITTED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    WORLD_DIGEST_FIELD_NUMBER: _ClassVar[int]
    DISPATCH_DIGEST_FIELD_NUMBER: _ClassVar[int]
    WHOLE_SUITE_FIELD_NUMBER: _ClassVar[int]
    NOT_RUN_FIELD_NUMBER: _ClassVar[int]
    FLAKY_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SAW_EMPTY_DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    OLDEST_PASS_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    SAW_GIT_FIELD_NUMBER: _ClassVar[int]
    BORROWED_DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    IMPORTED_KEYS_FIELD_NUMBER: _ClassVar[int]
    SHARED_BY_FIELD_NUMBER: _ClassVar[int]
    operation_id: str
    verdict: Verdict
    counts: Counts
    failures: _containers.RepeatedCompositeFieldContainer[Failure]
    files: _containers.RepeatedCompositeFieldContainer[FileSummary]
    usage: Usage
    archives: _containers.RepeatedCompositeFieldContainer[ArchiveReference]
    omitted: Omitted
    error: Error
    world_digest: str
    dispatch_digest: str
    whole_suite: bool
    not_run: _containers.RepeatedScalarFieldContainer[str]
    flaky: _containers.RepeatedCompositeFieldContainer[Failure]
    output: str
    saw_empty_directory: bool
    coverage: Coverage
    base: Comparison
    oldest_pass_unix_ms: int
    saw_git: bool
    borrowed_dependencies: _dispatch_pb2.Borrowed
    imported_keys: _containers.RepeatedScalarFieldContainer[str]
    shared_by: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, operation_id: _Optional[str] = ..., verdict: _Optional[_Union[Verdict, str]] = ..., counts: _Optional[_Union[Counts, _Mapping]] = ..., failures: _Optional[_Iterable[_Union[Failure, _Mapping]]] = ..., files: _Optional[_Iterable[_Union[FileSummary, _Mapping]]] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., archives: _Optional[_Iterable[_Union[ArchiveReference, _Mapping]]] = ..., omitted: _Optional[_Union[Omitted, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., world_digest: _Optional[str] = ..., dispatch_digest: _Optional[str] = ..., whole_suite: _Optional[bool] = ..., not_run: _Optional[_Iterable[str]] = ..., flaky: _Optional[_Iterable[_Union[Failure, _Mapping]]] = ..., output: _Optional[str] = ..., saw_empty_directory: _Optional[bool] = ..., coverage: _Optional[_Union[Coverage, _Mapping]] = ..., base: _Optional[_Union[Comparison, _Mapping]] = ..., oldest_pass_unix_ms: _Optional[int] = ..., saw_git: _Optional[bool] = ..., borrowed_dependencies: _Optional[_Union[_dispatch_pb2.Borrowed, _Mapping]] = ..., imported_keys: _Optional[_Iterable[str]] = ..., shared_by: _Optional[_Iterable[str]] = ...) -> None: ...
