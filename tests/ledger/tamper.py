"""Ways to change a ledger behind its back."""

import json
import shutil
import sqlite3
from contextlib import closing, contextmanager

from cloche.core.home import Home
from cloche.core.records import canonical, sha256
from cloche.ledger.audit import audit_ledger
from cloche.ledger.keys import Keys
from cloche.ledger.table import GUARDS, Table


@contextmanager
def editing(home):
    """Lifts the guards and puts them back, as a careful forger would."""
    with closing(sqlite3.connect(home.ledger, isolation_level=None)) as database:
        database.execute("PRAGMA synchronous = OFF")
        for name in GUARDS:
            database.execute(f"DROP TRIGGER {name}")
        yield database
        for statement in GUARDS.values():
            database.execute(statement)


def edit(home, statement, *values):
    with editing(home) as database:
        database.execute(statement, values)


def forge(home, *bodies):
    """Appends events that are well chained and, with the secret, well sealed."""
    with editing(home) as database:
        table = Table(database, Keys(home.keys))
        for body in bodies:
            last = list(table.rows(0))[-1]
            sequence = last.sequence + 1
            chained = {"sequence": str(sequence), "previous": sha256(last.data)}
            data = canonical({"version": 1, "time_unix_ms": "1"} | chained | body)
            ((kind, fields),) = [(k, v) for k, v in json.loads(data).items() if type(v) is dict]
            name = fields.get("request_id") or fields.get("workspace", "")
            labels = (sequence, "local", last.sequence, kind, fields.get("operation_id", ""), name)
            row = (*labels, table._seal("event", *labels, sha256(data)), data.decode())
            database.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            head = (sequence, table._seal("head", sequence, sha256(data)))
            database.execute("REPLACE INTO head VALUES (1, ?, ?)", head)


def findings(home):
    return audit_ledger(home.ledger, Keys(home.keys, create=False), lambda _: None).findings


def copy_of(home, directory):
    """With the ledger open, this is what a crash would leave."""
    return Home(shutil.copytree(home.root, directory))
