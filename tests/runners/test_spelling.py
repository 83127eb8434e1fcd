"""What jest, vitest and mocha make of a call's options."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.runners.jest import JEST
from cloche.runners.mocha import MOCHA
from cloche.runners.runner import Call
from cloche.runners.vitest import VITEST
from tests.runners.trees import call_of

RUNNERS = {runner.name: runner for runner in (JEST, VITEST, MOCHA)}


def read(command):
    call = call_of(command, None)
    return RUNNERS[call.program].read(call)


@pytest.mark.parametrize(
    "command",
    [
        "jest --color=true --run-in-band --no-coverage -w2 src",
        "jest --watchAll -ic jest.config.js -- --odd.test.js",
        "vitest run --coverage.enabled --no-isolate --changed HEAD~1",
        "mocha -R dot --check-leaks --expose_gc --slow -1 test/",
    ],
)
def test_known_options_keep_a_call_split_in_any_spelling(command):
    reading = read(command)
    assert (reading.whole, reading.filtered, reading.files) == ("", False, None)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("jest --onlyFailures", "--onlyFailures"),
        ("jest -if", "-f"),
        ("vitest run --fromTheFuture=3", "--fromTheFuture"),
        ("vitest bench", "vitest bench"),
        ("mocha --dry-run", "--dry-run"),
        ("mocha -V", "-V"),
    ],
)
def test_what_cloche_does_not_know_runs_whole_and_is_named(command, named):
    assert named in read(command).whole


def test_another_command_of_vitest_is_never_carried_out_by_a_listing():
    assert read("vitest list").files == ()
    assert read("vitest run list").files is None


@pytest.mark.parametrize("command", ["jest -t a", "vitest --test-name-pattern=a", "mocha -g a"])
def test_a_filter_by_name_is_noticed(command):
    assert read(command).filtered


def test_a_letter_means_what_it_does_to_its_own_runner():
    assert not read("mocha -t 5000").filtered


@given(st.sampled_from(list(RUNNERS.values())), st.lists(st.text("-=.aitw2 é")))
def test_arguments_reach_the_runner_unchanged(runner, words):
    call = Call(runner.name, ("--expose-gc",), tuple(words), "", {}, None, (24, 0))
    reading = runner.read(call)
    assert (reading.node_arguments, reading.runner_arguments) == (("--expose-gc",), tuple(words))
