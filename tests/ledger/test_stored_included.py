"""A comparison that had included paths, as an earlier release stored it, still opens."""

from cloche.cli.verify import verify_ledger
from tests.ledger.build import CALLER

STORED = "included"


def test_it_verifies(home):
    assert verify_ledger(home) == 0


def test_it_answers_as_it_did(ledger):
    assert ledger.request(CALLER, "included").settled.result.base.included == ["dist"]
