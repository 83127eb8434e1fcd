"""A run in a worktree with no dependencies, as an earlier release stored it, still opens."""

from cloche.cli.verify import verify_ledger
from tests.ledger.build import CALLER

STORED = "uninstalled"


def test_it_verifies(home):
    assert verify_ledger(home) == 0


def test_it_answers_as_it_did(ledger):
    stored = ledger.request(CALLER, "uninstalled")
    assert "Run `npm ci`" in stored.dispatch.not_installed
    assert stored.settled.result.failures[0].hint == stored.dispatch.not_installed
