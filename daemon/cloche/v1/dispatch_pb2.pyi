from cloche.v1 import rules_pb2 as _rules_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Enforcement(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ENFORCEMENT_UNSPECIFIED: _ClassVar[Enforcement]
    ENFORCEMENT_ENFORCED: _ClassVar[Enforcement]
    ENFORCEMENT_BEST_EFFORT: _ClassVar[Enforcement]
    ENFORCEMENT_UNAVAILABLE: _ClassVar[Enforcement]

class EffectClass(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    EFFECT_CLASS_UNSPECIFIED: _ClassVar[EffectClass]
    EFFECT_CLASS_REPLAY_SAFE: _ClassVar[EffectClass]
    EFFECT_CLASS_AT_MOST_ONCE: _ClassVar[EffectClass]

class Runner(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RUNNER_UNSPECIFIED: _ClassVar[Runner]
    RUNNER_NODE: _ClassVar[Runner]
    RUNNER_MOCHA: _ClassVar[Runner]
    RUNNER_JEST: _ClassVar[Runner]
    RUNNER_VITEST: _ClassVar[Runner]
    RUNNER_TAPE: _ClassVar[Runner]
    RUNNER_SCRIPT: _ClassVar[Runner]
    RUNNER_AVA: _ClassVar[Runner]
    RUNNER_TAP: _ClassVar[Runner]
    RUNNER_JASMINE: _ClassVar[Runner]
    RUNNER_PLAYWRIGHT: _ClassVar[Runner]

class Reuse(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REUSE_UNSPECIFIED: _ClassVar[Reuse]
    REUSE_FILES: _ClassVar[Reuse]
    REUSE_FUNCTIONS: _ClassVar[Reuse]
ENFORCEMENT_UNSPECIFIED: Enforcement
ENFORCEMENT_ENFORCED: Enforcement
ENFORCEMENT_BEST_EFFORT: Enforcement
ENFORCEMENT_UNAVAILABLE: Enforcement
EFFECT_CLASS_UNSPECIFIED: EffectClass
EFFECT_CLASS_REPLAY_SAFE: EffectClass
EFFECT_CLASS_AT_MOST_ONCE: EffectClass
RUNNER_UNSPECIFIED: Runner
RUNNER_NODE: Runner
RUNNER_MOCHA: Runner
RUNNER_JEST: Runner
RUNNER_VITEST: Runner
RUNNER_TAPE: Runner
RUNNER_SCRIPT: Runner
RUNNER_AVA: Runner
RUNNER_TAP: Runner
RUNNER_JASMINE: Runner
RUNNER_PLAYWRIGHT: Runner
REUSE_UNSPECIFIED: Reuse
REUSE_FILES: Reuse
REUSE_FUNCTIONS: Reuse

class World(_message.Message):
    __slots__ = ("object_format", "base_commit", "git_tree", "manifest", "included", "empty_directories", "dependencies")
    OBJECT_FORMAT_FIELD_NUMBER: _ClassVar[int]
    BASE_COMMIT_FIELD_NUMBER: _ClassVar[int]
    GIT_TREE_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    INCLUDED_FIELD_NUMBER: _ClassVar[int]
    EMPTY_DIRECTORIES_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    object_format: str
    base_commit: str
    git_tree: str
    manifest: str
    included: _containers.RepeatedScalarFieldContainer[str]
    empty_directories: _containers.RepeatedScalarFieldContainer[str]
    dependencies: str
    def __init__(self, object_format: _Optional[str] = ..., base_commit: _Optional[str] = ..., git_tree: _Optional[str] = ..., manifest: _Optional[str] = ..., included: _Optional[_Iterable[str]] = ..., empty_directories: _Optional[_Iterable[str]] = ..., dependencies: _Optional[str] = ...) -> None: ...

class Borrowed(_message.Message):
    __slots__ = ("lenders", "mismatch")
    LENDERS_FIELD_NUMBER: _ClassVar[int]
    MISMATCH_FIELD_NUMBER: _ClassVar[int]
    lenders: _containers.RepeatedScalarFieldContainer[str]
    mismatch: str
    def __init__(self, lenders: _Optional[_Iterable[str]] = ..., mismatch: _Optional[str] = ...) -> None: ...

class Dependencies(_message.Message):
    __slots__ = ("manifest", "lockfile_digest", "borrowed")
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    LOCKFILE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    BORROWED_FIELD_NUMBER: _ClassVar[int]
    manifest: str
    lockfile_digest: str
    borrowed: Borrowed
    def __init__(self, manifest: _Optional[str] = ..., lockfile_digest: _Optional[str] = ..., borrowed: _Optional[_Union[Borrowed, _Mapping]] = ...) -> None: ...

class GitDirectory(_message.Message):
    __slots__ = ("manifest", "commit")
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    manifest: str
    commit: str
    def __init__(self, manifest: _Optional[str] = ..., commit: _Optional[str] = ...) -> None: ...

class StoredFile(_message.Message):
    __slots__ = ("path", "digest")
    PATH_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    path: str
    digest: str
    def __init__(self, path: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class Toolchain(_message.Message):
    __slots__ = ("files", "node_version", "flags", "platform", "package_managers")
    FILES_FIELD_NUMBER: _ClassVar[int]
    NODE_VERSION_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    PLATFORM_FIELD_NUMBER: _ClassVar[int]
    PACKAGE_MANAGERS_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[StoredFile]
    node_version: str
    flags: _containers.RepeatedScalarFieldContainer[str]
    platform: str
    package_managers: str
    def __init__(self, files: _Optional[_Iterable[_Union[StoredFile, _Mapping]]] = ..., node_version: _Optional[str] = ..., flags: _Optional[_Iterable[str]] = ..., platform: _Optional[str] = ..., package_managers: _Optional[str] = ...) -> None: ...

class FrozenProfile(_message.Message):
    __slots__ = ("name", "settings", "files", "trees")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    TREES_FIELD_NUMBER: _ClassVar[int]
    name: str
    settings: str
    files: _containers.RepeatedCompositeFieldContainer[StoredFile]
    trees: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., settings: _Optional[str] = ..., files: _Optional[_Iterable[_Union[StoredFile, _Mapping]]] = ..., trees: _Optional[_Iterable[str]] = ...) -> None: ...

class Server(_message.Message):
    __slots__ = ("init", "start", "ports", "ready", "failing", "stop_signal", "variables")
    class VariablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    INIT_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    PORTS_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    FAILING_FIELD_NUMBER: _ClassVar[int]
    STOP_SIGNAL_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    init: str
    start: str
    ports: _containers.RepeatedScalarFieldContainer[int]
    ready: str
    failing: _containers.RepeatedScalarFieldContainer[str]
    stop_signal: str
    variables: _containers.ScalarMap[str, str]
    def __init__(self, init: _Optional[str] = ..., start: _Optional[str] = ..., ports: _Optional[_Iterable[int]] = ..., ready: _Optional[str] = ..., failing: _Optional[_Iterable[str]] = ..., stop_signal: _Optional[str] = ..., variables: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Recipe(_message.Message):
    __slots__ = ("name", "manifest", "variables", "server")
    class VariablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    SERVER_FIELD_NUMBER: _ClassVar[int]
    name: str
    manifest: str
    variables: _containers.ScalarMap[str, str]
    server: Server
    def __init__(self, name: _Optional[str] = ..., manifest: _Optional[str] = ..., variables: _Optional[_Mapping[str, str]] = ..., server: _Optional[_Union[Server, _Mapping]] = ...) -> None: ...

class Guarantee(_message.Message):
    __slots__ = ("name", "enforcement")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENFORCEMENT_FIELD_NUMBER: _ClassVar[int]
    name: str
    enforcement: Enforcement
    def __init__(self, name: _Optional[str] = ..., enforcement: _Optional[_Union[Enforcement, str]] = ...) -> None: ...

class TestFile(_message.Message):
    __slots__ = ("path", "digest", "label", "never_reuse")
    PATH_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    NEVER_REUSE_FIELD_NUMBER: _ClassVar[int]
    path: str
    digest: str
    label: str
    never_reuse: bool
    def __init__(self, path: _Optional[str] = ..., digest: _Optional[str] = ..., label: _Optional[str] = ..., never_reuse: _Optional[bool] = ...) -> None: ...

class Layer(_message.Message):
    __slots__ = ("source", "dependencies", "git")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    GIT_FIELD_NUMBER: _ClassVar[int]
    source: str
    dependencies: str
    git: str
    def __init__(self, source: _Optional[str] = ..., dependencies: _Optional[str] = ..., git: _Optional[str] = ...) -> None: ...

class Services(_message.Message):
    __slots__ = ("directory", "names", "prepare", "variables")
    class VariablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    PREPARE_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    directory: str
    names: _containers.RepeatedScalarFieldContainer[str]
    prepare: str
    variables: _containers.ScalarMap[str, str]
    def __init__(self, directory: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ..., prepare: _Optional[str] = ..., variables: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Group(_message.Message):
    __slots__ = ("directory", "runner", "node_arguments", "runner_arguments", "variables", "files", "layer", "command", "why_whole", "by_function", "coverage", "coverage_tool", "has_thresholds", "until", "isolate", "report", "report_files", "services", "service_data")
    class VariablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    RUNNER_FIELD_NUMBER: _ClassVar[int]
    NODE_ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    RUNNER_ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    WHY_WHOLE_FIELD_NUMBER: _ClassVar[int]
    BY_FUNCTION_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_TOOL_FIELD_NUMBER: _ClassVar[int]
    HAS_THRESHOLDS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    ISOLATE_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    REPORT_FILES_FIELD_NUMBER: _ClassVar[int]
    SERVICES_FIELD_NUMBER: _ClassVar[int]
    SERVICE_DATA_FIELD_NUMBER: _ClassVar[int]
    directory: str
    runner: Runner
    node_arguments: _containers.RepeatedScalarFieldContainer[str]
    runner_arguments: _containers.RepeatedScalarFieldContainer[str]
    variables: _containers.ScalarMap[str, str]
    files: _containers.RepeatedCompositeFieldContainer[TestFile]
    layer: Layer
    command: _containers.RepeatedScalarFieldContainer[str]
    why_whole: str
    by_function: bool
    coverage: bool
    coverage_tool: _containers.RepeatedScalarFieldContainer[str]
    has_thresholds: bool
    until: _containers.RepeatedScalarFieldContainer[str]
    isolate: bool
    report: str
    report_files: _containers.RepeatedScalarFieldContainer[str]
    services: _containers.RepeatedCompositeFieldContainer[Services]
    service_data: str
    def __init__(self, directory: _Optional[str] = ..., runner: _Optional[_Union[Runner, str]] = ..., node_arguments: _Optional[_Iterable[str]] = ..., runner_arguments: _Optional[_Iterable[str]] = ..., variables: _Optional[_Mapping[str, str]] = ..., files: _Optional[_Iterable[_Union[TestFile, _Mapping]]] = ..., layer: _Optional[_Union[Layer, _Mapping]] = ..., command: _Optional[_Iterable[str]] = ..., why_whole: _Optional[str] = ..., by_function: _Optional[bool] = ..., coverage: _Optional[bool] = ..., coverage_tool: _Optional[_Iterable[str]] = ..., has_thresholds: _Optional[bool] = ..., until: _Optional[_Iterable[str]] = ..., isolate: _Optional[bool] = ..., report: _Optional[str] = ..., report_files: _Optional[_Iterable[str]] = ..., services: _Optional[_Iterable[_Union[Services, _Mapping]]] = ..., service_data: _Optional[str] = ...) -> None: ...

class Base(_message.Message):
    __slots__ = ("commit", "manifest", "operation_id")
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    OPERATION_ID_FIELD_NUMBER: _ClassVar[int]
    commit: str
    manifest: str
    operation_id: str
    def __init__(self, commit: _Optional[str] = ..., manifest: _Optional[str] = ..., operation_id: _Optional[str] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("directory", "command", "exit_code", "limit", "output", "reused", "hint")
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    REUSED_FIELD_NUMBER: _ClassVar[int]
    HINT_FIELD_NUMBER: _ClassVar[int]
    directory: str
    command: str
    exit_code: int
    limit: str
    output: str
    reused: bool
    hint: str
    def __init__(self, directory: _Optional[str] = ..., command: _Optional[str] = ..., exit_code: _Optional[int] = ..., limit: _Optional[str] = ..., output: _Optional[str] = ..., reused: _Optional[bool] = ..., hint: _Optional[str] = ...) -> None: ...

class Plan(_message.Message):
    __slots__ = ("groups", "whole_suite", "steps", "not_run", "saw_empty_directory", "suite_digest", "imported_keys", "saw_git")
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    WHOLE_SUITE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    NOT_RUN_FIELD_NUMBER: _ClassVar[int]
    SAW_EMPTY_DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    SUITE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    IMPORTED_KEYS_FIELD_NUMBER: _ClassVar[int]
    SAW_GIT_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[Group]
    whole_suite: bool
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    not_run: _containers.RepeatedScalarFieldContainer[str]
    saw_empty_directory: bool
    suite_digest: str
    imported_keys: _containers.RepeatedScalarFieldContainer[str]
    saw_git: bool
    def __init__(self, groups: _Optional[_Iterable[_Union[Group, _Mapping]]] = ..., whole_suite: _Optional[bool] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., not_run: _Optional[_Iterable[str]] = ..., saw_empty_directory: _Optional[bool] = ..., suite_digest: _Optional[str] = ..., imported_keys: _Optional[_Iterable[str]] = ..., saw_git: _Optional[bool] = ...) -> None: ...

class RunOptions(_message.Message):
    __slots__ = ("script", "checks", "name", "failed", "bail", "shard", "shards", "retries", "repeat", "force_exit", "update_snapshots", "outputs", "env", "runner_arguments", "inspect_port", "reuse", "coverage", "base")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    CHECKS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    BAIL_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    RETRIES_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    FORCE_EXIT_FIELD_NUMBER: _ClassVar[int]
    UPDATE_SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    RUNNER_ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    INSPECT_PORT_FIELD_NUMBER: _ClassVar[int]
    REUSE_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    script: str
    checks: bool
    name: str
    failed: bool
    bail: bool
    shard: int
    shards: int
    retries: int
    repeat: int
    force_exit: bool
    update_snapshots: bool
    outputs: _containers.RepeatedScalarFieldContainer[str]
    env: _containers.ScalarMap[str, str]
    runner_arguments: _containers.RepeatedScalarFieldContainer[str]
    inspect_port: int
    reuse: Reuse
    coverage: bool
    base: str
    def __init__(self, script: _Optional[str] = ..., checks: _Optional[bool] = ..., name: _Optional[str] = ..., failed: _Optional[bool] = ..., bail: _Optional[bool] = ..., shard: _Optional[int] = ..., shards: _Optional[int] = ..., retries: _Optional[int] = ..., repeat: _Optional[int] = ..., force_exit: _Optional[bool] = ..., update_snapshots: _Optional[bool] = ..., outputs: _Optional[_Iterable[str]] = ..., env: _Optional[_Mapping[str, str]] = ..., runner_arguments: _Optional[_Iterable[str]] = ..., inspect_port: _Optional[int] = ..., reuse: _Optional[_Union[Reuse, str]] = ..., coverage: _Optional[bool] = ..., base: _Optional[str] = ...) -> None: ...

class Selection(_message.Message):
    __slots__ = ("place", "files", "patterns", "runner", "rev", "first_steps", "failed")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    RUNNER_FIELD_NUMBER: _ClassVar[int]
    REV_FIELD_NUMBER: _ClassVar[int]
    FIRST_STEPS_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    place: str
    files: _containers.RepeatedScalarFieldContainer[str]
    patterns: _containers.RepeatedScalarFieldContainer[str]
    runner: Runner
    rev: str
    first_steps: _containers.RepeatedScalarFieldContainer[str]
    failed: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, place: _Optional[str] = ..., files: _Optional[_Iterable[str]] = ..., patterns: _Optional[_Iterable[str]] = ..., runner: _Optional[_Union[Runner, str]] = ..., rev: _Optional[str] = ..., first_steps: _Optional[_Iterable[str]] = ..., failed: _Optional[_Iterable[str]] = ...) -> None: ...

class Capabilities(_message.Message):
    __slots__ = ("archive",)
    ARCHIVE_FIELD_NUMBER: _ClassVar[int]
    archive: bool
    def __init__(self, archive: _Optional[bool] = ...) -> None: ...

class FrozenDispatch(_message.Message):
    __slots__ = ("version", "caller", "workspace", "epoch", "world", "world_digest", "dependencies", "toolchain_digest", "node_version", "platform", "profile_name", "profile_digest", "backend", "guarantees", "file_timeout_ms", "deadline_ms", "effect_class", "capabilities", "groups", "whole_suite", "fresh", "fleet", "left_out", "options", "steps", "not_run", "unplanned", "saw_empty_directory", "host_limits", "unobserved", "base", "install_digest", "node_build", "earlier_world", "suite_digest", "absent_submodules", "recipes", "git", "saw_git", "imported_keys", "not_installed")
    class HostLimitsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    WORLD_FIELD_NUMBER: _ClassVar[int]
    WORLD_DIGEST_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    TOOLCHAIN_DIGEST_FIELD_NUMBER: _ClassVar[int]
    NODE_VERSION_FIELD_NUMBER: _ClassVar[int]
    PLATFORM_FIELD_NUMBER: _ClassVar[int]
    PROFILE_NAME_FIELD_NUMBER: _ClassVar[int]
    PROFILE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    GUARANTEES_FIELD_NUMBER: _ClassVar[int]
    FILE_TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_MS_FIELD_NUMBER: _ClassVar[int]
    EFFECT_CLASS_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    WHOLE_SUITE_FIELD_NUMBER: _ClassVar[int]
    FRESH_FIELD_NUMBER: _ClassVar[int]
    FLEET_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    NOT_RUN_FIELD_NUMBER: _ClassVar[int]
    UNPLANNED_FIELD_NUMBER: _ClassVar[int]
    SAW_EMPTY_DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    HOST_LIMITS_FIELD_NUMBER: _ClassVar[int]
    UNOBSERVED_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    INSTALL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    NODE_BUILD_FIELD_NUMBER: _ClassVar[int]
    EARLIER_WORLD_FIELD_NUMBER: _ClassVar[int]
    SUITE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    ABSENT_SUBMODULES_FIELD_NUMBER: _ClassVar[int]
    RECIPES_FIELD_NUMBER: _ClassVar[int]
    GIT_FIELD_NUMBER: _ClassVar[int]
    SAW_GIT_FIELD_NUMBER: _ClassVar[int]
    IMPORTED_KEYS_FIELD_NUMBER: _ClassVar[int]
    NOT_INSTALLED_FIELD_NUMBER: _ClassVar[int]
    version: int
    caller: str
    workspace: str
    epoch: int
    world: World
    world_digest: str
    dependencies: Dependencies
    toolchain_digest: str
    node_version: str
    platform: str
    profile_name: str
    profile_digest: str
    backend: str
    guarantees: _containers.RepeatedCompositeFieldContainer[Guarantee]
    file_timeout_ms: int
    deadline_ms: int
    effect_class: EffectClass
    capabilities: Capabilities
    groups: _containers.RepeatedCompositeFieldContainer[Group]
    whole_suite: bool
    fresh: bool
    fleet: bool
    left_out: _containers.RepeatedScalarFieldContainer[str]
    options: RunOptions
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    not_run: _containers.RepeatedScalarFieldContainer[str]
    unplanned: Selection
    saw_empty_directory: bool
    host_limits: _containers.ScalarMap[str, str]
    unobserved: bool
    base: Base
    install_digest: str
    node_build: str
    earlier_world: bool
    suite_digest: str
    absent_submodules: _containers.RepeatedScalarFieldContainer[str]
    recipes: _containers.RepeatedCompositeFieldContainer[Recipe]
    git: GitDirectory
    saw_git: bool
    imported_keys: _containers.RepeatedScalarFieldContainer[str]
    not_installed: str
    def __init__(self, version: _Optional[int] = ..., caller: _Optional[str] = ..., workspace: _Optional[str] = ..., epoch: _Optional[int] = ..., world: _Optional[_Union[World, _Mapping]] = ..., world_digest: _Optional[str] = ..., dependencies: _Optional[_Union[Dependencies, _Mapping]] = ..., toolchain_digest: _Optional[str] = ..., node_version: _Optional[str] = ..., platform: _Optional[str] = ..., profile_name: _Optional[str] = ..., profile_digest: _Optional[str] = ..., backend: _Optional[str] = ..., guarantees: _Optional[_Iterable[_Union[Guarantee, _Mapping]]] = ..., file_timeout_ms: _Optional[int] = ..., deadline_ms: _Optional[int] = ..., effect_class: _Optional[_Union[EffectClass, str]] = ..., capabilities: _Optional[_Union[Capabilities, _Mapping]] = ..., groups: _Optional[_Iterable[_Union[Group, _Mapping]]] = ..., whole_suite: _Optional[bool] = ..., fresh: _Optional[bool] = ..., fleet: _Optional[bool] = ..., left_out: _Optional[_Iterable[str]] = ..., options: _Optional[_Union[RunOptions, _Mapping]] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., not_run: _Optional[_Iterable[str]] = ..., unplanned: _Optional[_Union[Selection, _Mapping]] = ..., saw_empty_directory: _Optional[bool] = ..., host_limits: _Optional[_Mapping[str, str]] = ..., unobserved: _Optional[bool] = ..., base: _Optional[_Union[Base, _Mapping]] = ..., install_digest: _Optional[str] = ..., node_build: _Optional[str] = ..., earlier_world: _Optional[bool] = ..., suite_digest: _Optional[str] = ..., absent_submodules: _Optional[_Iterable[str]] = ..., recipes: _Optional[_Iterable[_Union[Recipe, _Mapping]]] = ..., git: _Optional[_Union[GitDirectory, _Mapping]] = ..., saw_git: _Optional[bool] = ..., imported_keys: _Optional[_Iterable[str]] = ..., not_installed: _Optional[str] = ...) -> None: ...
