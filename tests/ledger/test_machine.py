"""The ledger against a plain model, through retries, crashes, rotations and backups."""

import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from cloche.core.home import Home
from cloche.core.limits import Limits
from cloche.ledger.findings import Unsound
from cloche.ledger.table import INDEXES
from cloche.v1.dispatch_pb2 import Plan
from tests.ledger.build import WORKSPACE, accepted, call, frozen, open_ledger, outcome
from tests.ledger.tamper import copy_of, edit, findings

CALLERS = ["ci", "agent"]
callers = st.sampled_from(CALLERS)
names = st.sampled_from("abcd")


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.often = mock.patch("cloche.ledger.ledger.LIMITS", Limits(checkpoint_events=5))
        self.often.start()
        self.directory = Path(tempfile.mkdtemp())
        self.home = Home(self.directory / "home")
        self.ledger = open_ledger(self.home)
        self.epochs = dict.fromkeys(CALLERS, 0)
        self.kinds = {caller: [] for caller in CALLERS}
        self.model = {}

    def teardown(self):
        self.ledger.close()
        self.often.stop()
        found = findings(self.home)
        shutil.rmtree(self.directory)
        assert found == []

    def attempt(self, legal, write, *arguments):
        if legal:
            write(*arguments)
        else:
            with pytest.raises(Unsound):
                write(*arguments)
        return legal

    def open_operation(self, name):
        known = self.model.get(name)
        return known if known and not known["result"] else None

    @rule(caller=callers, step=st.sampled_from([1, 0, 2]))
    def accept(self, caller, step):
        world = accepted(frozen(self.epochs[caller] + step, caller))
        if self.attempt(step == 1, self.ledger.accept_world, world):
            self.epochs[caller] += 1
            self.kinds[caller].append("world_accepted")

    @rule(
        caller=callers,
        name=names,
        request=names,
        step=st.sampled_from([1, 0, 1, -1]),
        late=st.booleans(),
    )
    def prepare(self, caller, name, request, step, late):
        fields = {"groups": [], "unplanned": {"first_steps": ["tsc"]}} if late else {}
        dispatch = frozen(max(0, self.epochs[caller] + step), caller, **fields)
        taken = {(each["caller"], each["request"]) for each in self.model.values()}
        fresh = name not in self.model and (caller, request) not in taken
        legal = bool(fresh and step >= 0 and dispatch.epoch)
        called = call(name, caller, request_id=request)
        if self.attempt(legal, self.ledger.commit_prepared, called, dispatch):
            self.epochs[caller] += step
            self.kinds[caller] += ["world_accepted"] * step + ["called", "prepared"]
            self.model[name] = {"caller": caller, "request": request, "dispatch": dispatch}
            self.model[name] |= {"attempts": 1, "cancelled": False, "result": None, "waits": late}

    @rule(name=names)
    def plan(self, name):
        known = self.open_operation(name)
        legal = known and known["waits"] and not known["cancelled"]
        if self.attempt(legal, self.ledger.commit_plan, name, Plan(groups=frozen().groups)):
            known["waits"] = False
            self.kinds[known["caller"]].append("planned")

    @rule(name=names)
    def retry(self, name):
        known = self.open_operation(name)
        if self.attempt(known and not known["cancelled"], self.ledger.commit_attempt, name):
            known["attempts"] += 1
            self.kinds[known["caller"]].append("attempted")

    @rule(name=names)
    def cancel(self, name):
        known = self.open_operation(name)
        if self.attempt(known, self.ledger.commit_cancel, name) and not known["cancelled"]:
            known["cancelled"] = True
            self.kinds[known["caller"]].append("cancelled")

    @rule(name=names, cancelled=st.booleans())
    def settle(self, name, cancelled):
        known = self.open_operation(name)
        verdict = "VERDICT_CANCELLED" if cancelled else "VERDICT_PASSED"
        result = outcome(name, known["dispatch"] if known else frozen(), verdict=verdict)
        legal = known and known["cancelled"] == cancelled and (cancelled or not known["waits"])
        if self.attempt(legal, self.ledger.commit_outcome, result):
            known["result"] = result
            self.kinds[known["caller"]].append("settled")

    @rule(way=st.sampled_from(["crash", "close", "backup", "drop indexes", "rotate"]))
    def reopen(self, way):
        if way == "rotate":
            self.ledger.keys.rotate()
        if way in ("crash", "backup", "rotate"):
            self.home = copy_of(self.home, Path(tempfile.mkdtemp(dir=self.directory), "home"))
        if way == "backup":
            self.home.ledger.unlink()
            self.ledger.backup(self.home.ledger)
        self.ledger.close()
        for name in INDEXES if way == "drop indexes" else ():
            edit(self.home, f"DROP INDEX {name}")
        self.ledger = open_ledger(self.home)

    @invariant()
    def agrees_with_the_model(self):
        ledger = self.ledger
        assert ledger.head == sum(map(len, self.kinds.values()))
        unsettled = [stored.called.operation_id for stored in ledger.unsettled()]
        assert unsettled == [name for name in self.model if self.open_operation(name)]
        for name, known in self.model.items():
            stored = ledger.request(known["caller"], known["request"])
            assert stored.called.operation_id == name
            assert stored.prepared.dispatch == known["dispatch"]
            assert stored.awaits_plan == known["waits"] == (not stored.dispatch.groups)
            assert (stored.attempts, stored.cancelled) == (known["attempts"], known["cancelled"])
            assert (stored.settled and stored.settled.result) == known["result"]
            assert ledger.is_settled(name) == bool(known["result"])
        for caller in CALLERS:
            world = ledger.accepted(caller, WORKSPACE)
            assert (world.epoch if world else 0) == self.epochs[caller]
            events = ledger.events(caller, 0, 2)
            events += ledger.events(caller, events[-1].sequence, 1000) if events else []
            assert [event.WhichOneof("body") for event in events] == self.kinds[caller]
            listed = ledger.operations(caller, None, 1)
            listed += ledger.operations(caller, listed[0][0], 10) if listed else []
            own = [name for name, known in self.model.items() if known["caller"] == caller]
            assert [operation.operation_id for _, operation in listed] == own[::-1]


TestLedgerMachine = LedgerMachine.TestCase
TestLedgerMachine.settings = settings(max_examples=40, stateful_step_count=40)
