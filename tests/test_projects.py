"""Each project of data/projects*.toml gets the verdict that its own `npm test` calls for."""

import pytest

from tests import projects


@pytest.mark.parametrize("name", projects.CASES)
def test_a_project_gets_its_verdict(daemon, repo, name):
    case = projects.CASES[name]
    root = repo({".git/info/exclude": "node_modules\n"}, commit=False)
    if "needs" in case:
        projects.install(root, case["needs"])
    for number, step in enumerate([case | {"commit": True}, *case.get("then", ())], 1):
        projects.change(root, step)
        try:
            projects.check(daemon, root, step)
        except AssertionError as error:
            error.add_note(f"In run {number}. {case['why']}")
            raise
