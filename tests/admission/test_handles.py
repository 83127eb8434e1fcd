"""A world that was accepted can be dispatched for as long as it is stored."""

from contextlib import closing

import grpc
import pytest

from cloche.core.home import Home
from cloche.ledger.findings import Unsound
from cloche.v1.result_pb2 import VERDICT_FAILED, VERDICT_PASSED
from tests.ledger.build import accepted, frozen, open_ledger, run
from tests.support import reason, write

TEST = "require('node:test')('t', () => require('node:assert').equal(require('one'), 1));"


def test_an_earlier_world_runs_with_its_own_dependencies_and_moves_no_epoch(daemon, repo):
    files = {"a.test.js": TEST, "node_modules/one/index.js": "module.exports = 1"}
    project = repo(files | {".gitignore": "node_modules"})

    def accept():
        return daemon.call("AcceptWorld", workspace=str(project))

    def dispatch(**pins):
        return daemon.run(project, files=["a.test.js"], use_accepted_world=True, pins=pins)

    def refusal(call, *arguments, **fields):
        with pytest.raises(grpc.RpcError) as caught:
            call(*arguments, **fields)
        return reason(caught.value)

    first = accept()
    write(project, {"node_modules/one/index.js": "module.exports = 2"})
    pin = {"world_digest": first.world_digest}
    assert refusal(daemon.run, project, pins=pin) == "WORLD_MISMATCH"
    assert daemon.run(project, files=["a.test.js"]).verdict == VERDICT_FAILED
    for pins in ({"epoch": 1}, pin, pin | {"epoch": 1}):
        result = dispatch(**pins)
        assert (result.verdict, result.world_digest) == (VERDICT_PASSED, first.world_digest)
    assert daemon.call("GetOperation", operation_id=result.operation_id).dispatch.epoch == 1
    assert (dispatch().verdict, accept().epoch) == (VERDICT_FAILED, 2)

    assert refusal(dispatch, epoch=2, **pin) == "WORLD_MISMATCH"
    assert refusal(dispatch, world_digest="0" * 64) == "WORLD_MISMATCH"
    assert refusal(dispatch, epoch=3) == refusal(dispatch, epoch=0) == "EPOCH_MISMATCH"
    assert daemon.cli("verify").returncode == 0


def test_the_ledger_takes_an_earlier_epoch_only_with_the_world_that_it_had(tmp_path):
    with closing(open_ledger(Home(tmp_path))) as ledger:
        for epoch in range(1, 13):
            ledger.accept_world(accepted(frozen(epoch)))
        run(ledger, "earlier", frozen(1, earlier_world=True))
        for wrong in (
            frozen(1),
            frozen(1, world=frozen(11).world, earlier_world=True),
            frozen(1, dependencies={"manifest": "0" * 64}, earlier_world=True),
            frozen(2, caller="another", earlier_world=True),
        ):
            with pytest.raises(Unsound):
                run(ledger, "wrong", wrong)
