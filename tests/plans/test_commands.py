"""Test scripts are read, never run."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.plans.commands import read_commands
from cloche.plans.programs import Unsupported, recognise
from cloche.runners.launching import runner_name


def suites(test, **scripts):
    found = [recognise(command, ()) for command in read_commands({"test": test} | scripts)]
    return [suite for suite in found if suite]


def summary(suite):
    variables = [f"{name}={value}" for name, value in suite.variables]
    words = [*variables, *suite.node_arguments, runner_name(suite.runner), *suite.runner_arguments]
    return shlex.join([*words, *suite.globs, *(f"!{each}" for each in suite.exclude)])


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("node --test", ["node"]),
        ("eslint --env mocha . && c8 --100 node --test a.js 2>&1 | tee log", ["node a.js"]),
        ("node --import tsx --test-reporter dot --test --test-only a", ["--import tsx node a"]),
        ("tsx --test a.ts", ["--import tsx node a.ts"]),
        ("node --test --test-force-exit", ["node --force-exit"]),
        ("cross-env A=1 B='x y' nyc --reporter text _mocha -R dot", ["A=1 'B=x y' mocha -R dot"]),
        ("export A=1; mocha -R ${R:-dot} $UNSET || echo jest", ["A=1 mocha -R dot"]),
        (
            "NODE_OPTIONS='--test-only --no-warnings' PATH=/x jest",
            ["NODE_OPTIONS=--no-warnings jest"],
        ),
        ("node --expose-gc node_modules/jest/bin/jest.js --watch", ["--expose-gc jest"]),
        ("pnpm exec vitest run", ["vitest run"]),
        ("istanbul cover _mocha -- -u tdd", ["mocha -u tdd"]),
        ("tape -r ./up a.js > out.tap", ["-r ./up tape a.js"]),
        ("borp -t 5 --expose-gc -p a.js -i b.js", ["node a.js '!b.js'"]),
        ("node scripts/build.js && node test/all.js", ["node test/all.js"]),
        ("A=1 npm run -s test:unit -- --ci", ["A=1 jest unit --ci"]),
        ("run-s lint test:*", ["jest unit"]),
        ("yarn test:unit --ci", ["jest unit --ci"]),
        ("node --run test:unit", ["jest unit"]),
        ("npm test --workspaces", []),
        ('echo "Error: no test specified" && exit 1', []),
    ],
)
def test_a_script_gives_its_suites(script, expected):
    found = suites(script, **{"test:unit": "jest unit", "lint": "eslint ."})
    assert list(map(summary, found)) == expected


@pytest.mark.parametrize("script", ["nyc ava", "mocha $(find test -name '*.js')"])
def test_what_cannot_be_followed_is_never_guessed(script):
    with pytest.raises(Unsupported):
        suites(script)


def test_scripts_that_call_each_other_end():
    with pytest.raises(ValueError, match="without end"):
        suites("npm run again", again="npm test && npm test")


WORDS = "node --test npm run test c8 env A=1 cd && || | ; ( ) ' \" $A -r -- mocha tape borp exec"


@given(st.lists(st.sampled_from(WORDS.split()) | st.text(max_size=3), max_size=10))
def test_any_script_is_read_or_turned_down(words):
    try:
        found = suites(" ".join(words))
    except (ValueError, Unsupported):
        return
    assert all("--test" not in suite.node_arguments[:1] for suite in found)
