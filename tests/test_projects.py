"""Each project of data/projects*.toml gets the verdict that its own `npm test` calls for."""

import pytest

from tests import projects


@pytest.fixture(scope="module")
def checkouts(tmp_path_factory):
    return tmp_path_factory.mktemp("checkouts")


@pytest.mark.parametrize("name", projects.CASES)
def test_a_project_gets_its_verdict(daemon, checkouts, name):
    case = projects.CASES[name]
    # Reading a new `node_modules` costs more than most runs, so cases that leave it alone share it.
    is_shared = "needs" in case and not projects.changes_packages(case)
    root = projects.begin(checkouts / (case["needs"] if is_shared else name), case.get("needs"))
    for number, step in enumerate([case | {"commit": True}, *case.get("then", ())], 1):
        projects.change(root, step)
        try:
            projects.check(daemon, root, step)
        except AssertionError as error:
            error.add_note(f"In run {number}. {case['why']}")
            raise
