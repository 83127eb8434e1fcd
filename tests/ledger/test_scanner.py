"""Every finding, for a candidate and for stored history."""

import pytest

from cloche.core.errors import Reason, Refusal
from cloche.core.records import record_digest, to_json
from cloche.ledger.findings import Finding as F
from cloche.ledger.findings import Unsound
from cloche.ledger.ledger import Ledger
from cloche.v1 import result_pb2
from tests.ledger.build import accepted, call, digest, frozen, open_ledger, outcome, run
from tests.ledger.tamper import findings, forge

NOW = frozen(2)
LATE = frozen(2, groups=[], unplanned={"first_steps": ["tsc"]})
ONCE = frozen(2, effect_class="EFFECT_CLASS_AT_MOST_ONCE", capabilities={})
REFERENCE = {"uri": "u", "sha256": digest(""), "size_bytes": 1, "how_to_read": "h"}


def called(name, **fields):
    return {"called": to_json(call(name, **fields))}


def prepared(name, dispatch=NOW, **changes):
    value = to_json(dispatch) | changes
    value = {key: item for key, item in value.items() if item is not None}
    fields = {"dispatch": value, "dispatch_digest": record_digest("dispatch", value)}
    return {"prepared": {"operation_id": name} | fields}


def settled(name, dispatch=NOW, stated=None, **fields):
    result = outcome(name, dispatch, **fields)
    values = {"result": to_json(result), "result_digest": stated or record_digest("result", result)}
    return {"settled": {"operation_id": name, "receipt": "{}"} | values}


def planned(name, stated=None):
    plan = {"groups": to_json(NOW)["groups"]}
    digest = stated or record_digest("plan", plan)
    return {"planned": {"operation_id": name, "plan": plan, "plan_digest": digest}}


def attempted(name, attempt=2):
    return {"attempted": {"operation_id": name, "attempt": attempt}}


def cancelled(name):
    return {"cancelled": {"operation_id": name}}


def world(epoch):
    return {"world_accepted": to_json(accepted(frozen(epoch)))}


def t1(dispatch=NOW, **changes):
    return [called("new"), prepared("new", dispatch, **changes)]


CASES = [
    (F.DUPLICATE_EVENT, [attempted("open") | {"sequence": "1"}]),
    (F.DUPLICATE_EVENT, [attempted("open"), attempted("open")]),
    (F.DUPLICATE_EVENT, [cancelled("stopped")]),
    (F.DUPLICATE_CALL, [called("new", request_id="request-done", request_digest=digest("done"))]),
    (F.DUPLICATE_DISPATCH, [prepared("open")]),
    (F.DUPLICATE_DISPATCH, [prepared("done")]),
    (F.DUPLICATE_OPERATION, [called("done", request_id="another")]),
    (F.DUPLICATE_OUTCOME, [settled("done")]),
    (F.CALL_WITHOUT_DISPATCH, [called("new")]),
    (F.CALL_WITHOUT_DISPATCH, [called("new"), cancelled("open")]),
    (F.DISPATCH_WITHOUT_CALL, [prepared("new")]),
    (F.DISPATCH_WITHOUT_CALL, [called("new"), prepared("other")]),
    (F.OUTCOME_WITHOUT_DISPATCH, [settled("new")]),
    (F.ATTEMPT_WITHOUT_DISPATCH, [attempted("new")]),
    (F.CANCEL_WITHOUT_DISPATCH, [cancelled("new")]),
    (F.PLAN_WITHOUT_DISPATCH, [planned("new")]),
    (F.DUPLICATE_EVENT, [planned("open")]),
    (F.DUPLICATE_EVENT, [*t1(LATE), planned("new"), planned("new")]),
    (F.OUT_OF_ORDER, [*t1(LATE), cancelled("new"), planned("new")]),
    (F.OUT_OF_ORDER, [*t1(LATE), settled("new", LATE)]),
    (F.DIGEST_MISMATCH, [*t1(LATE), planned("new", digest("other"))]),
    (F.AFTER_OUTCOME, [planned("done")]),
    (F.AFTER_OUTCOME, [attempted("done")]),
    (F.AFTER_OUTCOME, [cancelled("done")]),
    (F.OUT_OF_ORDER, [attempted("open", 3)]),
    (F.OUT_OF_ORDER, [attempted("stopped")]),
    (F.OUT_OF_ORDER, [attempted("once")]),
    (F.OUT_OF_ORDER, [settled("stopped")]),
    (F.OUT_OF_ORDER, [settled("open", verdict="VERDICT_CANCELLED")]),
    (F.OUT_OF_ORDER, [world(4)]),
    (F.REQUEST_CONFLICT, [called("new", request_id="request-done")]),
    (F.IDENTITY_CONFLICT, t1(caller="another")),
    (F.IDENTITY_CONFLICT, t1(frozen(1), epoch=2)),
    (F.IDENTITY_CONFLICT, t1(dependencies={"manifest": digest("other")})),
    (F.IDENTITY_CONFLICT, [settled("open", dispatch_digest=digest("other"))]),
    (F.IDENTITY_CONFLICT, [settled("open", world_digest=digest("other"))]),
    (F.IDENTITY_CONFLICT, [settled("open", operation_id="once")]),
    (F.IDENTITY_CONFLICT, [settled("once", ONCE, archives=[REFERENCE])]),
    (F.EPOCH_GOES_BACK, [world(2)]),
    (F.EPOCH_GOES_BACK, t1(frozen(1))),
    (F.BROKEN_CHAIN, [attempted("open") | {"previous": digest("other")}]),
    (F.BROKEN_CHAIN, [attempted("open") | {"sequence": "99"}]),
    (F.UNKNOWN_VERSION, [attempted("open") | {"version": 2}]),
    (F.UNKNOWN_VERSION, t1(version=2)),
    (F.UNKNOWN_FIELD, [attempted("open") | {"extra": 1}]),
    (F.UNKNOWN_FIELD, t1(wholeSuite=True)),
    (F.UNKNOWN_VALUE, t1(effect_class="EFFECT_CLASS_NEW")),
    (F.UNKNOWN_VALUE, t1(effect_class=1)),
    (F.MISSING_FIELD, t1(backend=None)),
    (F.BAD_DIGEST, t1(profile_digest=digest("").upper())),
    (F.DIGEST_MISMATCH, t1(world_digest=digest("other"))),
    (F.DIGEST_MISMATCH, [settled("open", stated=digest("other"))]),
    (F.MALFORMED, t1(fresh=False)),
    (F.MALFORMED, t1(deadline_ms="1")),
    (F.MALFORMED, t1(deadline_ms=2**32)),
    (F.MALFORMED, t1(groups=[])),
]


@pytest.fixture
def history(ledger):
    run(ledger, "done")
    for name, dispatch in {"open": NOW, "stopped": NOW, "once": ONCE}.items():
        ledger.commit_prepared(call(name), dispatch)
    ledger.commit_cancel("stopped")
    return ledger


@pytest.fixture
def verbatim(monkeypatch):
    """Lets a candidate override the fields that the ledger itself fills in."""

    class Overriding(dict):
        def __or__(self, filled):
            return filled | dict(self)

    append = Ledger._append
    monkeypatch.setattr(Ledger, "_append", lambda *args: append(*args[:2], Overriding(args[2])))


@pytest.mark.parametrize(("finding", "bodies"), CASES)
def test_a_bad_candidate_is_named_and_harms_nothing(history, home, verbatim, finding, bodies):
    before = history.head, history.unsettled()
    with pytest.raises(Unsound) as raised:
        history._commit(*bodies)
    assert raised.value.finding == finding
    assert (history.head, history.unsettled()) == before
    run(history, "new", frozen(3))
    assert findings(home) == []


@pytest.mark.parametrize(("finding", "bodies"), CASES)
def test_bad_history_is_named_with_its_place(history, home, finding, bodies):
    history.close()
    forge(home, *bodies)
    (found,) = findings(home)
    assert found.finding == finding
    assert history.head < found.sequence <= history.head + len(bodies)
    with pytest.raises(Refusal, match=str(found)) as raised:
        open_ledger(home)
    assert raised.value.reason == Reason.LEDGER_DAMAGED


def test_a_refused_t1_moves_no_epoch(history):
    with pytest.raises(Unsound, match=F.DUPLICATE_CALL):
        history.commit_prepared(call("done"), frozen(3))
    assert history.accepted(NOW.caller, NOW.workspace) == accepted(NOW)


def test_a_field_from_a_newer_peer_is_not_silently_dropped(history):
    result = outcome("open", NOW)
    result.counts.MergeFromString(b"\xf8\x7f\x01")
    with pytest.raises(Unsound, match=F.UNKNOWN_FIELD):
        history.commit_outcome(result)


@pytest.mark.parametrize(
    ("finding", "fields"),
    [
        (F.UNKNOWN_VALUE, {"verdict": 99}),
        (F.MISSING_FIELD, {"verdict": 0}),
        (F.RESULT_TOO_LARGE, {"failures": [result_pb2.Failure(message="\0" * 11_000)]}),
    ],
)
def test_a_bad_result_is_refused(history, finding, fields):
    with pytest.raises(Unsound, match=finding):
        history.commit_outcome(outcome("open", NOW, **fields))
    assert not history.is_settled("open")


def test_what_is_stored_is_a_snapshot(ledger):
    dispatch = frozen()
    stored = ledger.commit_prepared(call("one"), dispatch)
    dispatch.backend = "changed"
    assert stored.prepared.dispatch == frozen()
