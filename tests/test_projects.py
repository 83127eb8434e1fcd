"""Each project of data/projects*.toml gets the verdict that its own `npm test` calls for."""

import pytest

from tests import projects


@pytest.mark.parametrize("name", projects.CASES)
def test_a_project_gets_its_verdict(daemon, checkouts, name):
    case = projects.CASES[name]
    is_shared = "needs" in case and not projects.changes_packages(case)
    root = projects.begin(checkouts / (case["needs"] if is_shared else name), case.get("needs"))
    for number, step in enumerate([case | {"commit": True}, *case.get("then", ())], 1):
        projects.change(root, step)
        try:
            projects.check(daemon, root, step)
        except AssertionError as error:
            error.add_note(f"In run {number}. {case['why']}")
            raise
