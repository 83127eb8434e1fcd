"""`cloche verify` and `cloche key`, which read files and need no daemon."""

import json
import os
from pathlib import Path

from cloche.archive.archive import check_archive
from cloche.cli.terminal import complain, counted, one_line
from cloche.core.errors import Reason, Refusal
from cloche.core.home import Home
from cloche.core.limits import MIB
from cloche.core.proto_json import Json
from cloche.ledger.audit import REPORTED_FINDINGS, audit_ledger
from cloche.ledger.findings import Finding
from cloche.ledger.keys import Keys, public_keys
from cloche.ledger.receipts import UNPROVEN, read_receipt
from cloche.ledger.table import INDEXES
from cloche.v1.ledger_pb2 import Settled
from cloche.worlds.git import Git
from cloche.worlds.layout import git_directory_of, locate

SOUND, UNSOUND = 0, 1
INPUT_BYTES = 1 * MIB

_RESTORE = (
    "Run `cloche stop`, keep a copy of the state directory, and restore ledger.sqlite, keys and "
    "archive from one backup. With no backup, move ledger.sqlite and archive away: a new ledger "
    "starts, and receipts that were handed out still verify."
)
_LOST_KEY = "If a file under keys was lost or replaced, restoring that file is enough."
_ADVICE = {
    Finding.UNKNOWN_VERSION: ["If a newer Cloche wrote this ledger, use that release.", _RESTORE],
    Finding.UNKNOWN_FIELD: ["If a newer Cloche wrote this ledger, use that release.", _RESTORE],
    Finding.BAD_CHECKPOINT: [_LOST_KEY, _RESTORE],
    Finding.BAD_RECEIPT: [_LOST_KEY, _RESTORE],
    Finding.BAD_INDEX: [
        (
            "Run `cloche stop`, and in sqlite3 on ledger.sqlite: "
            f"{' '.join(f'DROP INDEX {name};' for name in INDEXES)} The next start rebuilds them."
        )
    ],
}


def verify_ledger(home: Home) -> int:
    if not home.ledger.exists():
        complain(f"There is no ledger at {home.ledger}. Check CLOCHE_HOME, or restore a backup.")
        return UNSOUND
    try:
        keys = Keys(home.keys, create=False)
        keys.trusted()
    except (FileNotFoundError, Refusal) as error:
        complain(f"The ledger cannot be checked without its keys: {error}")
        complain(f"Restore {home.keys} from a backup.")
        return UNSOUND
    damaged: list[str] = []

    def check_archives(settled: Settled) -> None:
        for reference in settled.result.archives:
            try:
                check_archive(home.archive, keys, reference)
            except Refusal as refusal:
                if refusal.reason != Reason.ARCHIVE_EXPIRED:
                    damaged.append(str(refusal))

    audit = audit_ledger(home.ledger, keys, check_archives)
    events = counted(audit.events, "event")
    if not (audit.findings or damaged):
        outcomes = counted(audit.outcomes, "outcome")
        _say(f"{home.ledger} is sound: {events}, {outcomes}, {audit.unsettled} not settled.")
        return SOUND
    _say(f"{home.ledger} is NOT sound. {events} from the start passed the scan.")
    for problem in (*audit.findings, *damaged[:REPORTED_FINDINGS]):
        _say(f"  {problem}")
    if len(damaged) > REPORTED_FINDINGS:
        _say(f"  In all, {len(damaged)} archives are damaged.")
    steps = (step for each in audit.findings for step in _ADVICE.get(each.finding, [_RESTORE]))
    for step in dict.fromkeys(steps):
        _say(step)
    return UNSOUND


def verify_receipt(receipt: Path, key: Path, rev: str | None, allow_partial: bool) -> int:
    try:
        keys = public_keys(_read(key).decode(errors="replace"))
    except ValueError as error:
        message = f"{key} is not usable: {error}. Save the output of `cloche key --all`."
        raise Refusal(Reason.INVALID_REQUEST, message) from None
    try:
        parts = read_receipt(_read(receipt), keys)
    except ValueError as error:
        _say(f"REJECTED: {receipt} does not verify with {key}: {error}.")
        return UNSOUND
    _describe(parts)

    faults = []
    if parts["result"]["verdict"] == UNPROVEN:
        faults.append("a run that updates snapshots, or has a debugger, proves no pass")
    elif parts["result"]["verdict"] != "VERDICT_PASSED":
        faults.append("the tests did not pass")
    if rev is not None and (tree := _tree_of(rev)) != parts["source"]["gitTree"]:
        faults.append(f"the run was not on {rev}, whose tree is {tree}")
    if not allow_partial:
        if not parts["dispatch"]["whole_suite"]:
            faults.append("only a selection ran (--allow-partial accepts that)")
        if rev is not None and parts["world"]["included_count"]:
            faults.append(f"it included paths that are not in {rev} (--allow-partial accepts that)")
        if rev is not None and (empty := parts["world"].get("seen_empty_directories")):
            faults.append(
                f"it may rest on empty directories that {rev} cannot hold"
                f" ({_listed(empty, len(empty))}). Test the commit itself with `cloche test --rev`"
            )
    for fault in faults:
        _say(f"REJECTED: the signature is good, but {fault}.")
    if not faults:
        ran = "the whole suite" if parts["dispatch"]["whole_suite"] else "a selection"
        _say(f"VERIFIED: {ran} passed on {'that tree' if rev is None else f'the tree of {rev}'}.")
    return UNSOUND if faults else SOUND


def print_keys(home: Home, *, all_keys: bool) -> int:
    keys = Keys(home.keys, create=not home.ledger.exists())
    print(*keys.public_pems() if all_keys else [keys.public_pem], sep="", end="")
    return SOUND


def rotate_key(home: Home) -> int:
    Keys(home.keys, create=not home.ledger.exists()).rotate()
    return print_keys(home, all_keys=False)


def _describe(parts: dict[str, Json]) -> None:
    dispatch, world, result = parts["dispatch"], parts["world"], parts["result"]
    counts = result["counts"]
    tests = ", ".join(f"{counts[name]} {name}" for name in ("passed", "failed", "skipped", "todo"))
    if counts.get("flaky"):
        tests += f", {counts['flaky']} flaky"
    selected = f"the whole suite, {counted(dispatch['file_count'], 'file')}"
    if not dispatch["whole_suite"]:
        selected = _listed(dispatch["files"], dispatch["file_count"])
    origins = f", from {', '.join(result['reused_from'])}" if result["reused_from"] else ""
    lines = {
        "Operation": result["operation_id"],
        "Verdict": f"{result['verdict'].removeprefix('VERDICT_')} ({tests})",
        "Git tree": parts["source"]["gitTree"],
        "World": world["digest"],
        "Toolchain": f"Node {parts['toolchain']['node_version']}, {parts['toolchain']['digest']}",
        "Profile": f"{parts['profile']['profile_name']}, {parts['profile']['digest']}",
        "Selected": selected,
        **_how_it_ran(dispatch),
        "Included": _listed(world["included"], world["included_count"]),
        "Reused": f"{counted(counts['files_reused'], 'file')}{origins}",
    }
    for label, text in lines.items():
        _say(f"{label:<10} {text}")


def _how_it_ran(dispatch: Json) -> dict[str, str]:
    """Receipts of the first release say none of this."""
    if "not_run_count" not in dispatch:
        return {}
    whole_count = dispatch["whole_command_count"]
    proof = f"{counted(dispatch['file_count'] - whole_count, 'file')} one by one"
    if whole_count:
        proof += f"; by exit code, {_listed(dispatch['whole_commands'], whole_count)}"
    checks = ", with its checks" if dispatch["checks"] else ""
    return {
        "Script": f"{dispatch['script'] or 'test'}{checks}",
        **({"Options": _options(dispatch["options"])} if dispatch.get("options") else {}),
        "Proved": proof,
        "Not run": _listed(dispatch["not_run"], dispatch["not_run_count"]),
    }


def _options(options: Json) -> str:
    """Variables are shown by name alone."""
    shown = {name: list(v) if isinstance(v, dict) else v for name, v in options.items()}
    return ", ".join(f"{name} {json.dumps(v, ensure_ascii=False)}" for name, v in shown.items())


def _listed(names: list[str], count: int) -> str:
    more = f" and {count - len(names)} more" if count > len(names) else ""
    return ", ".join(json.dumps(name, ensure_ascii=False) for name in names) + more or "nothing"


def _tree_of(rev: str) -> str:
    root, _ = locate(os.getcwd())
    arguments = "rev-parse", "--verify", "--quiet", "--end-of-options", f"{rev}^{{commit}}^{{tree}}"
    if tree := Git(git_directory_of(root) or root).run(*arguments, absent_code=1).strip():
        return tree.decode()
    raise Refusal(Reason.REVISION_UNKNOWN, f"{rev!r} is not a commit of {root}. Fetch it first.")


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(INPUT_BYTES + 1)
    except OSError as error:
        raise Refusal(Reason.INVALID_REQUEST, f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > INPUT_BYTES:
        raise Refusal(Reason.INVALID_REQUEST, f"{path} is too large for a receipt or a key.")
    return data


def _say(text: str) -> None:
    print(one_line(text))
