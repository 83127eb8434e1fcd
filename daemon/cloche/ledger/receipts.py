"""Receipts: in-toto test-result statements that name a result and all that it depended on."""

import re
import time
from collections.abc import Iterable, Sequence
from itertools import islice

from cloche.core.groups import name_of
from cloche.core.limits import LIMITS
from cloche.core.proto_json import Json, to_full_json, to_json
from cloche.core.text import shorten
from cloche.core.verdict import has_bailed, proves_a_pass
from cloche.ledger.keys import Keys, PublicKey, signed_payload
from cloche.ledger.scanner import Stored
from cloche.v1 import dispatch_pb2, result_pb2

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "https://in-toto.io/attestation/test-result/v0.1"
# This is the verdict of a pass that proves none, so that no verifier of any release accepts it.
UNPROVEN = "UNPROVEN"
# This stands among the options, so that a verifier which has no rule for imports rejects them.
IMPORTS = "imported_passes"

# Every script has these from its package manager or its runner, and they would fill the list.
_USUAL_VARIABLES = re.compile(r"npm_.*|COLOR|EDITOR|INIT_CWD|NODE|NODE_TEST_WORKER_ID|PATH")
_PARTS = {"dispatch", "world", "dependencies", "toolchain", "profile", "result"}


def make_receipt(keys: Keys, stored: Stored, result: result_pb2.Result, digest: str) -> str:
    dispatch = stored.dispatch
    whole = [name_of(group.files[0]) for group in dispatch.groups if group.command]
    not_run = list(dict.fromkeys((*map(_short, dispatch.not_run), *result.not_run)))
    world, verdict = dispatch.world, _verdict_name(result.verdict)
    if result.verdict == result_pb2.VERDICT_PASSED and not proves_a_pass(dispatch.options):
        verdict = UNPROVEN
    now_ms, oldest_ms = time.time_ns() // 1_000_000, result.oldest_pass_unix_ms
    variables = {name for group in dispatch.groups for name in group.variables}
    variables = {name for name in variables if not _USUAL_VARIABLES.fullmatch(name)}
    flaky = *result.flaky, *(failure for failure in result.failures if failure.flaky)
    configuration = [
        _part(
            "dispatch",
            stored.prepared.dispatch_digest,
            caller=dispatch.caller,
            time=_time(stored.prepared_unix_ms),
            suite_digest="" if has_bailed(dispatch, result.counts) else dispatch.suite_digest,
            whole_suite=dispatch.whole_suite and not has_bailed(dispatch, result.counts),
            file_count=sum(len(group.files) for group in dispatch.groups),
            files=_sample(name_of(file) for group in dispatch.groups for file in group.files),
            runners=sorted({dispatch_pb2.Runner.Name(group.runner) for group in dispatch.groups}),
            fresh=dispatch.fresh,
            fleet=dispatch.fleet,
            plan_digest=stored.planned.plan_digest if stored.planned else "",
            script=dispatch.options.script or "test",
            checks=dispatch.options.checks,
            options=_options(dispatch.options) | ({IMPORTS: True} if result.imported_keys else {}),
            **_counted("node_arguments", (" ".join(g.node_arguments) for g in dispatch.groups)),
            **_counted("variables", (*sorted(dispatch.options.env), *sorted(variables))),
            not_run=not_run[: LIMITS.receipt_names],
            not_run_count=len(not_run),
            whole_commands=_sample(whole),
            whole_command_count=len(whole),
        ),
        _part(
            "world",
            dispatch.world_digest,
            base_commit=world.base_commit,
            included_count=len(world.included),
            included=_sample(world.included),
            absent_submodules=_sample(dispatch.absent_submodules),
            saw_git=result.saw_git,
            git_commit=dispatch.git.commit,
            seen_empty_directories=_sample(
                world.empty_directories if result.saw_empty_directory else ()
            ),
        ),
        _part(
            "dependencies",
            dispatch.dependencies.manifest,
            lockfile_digest=dispatch.dependencies.lockfile_digest,
            install_digest=dispatch.install_digest,
        ),
        _part(
            "toolchain",
            dispatch.toolchain_digest,
            node_version=dispatch.node_version,
            node_build=dispatch.node_build,
            platform=dispatch.platform,
        ),
        _part(
            "profile",
            dispatch.profile_digest,
            profile_name=dispatch.profile_name,
            backend=dispatch.backend,
            effect_class=dispatch_pb2.EffectClass.Name(dispatch.effect_class),
            host_limits=dict(dispatch.host_limits),
            **_recipes(dispatch),
            guarantees={
                each.name: dispatch_pb2.Enforcement.Name(each.enforcement)
                for each in dispatch.guarantees
            },
        ),
        _part(
            "result",
            digest,
            operation_id=result.operation_id,
            verdict=verdict,
            time=_time(now_ms),
            oldest_pass_age_s=max(0, now_ms - oldest_ms) // 1000 if oldest_ms else 0,
            counts=to_full_json(result.counts),
            flaky=_sample(" > ".join(filter(None, (each.file, each.test))) for each in flaky),
            **({"base": _comparison(result.base)} if result.HasField("base") else {}),
            reused_from=_sample(sorted({file.reused_from for file in result.files} - {""})),
            imported_keys=list(result.imported_keys),
            shared_by=list(result.shared_by),
        ),
    ]
    statement = {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": "source", "digest": {"gitTree": world.git_tree}}],
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "result": {"VERDICT_PASSED": "PASSED", UNPROVEN: "WARNED"}.get(verdict, "FAILED"),
            "configuration": configuration,
        },
    }
    return keys.sign(PAYLOAD_TYPE, statement)


def read_receipt(text: str | bytes, keys: Sequence[PublicKey]) -> dict[str, Json]:
    """Each part's annotations and `digest`, by name, with the `source` tree. Or `ValueError`."""
    statement = signed_payload(text, PAYLOAD_TYPE, keys)
    try:
        if (statement["_type"], statement["predicateType"]) == (STATEMENT_TYPE, PREDICATE_TYPE):
            parts = {
                part["name"]: part["annotations"] | {"digest": part["digest"]["sha256"]}
                for part in statement["predicate"]["configuration"]
            }
            if parts.keys() >= _PARTS:
                return parts | {"source": statement["subject"][0]["digest"]}
    except (LookupError, TypeError):
        pass
    raise ValueError("it is not a Cloche test result")


def _options(options: dispatch_pb2.RunOptions) -> Json:
    """Those that are set, each within a receipt's bounds. The dispatch's digest covers them all."""

    def brief(value: object) -> object:
        if isinstance(value, dict):
            names = sorted(value)[: LIMITS.receipt_names]
            return {_short(name): value[name] for name in names}
        if isinstance(value, list):
            return _sample(value)
        return _short(value) if isinstance(value, str) else value

    given = to_json(options).items()
    return {name: brief(value) for name, value in given if name not in ("script", "checks")}


def _recipes(dispatch: dispatch_pb2.FrozenDispatch) -> Json:
    """The manifest of each that the world names, and which of them served."""
    serving = {name for g in dispatch.groups for each in g.services for name in each.names}
    manifests = {each.name: each.manifest for each in dispatch.recipes[: LIMITS.receipt_names]}
    return {"recipes": manifests, "services": _sample(sorted(serving))} if manifests else {}


def _comparison(base: result_pb2.Comparison) -> Json:
    return {
        "commit": base.commit,
        "verdict": _verdict_name(base.verdict) if base.operation_id else "",
        "files": base.files,
        "files_run": base.files_run,
        "removed": _sample(f"{test.file} > {test.name}" for test in base.removed),
        "removed_count": base.removed_count,
        "newly_skipped": _sample(f"{test.file} > {test.name}" for test in base.newly_skipped),
        "newly_skipped_count": base.newly_skipped_count,
    }


def _time(unix_ms: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_ms // 1000))


def _counted(key: str, names: Iterable[str]) -> Json:
    distinct = list(dict.fromkeys(filter(None, names)))
    return {key: _sample(distinct), f"{key}_count": len(distinct)}


def _verdict_name(verdict: result_pb2.Verdict) -> str:
    # The decoder names an unknown value, when it sees the event.
    return result_pb2.Verdict.Name(verdict) if verdict in result_pb2.Verdict.values() else ""


def _part(name: str, digest: str, **annotations: object) -> Json:
    return {"name": name, "digest": {"sha256": digest}, "annotations": annotations}


def _short(name: str) -> str:
    return shorten(name, LIMITS.receipt_name_characters)


def _sample(names: Iterable[str]) -> list[str]:
    return list(map(_short, islice(names, LIMITS.receipt_names)))
