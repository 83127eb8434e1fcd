"""Valid events and ledgers, for the tests and the benchmark."""

import json
from contextlib import closing

from cloche.core.records import canonical_record, record_digest, sha256
from cloche.ledger.decoder import decode
from cloche.ledger.files import connect
from cloche.ledger.keys import Keys
from cloche.ledger.ledger import Ledger
from cloche.ledger.receipts import make_receipt
from cloche.ledger.table import Table
from cloche.store.nodes import EMPTY
from cloche.v1 import dispatch_pb2, ledger_pb2, result_pb2

CALLER = "local"
WORKSPACE = "/project"


def digest(text):
    return sha256(str(text).encode())


def open_ledger(home):
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Ledger(home.ledger, Keys(home.keys))


def frozen(epoch=1, caller=CALLER, files=("a.test.js",), world=None, **fields):
    world = world or dispatch_pb2.World(
        object_format="sha1", git_tree=digest(epoch)[:40], manifest=digest(epoch)
    )
    listed = [{"path": path, "digest": digest(path)} for path in files]
    defaults = {
        "version": 1,
        "caller": caller,
        "workspace": WORKSPACE,
        "epoch": epoch,
        "world": world,
        "world_digest": record_digest("world", world),
        "dependencies": {"manifest": digest("dependencies")},
        "install_digest": EMPTY,
        "toolchain_digest": digest("toolchain"),
        "node_version": "v24.0.0",
        "platform": "linux-x86_64",
        "profile_name": "default",
        "profile_digest": digest("profile"),
        "backend": "bubblewrap",
        "guarantees": [{"name": "files", "enforcement": "ENFORCEMENT_ENFORCED"}],
        "file_timeout_ms": 300_000,
        "deadline_ms": 3_600_000,
        "effect_class": "EFFECT_CLASS_REPLAY_SAFE",
        "capabilities": {"archive": True},
        "groups": [{"runner": "RUNNER_NODE", "files": listed}],
        "whole_suite": True,
    }
    return dispatch_pb2.FrozenDispatch(**defaults | fields)


def accepted(dispatch):
    names = ledger_pb2.WorldAccepted.DESCRIPTOR.fields_by_name
    fields = {field.name: value for field, value in dispatch.ListFields() if field.name in names}
    return ledger_pb2.WorldAccepted(**fields)


def call(name, caller=CALLER, **fields):
    defaults = {"request_id": f"request-{name}", "request_digest": digest(name)}
    return ledger_pb2.Called(operation_id=name, caller=caller, **defaults | fields)


def outcome(name, dispatch, **fields):
    defaults = {
        "operation_id": name,
        "verdict": "VERDICT_PASSED",
        "counts": {"passed": 1, "files": 1},
        "world_digest": dispatch.world_digest,
        "dispatch_digest": record_digest("dispatch", dispatch),
    }
    return result_pb2.Result(**defaults | fields)


def run(ledger, name, dispatch=None, **fields):
    """Takes one operation through T1 and T2."""
    dispatch = dispatch or frozen()
    ledger.commit_prepared(call(name, dispatch.caller), dispatch)
    return ledger.commit_outcome(outcome(name, dispatch, **fields))


def build_ledger(home, events, caller=CALLER):
    """Fills a new state directory with at least this many events, all sealed and signed."""
    dispatch = frozen(caller=caller)
    with closing(open_ledger(home)) as ledger:
        run(ledger, "first", dispatch)
        templates = [row.data for row in ledger._table.rows(1)]
        stored = ledger.operation("first")
    table = Table(connect(home.ledger), ledger.keys)
    scanner, result = ledger._scanner, stored.settled.result
    # The first operation's events again under other names, with no decoder and one commit.
    *start, settled = map(json.loads, templates)
    parsed = [decode(data) for data in templates]
    with closing(table._connection):
        for pragma in ("journal_mode = OFF", "cache_size = -200000"):
            table.execute(f"PRAGMA {pragma}")
        with table.transaction():
            while scanner.head < events:
                name = result.operation_id = digest(scanner.head)[:32]
                start[0]["called"]["request_id"] = parsed[0].called.request_id = name
                body = settled["settled"]
                body["result"]["operation_id"] = name
                body["result_digest"] = signed = record_digest("result", body["result"])
                body["receipt"] = make_receipt(ledger.keys, stored, result, signed)
                for value, event in zip([*start, settled], parsed, strict=True):
                    kind = event.WhichOneof("body")
                    value[kind]["operation_id"] = getattr(event, kind).operation_id = name
                    scanner.head = event.sequence = scanner.head + 1
                    value.update(sequence=str(scanner.head), previous=scanner.digest)
                    scanner.digest = sha256(data := canonical_record(value))
                    table.insert(event, data, scanner.digest, caller)
            table.write_head(scanner)
            table.write_checkpoint(scanner)
        table.execute("PRAGMA journal_mode = WAL")
