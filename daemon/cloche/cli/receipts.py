"""`cloche verify --receipt`: what each receipt says, and then what the rules made of it."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

from cloche.cli.terminal import counted, one_line
from cloche.core.proto_json import Json
from cloche.verifier.policy import read_file
from cloche.verifier.rules import Receipt, Verification, install_of, listed
from cloche.verifier.verifying import verify


def verify_receipts(
    receipts: Sequence[Path],
    key: Path,
    rev: str | None,
    allow_partial: bool,
    policy: Path | None = None,
    as_json: bool = False,
) -> int:
    keys, texts = read_file(key).decode(errors="replace"), list(map(read_file, receipts))
    found = verify(texts, keys, rev=rev, policy=policy, allow_partial=allow_partial)
    if as_json:
        print(json.dumps({"verified": found.verified} | dataclasses.asdict(found)))
    else:
        for line in _lines(found, rev):
            print(one_line(line))
    return 0 if found else 1


def _lines(found: Verification, rev: str | None) -> list[str]:
    lines = []
    for receipt in found.receipts:
        lines += [f"{label:<10} {text}" for label, text in _described(receipt).items()]
        lines += [""] * (len(found.receipts) > 1)
    lead = "the signature is good, but " if found.receipts else ""
    lines += [f"REJECTED: {lead}{each.problem}." for each in found.rules if not each.ok]
    if found:
        ran = "the whole suite" if found.whole_suite else "a selection"
        where = "that tree" if rev is None else f"the tree of {rev}"
        lines.append(f"VERIFIED: {ran} passed on {where}.")
    return lines


def _described(receipt: Receipt) -> dict[str, str]:
    """What a receipt of an earlier release does not say is left out."""
    dispatch, world, result = receipt["dispatch"], receipt["world"], receipt["result"]
    toolchain, profile, counts = receipt["toolchain"], receipt["profile"], result["counts"]
    tests = ", ".join(f"{counts[name]} {name}" for name in ("passed", "failed", "skipped", "todo"))
    if counts.get("flaky"):
        tests += f", {counts['flaky']} flaky"
    selected = f"the whole suite, {counted(dispatch['file_count'], 'file')}"
    if not dispatch["whole_suite"]:
        selected = listed(dispatch["files"], dispatch["file_count"])
    reused = counted(counts["files_reused"], "file")
    if result["reused_from"]:
        reused += f", from {', '.join(result['reused_from'])}"
    if counts["files_reused"] and "oldest_pass_age_s" in result:
        reused += f". The oldest had passed {result['oldest_pass_age_s']} s before"
    lines = {
        "Operation": result["operation_id"],
        "Caller": dispatch.get("caller"),
        "Time": dispatch.get("time"),
        "Verdict": f"{result['verdict'].removeprefix('VERDICT_')} ({tests})",
        "Flaky": result.get("flaky") and listed(result["flaky"], counts["flaky"]),
        "Git tree": receipt["source"]["gitTree"],
        "World": world["digest"],
        "Installed": install_of(receipt),
        "Toolchain": f"Node {toolchain['node_version']}, {toolchain['digest']}",
        "Node build": toolchain.get("node_build"),
        "Profile": f"{profile['profile_name']}, {profile['digest']}",
        "Recipes": ", ".join(f"{name} {it}" for name, it in profile.get("recipes", {}).items()),
        "Services": ", ".join(profile.get("services", ())),
        "Selected": selected,
        **(_how_it_ran(dispatch) if "not_run_count" in dispatch else {}),
        "Included": listed(world["included"], world["included_count"]),
        "Reused": reused,
        "Imported": " ".join(result.get("imported_keys", ())),
        "Joined": counts.get("files_joined") and counted(counts["files_joined"], "file"),
        "Base": "base" in result and _compared(result["base"]),
    }
    return {label: text for label, text in lines.items() if text}


def _how_it_ran(dispatch: Json) -> Json:
    def sample(key: str) -> str:
        return listed(dispatch[key], dispatch[f"{key}_count"]) if dispatch.get(key) else ""

    whole_count = dispatch["whole_command_count"]
    proof = f"{counted(dispatch['file_count'] - whole_count, 'file')} one by one"
    if whole_count:
        proof += f"; by exit code, {listed(dispatch['whole_commands'], whole_count)}"
    checks = ", with its checks" if dispatch["checks"] else ""
    return {
        "Script": f"{dispatch['script'] or 'test'}{checks}",
        "Options": _options(dispatch.get("options", {})),
        "Node args": sample("node_arguments"),
        "Variables": sample("variables"),
        "Proved": proof,
        "Not run": sample("not_run") or "nothing",
    }


def _options(options: Json) -> str:
    """Variables are shown by name alone."""
    shown = {name: list(v) if isinstance(v, dict) else v for name, v in options.items()}
    return ", ".join(f"{name} {json.dumps(v, ensure_ascii=False)}" for name, v in shown.items())


def _compared(base: Json) -> str:
    removed, skipped = counted(base["removed_count"], "test"), base["newly_skipped_count"]
    return f"{base['commit']}, {removed} removed, {skipped} newly skipped"
