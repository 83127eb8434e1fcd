"""Cloche never passes where `npm test` fails."""

from tests.plans import differential


def test_generated_scripts_get_no_laxer_verdict(daemon, tmp_path, node, request):
    seeds = range(5) if request.config.getoption("exhaustive") else (0, 4)
    kinds = {differential.compare(daemon, tmp_path, seed, node) for seed in seeds}
    assert {"both fail", "both pass"} <= kinds
