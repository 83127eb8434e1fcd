"""Plans that an earlier release stored still open, whole."""

from cloche.cli.verify import verify_ledger
from cloche.core.groups import name_of
from cloche.v1 import result_pb2 as pb
from cloche.v1.dispatch_pb2 import Plan
from tests.ledger.build import CALLER, frozen

STORED = "plans"


def test_it_verifies(home, capsys):
    assert verify_ledger(home) == 0
    assert "3 outcomes, 1 not settled" in capsys.readouterr().out


def test_it_answers_as_it_did(ledger):
    built, whole, broken = (ledger.request(CALLER, name) for name in ("built", "whole", "broken"))
    groups = built.dispatch.groups
    assert [name_of(group.files[0]) for group in groups] == ["dist/a.js", "dist/a.js #2"]
    assert groups[0].layer.source not in ("", built.dispatch.world.manifest)
    assert (built.settled.result.not_run, built.settled.result.whole_suite) == (["eslint ."], True)
    assert whole.dispatch.groups[0].command == ["npm", "run", "other"]
    assert "absent" in broken.dispatch.steps[0].output
    assert broken.settled.result.verdict == pb.VERDICT_FAILED


def test_a_run_that_waited_for_its_plan_can_take_one(ledger):
    (stored,) = ledger.unsettled()
    assert stored.dispatch.unplanned.first_steps == ["sleep 100"]
    planned = ledger.commit_plan(stored.called.operation_id, Plan(groups=frozen().groups))
    assert planned.dispatch.groups == frozen().groups
