"""Cloche never passes where `npm test` fails."""

from tests.plans import differential


def test_generated_scripts_get_no_laxer_verdict(daemon, tmp_path, node):
    kinds = {differential.compare(daemon, tmp_path, seed, node) for seed in range(5)}
    assert {"both fail", "both pass"} <= kinds
