"""`cloche verify` of a ledger, and `cloche key`, which read files and need no daemon."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cloche.archive.archive import check_archive
from cloche.cli.terminal import complain, counted, one_line
from cloche.client.signing_key import supplied_key
from cloche.core.errors import Reason, Refusal
from cloche.core.home import Home
from cloche.ledger.audit import REPORTED_FINDINGS, audit_ledger
from cloche.ledger.findings import Finding
from cloche.ledger.halves import public_half
from cloche.ledger.keys import Keys
from cloche.ledger.table import INDEXES
from cloche.v1.ledger_pb2 import Settled

SOUND, UNSOUND = 0, 1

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


def print_keys(home: Home, *, all_keys: bool) -> int:
    key = _supplied_key(home)
    if key and not (all_keys and home.ledger.exists()):
        pems = [public_half(key)]
    else:
        keys = Keys(home.keys, create=not home.ledger.exists(), supplied=key)
        pems = keys.public_pems() if all_keys else [keys.public_pem]
    print(*pems, sep="", end="")
    return SOUND


def rotate_key(home: Home) -> int:
    Keys(home.keys, create=not home.ledger.exists(), supplied=_supplied_key(home)).rotate()
    return print_keys(home, all_keys=False)


def _supplied_key(home: Home) -> Ed25519PrivateKey | None:
    from cloche.server.config import load_config

    return supplied_key(load_config(home.config).signing_key)


def _say(text: str) -> None:
    print(one_line(text))
