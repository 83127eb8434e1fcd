"""Runs with services, Git and the later runners, as an earlier release stored them, still open."""

from cloche.cli.verify import verify_ledger
from cloche.v1 import dispatch_pb2 as pb
from tests.ledger.build import CALLER

STORED = "services"


def test_it_verifies(home):
    assert verify_ledger(home) == 0


def test_it_answers_as_it_did(ledger):
    names = "served", "looked", "unprepared", "reported", "others", "browsed"
    served, looked, unprepared, reported, others, browsed = (
        ledger.request(CALLER, name) for name in names
    )
    postgres, redis = served.dispatch.recipes
    assert (postgres.server.ports, redis.server.stop_signal) == ([5432], "SIGTERM")
    (group,) = served.dispatch.groups
    assert group.services[0].prepare == "redis-cli SET a 1"
    assert all((group.service_data, group.layer.git, served.dispatch.git.commit))
    assert all((served.dispatch.saw_git, served.settled.result.saw_git, looked.dispatch.saw_git))
    assert unprepared.settled.result.error.reason == "SERVICE_FAILED"
    (group,) = reported.dispatch.groups
    assert (group.report, group.report_files) == ("junit", ["out.xml"])
    runners = {group.runner for each in (others, browsed) for group in each.dispatch.groups}
    assert runners == {pb.RUNNER_AVA, pb.RUNNER_TAP, pb.RUNNER_JASMINE, pb.RUNNER_PLAYWRIGHT}
    assert "CHROME_BIN" in browsed.dispatch.recipes[0].variables
