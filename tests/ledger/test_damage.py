"""Changed and removed events, damaged indexes, and a full disk."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.core.errors import Reason, Refusal
from cloche.core.records import canonical, to_json
from cloche.ledger.decoder import decode
from cloche.ledger.findings import Finding, Unsound
from cloche.ledger.table import GUARDS, INDEXES, Table
from tests.ledger.build import CALLER, WORKSPACE, build_ledger, call, frozen, open_ledger, run
from tests.ledger.tamper import copy_of, edit, editing, findings
from tests.support import PROJECT

NAMES = ["one", "two", "three"]
EVENTS = 10


@pytest.fixture
def closed(home):
    with closing(open_ledger(home)) as ledger:
        for name in NAMES:
            run(ledger, name)
        assert ledger.head == EVENTS
    return home


def answers(home):
    with closing(open_ledger(home)) as ledger:
        return (
            [ledger.request(CALLER, f"request-{name}") for name in NAMES],
            [ledger.operation(name) for name in NAMES],
            ledger.events(CALLER, 0, 100),
            ledger.operations(CALLER, None, 100),
            ledger.accepted(CALLER, WORKSPACE),
        )


def assert_damaged(call, *arguments, where=""):
    with pytest.raises(Refusal, match=where or None) as raised:
        call(*arguments)
    assert raised.value.reason == Reason.LEDGER_DAMAGED


def test_no_byte_of_an_event_can_change_unseen(ledger):
    run(ledger, "one")
    for row in list(ledger._table.rows(0)):
        for at in range(len(row.data)):
            changed = row.data[:at] + bytes([row.data[at] ^ 1]) + row.data[at + 1 :]
            with pytest.raises(Unsound, match=f"event {row.sequence}: changed"):
                ledger._table.check_seal(row._replace(data=changed))


@pytest.mark.parametrize("sequence", range(1, EVENTS + 1))
@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM events",
        """UPDATE events SET event = replace(event, '"time_unix_ms":"1', '"time_unix_ms":"2')""",
        "UPDATE events SET event = substr(event, 1, 40) || x'ff' || substr(event, 42)",
    ],
)
def test_a_changed_or_removed_event_is_found(closed, statement, sequence):
    edit(closed, f"{statement} WHERE sequence = ?", sequence)
    assert findings(closed)[0].sequence == sequence
    assert_damaged(answers, closed)


@pytest.mark.parametrize("column", ["caller", "follows", "kind", "operation_id", "name", "seal"])
@pytest.mark.parametrize("value", ["x", b"\xff", 7])
def test_a_changed_label_is_found(closed, column, value):
    edit(closed, f"UPDATE events SET {column} = ? WHERE sequence = 5", value)
    assert [(f.finding, f.sequence) for f in findings(closed)] == [(Finding.CHANGED, 5)]
    assert_damaged(answers, closed)


def test_an_old_event_is_checked_when_read_and_then_writes_stop(closed):
    edit(closed, "UPDATE events SET event = replace(event, 'PASSED', 'FAILED') WHERE sequence = 4")
    with closing(open_ledger(closed)) as ledger:
        run(ledger, "four")
        assert_damaged(ledger.operation, "one", where="event 4")
        assert_damaged(ledger.commit_prepared, call("five"), frozen(), where="event 4")
        assert ledger.operation("two").settled


def test_a_removed_outcome_does_not_make_its_operation_run_again(closed):
    edit(closed, "DELETE FROM events WHERE sequence = 4")
    with closing(open_ledger(closed)) as ledger:
        assert ledger.unsettled() == []
        assert_damaged(ledger.request, CALLER, "request-one")


def test_a_cut_tail_is_found_after_a_crash_too(ledger, home, tmp_path):
    run(ledger, "one")
    crashed = copy_of(home, tmp_path / "crashed")
    edit(crashed, "DELETE FROM events WHERE sequence = 4")
    assert [(f.finding, f.sequence) for f in findings(crashed)] == [(Finding.MISSING, 4)]
    assert_damaged(open_ledger, crashed, where="event 4")


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM checkpoint",
        "DELETE FROM head",
        "DELETE FROM events; DELETE FROM checkpoint; DELETE FROM head",
        "DELETE FROM events WHERE sequence > 7; UPDATE head SET sequence = 7",
        "UPDATE checkpoint SET envelope = replace(envelope, 'eyJk', 'eyJl')",
        "DROP TABLE head",
        "PRAGMA user_version = 2",
    ],
)
def test_the_checkpoint_the_head_and_the_format_are_checked(closed, script):
    with editing(closed) as database:
        database.executescript(script)
    assert findings(closed)
    assert_damaged(open_ledger, closed)


@pytest.mark.parametrize("size", [0, 50, 5000])
def test_a_truncated_file_is_not_a_fresh_start(closed, size):
    closed.ledger.write_bytes(closed.ledger.read_bytes()[:size])
    assert findings(closed)
    assert_damaged(open_ledger, closed)


def test_a_damaged_schema_is_named(closed):
    closed.ledger.write_bytes(closed.ledger.read_bytes().replace(b"NOT NULL", b"NOT \xceULL"))
    assert [each.finding for each in findings(closed)] == [Finding.BAD_DATABASE]
    assert_damaged(open_ledger, closed)


def test_sql_cannot_change_an_event_and_lifted_guards_cause_a_whole_scan(closed):
    with closing(sqlite3.connect(closed.ledger, isolation_level=None)) as database:
        for statement in ("DELETE FROM events", "UPDATE events SET name = ''"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                database.execute(statement)
        for name in GUARDS:
            database.execute(f"DROP TRIGGER {name}")
        database.execute("DELETE FROM events WHERE sequence = 2")
    assert_damaged(open_ledger, closed, where="event 2")


def test_a_built_ledger_is_sound(home):
    build_ledger(home, 100)
    with closing(open_ledger(home)) as ledger:
        assert ledger.head == 100
        assert len(ledger.operations(CALLER, None, 100)) == 33
    assert findings(home) == []


def test_dropped_indexes_are_rebuilt(closed):
    before = answers(closed)
    for name in INDEXES:
        edit(closed, f"DROP INDEX {name}")
    assert findings(closed) == []
    assert answers(closed) == before


@pytest.mark.parametrize(
    ("index", "wrong"),
    [
        ("by_operation", "(replace(replace(operation_id, 'one', 'x'), 'two', 'one'))"),
        ("by_operation", "(operation_id) WHERE operation_id != 'one'"),
        ("by_caller", "(caller) WHERE sequence != 4"),
        ("by_name", "(name, kind, caller) WHERE name NOT IN ('', 'request-two')"),
        ("by_name", "(name, kind, caller) WHERE kind = 'called'"),
    ],
)
def test_an_index_with_a_wrong_or_lost_entry_is_not_believed(closed, index, wrong):
    before = answers(closed)
    with editing(closed) as database:
        database.execute(f"DROP INDEX {index}")
        database.execute(f"CREATE INDEX {index} ON events {wrong}")
        database.execute("PRAGMA writable_schema = ON")
        database.execute("UPDATE sqlite_master SET sql = ? WHERE name = ?", (INDEXES[index], index))
    assert {each.finding for each in findings(closed)} == {Finding.BAD_INDEX}
    assert answers(closed) == before
    assert findings(closed) == []


@pytest.mark.parametrize("crash", [False, True])
def test_opening_reads_only_the_tail(home, tmp_path, monkeypatch, crash):
    build_ledger(home, 300)
    if crash:
        with closing(open_ledger(home)) as ledger:
            for number in range(50):
                run(ledger, f"later{number}")
            home = copy_of(home, tmp_path / "crashed")
    read, check = [], Table.check_seal
    monkeypatch.setattr(Table, "check_seal", lambda *args: check(*args) or read.append(args))
    open_ledger(home).close()
    assert 1 <= len(read) <= (70 if crash else 1)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2**40) | st.sampled_from(["", "1", "01", "٣", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("operation_id"), inner),
)


@given(st.sampled_from(["version", "sequence", "previous", "cancelled", "called"]), JSON)
def test_the_decoder_accepts_only_what_it_would_write(key, value):
    valid = {"version": 1, "sequence": "1", "previous": "0" * 64, "time_unix_ms": "1"}
    data = canonical(valid | {"cancelled": {"operation_id": "x"}, key: value})
    try:
        event = decode(data)
    except Unsound:
        return
    assert canonical(to_json(event)) == data
    with pytest.raises(Unsound, match="RFC 8785"):
        decode(data + b" ")


def test_a_full_disk_refuses_and_loses_nothing(tmp_path):
    script = 'mount -t tmpfs -o size=2m none "$1" && exec "$2" -m tests.ledger.full_disk "$1"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    done = subprocess.run(
        [*command, tmp_path, sys.executable], cwd=PROJECT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "is sound: 7 events, 2 outcomes" in done.stdout
