"""Recognises a test runner in a command, behind whatever wraps it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from cloche.plans.commands import UNKNOWN, Command, program, take_assignments
from cloche.plans.suites import Suite
from cloche.runners.node_options import (
    is_reserved,
    is_reserved_variable,
    node_options,
    option_name,
    split_node_options,
)
from cloche.v1 import dispatch_pb2 as pb

_CONFIGURED = {
    "mocha": pb.RUNNER_MOCHA,
    "_mocha": pb.RUNNER_MOCHA,
    "jest": pb.RUNNER_JEST,
    "vitest": pb.RUNNER_VITEST,
}
_NODES = {"node": (), "tsx": ("--import", "tsx"), "ts-node": ("--require", "ts-node/register")}
UNSUPPORTED = frozenset(
    {"ava", "tap", "uvu", "jasmine", "karma", "lab", "qunit", "nodeunit", "vows", "brittle"}
    | {"react-scripts", "playwright", "cypress", "jasmine-node", "aegir", "tapzero"}
)
_KNOWN = {*_CONFIGURED, *_NODES, *UNSUPPORTED, "tape", "borp"}
_WRAPPERS = {"c8", "nyc", "istanbul", "covert", "npx", "pnpx", "yarn", "pnpm", "dotenv", "time"}
_BORP_VALUED = re.compile(
    r"-[pctXiPr]|--(pattern|concurrency|timeout|coverage-exclude|ignore|post-compile|reporter"
    r"|lines|branches|functions|statements)"
)
_TAPE_VALUED = re.compile(r"-[ri]|--(require|import|ignore|ignore-pattern)")
_OPAQUE = re.compile(r"(ba|z)?sh|.*\.(sh|py)|make|just|gulp|grunt|python3?|cargo|go|deno|bun")
_TESTING = re.compile(r"test|spec|e2e|integration", re.IGNORECASE)
_WATCHING = re.compile(r"--watch(All)?(=.*)?|--ui")


class Unsupported(Exception):
    """The command runs tests in a way that Cloche cannot follow."""


def _options(words: Sequence[str], valued: re.Pattern[str]) -> list[tuple[str, str]]:
    """(option, value) pairs. A word that is no option has the name ""."""
    pairs, rest = [], iter(words)
    for word in rest:
        name, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        pairs.append((name, next(rest, "") if valued.fullmatch(name) and not equals else value))
    return pairs


def _borp(words: Sequence[str], configured: Sequence[str]) -> Suite:
    options = _options(words, _BORP_VALUED)

    def values(*names: str) -> list[str]:
        return [value for name, value in options if name in names]

    files = [*values(""), *configured] or values("-p", "--pattern") or ["**/*.test.{cjs,mjs,js}"]
    return Suite(
        pb.RUNNER_NODE,
        globs=tuple(files),
        exclude=tuple(values("-i", "--ignore")),
        launcher_arguments=("--expose-gc",) if values("--expose-gc") else (),
    )


def _tape(words: Sequence[str]) -> Suite:
    options = _options(words, _TAPE_VALUED)
    preloads = [pair for pair in options if pair[0] in ("-r", "--require", "--import")]
    return Suite(
        pb.RUNNER_TAPE,
        globs=tuple(value for name, value in options if not name),
        exclude=tuple(value for name, value in options if name == "--ignore-pattern"),
        node_arguments=tuple(word for pair in preloads for word in pair),
    )


def _node(name: str, words: Sequence[str], borp_files: Sequence[str]) -> Suite | None:
    kept = list(_NODES[name])
    given, rest = set(), list(words)
    globs = []
    for option in node_options(words):
        word = option[0]
        if word.startswith("-"):
            given.add(option_name(word))
            kept += () if is_reserved(word) or option_name(word) == "--tsconfig" else option
        elif "--test" in given:
            globs.append(word)
        else:
            break
        del rest[: len(option)]
    if "--test" in given:
        forced = ("--force-exit",) if "--test-force-exit" in given else ()
        return Suite(pb.RUNNER_NODE, (*globs,), node_arguments=(*kept,), runner_arguments=forced)
    if not rest or given & {"-e", "-p", "--eval", "--print", "-c", "--check"}:
        return None
    if "node_modules/" in rest[0]:
        inner = _suite(rest, borp_files)
        return inner and replace(inner, node_arguments=(*kept, *inner.node_arguments))
    if not re.search("test|spec", rest[0], re.IGNORECASE):
        return None
    return Suite(pb.RUNNER_NODE, (rest[0],), node_arguments=(*kept,), guessed=True)


def _suite(words: Sequence[str], borp_files: Sequence[str]) -> Suite | None:
    name, rest = program(words[0]), words[1:]
    if name in UNSUPPORTED:
        raise Unsupported(f"its test script runs {name}, which is not one of Cloche's runners")
    if name in _CONFIGURED:
        arguments = tuple(word for word in rest if not _WATCHING.fullmatch(word))
        return Suite(_CONFIGURED[name], runner_arguments=arguments)
    if name in _NODES:
        return _node(name, rest, borp_files)
    return _tape(rest) if name == "tape" else _borp(rest, borp_files) if name == "borp" else None


def _unwrapped(words: Sequence[str], variables: dict[str, str]) -> list[str]:
    if program(words[0]) not in _WRAPPERS and "exec" not in words[1:2]:
        return list(words)
    for index, word in enumerate(words):
        if program(word) in _KNOWN or word == "cross-env":
            rest = take_assignments(words[index:], variables)
            # istanbul has "--" before the runner's own arguments.
            return [each for each in rest if each != "--"]
    return []


def _safe_options(text: str) -> str:
    options = [each for each in node_options(split_node_options(text)) if not is_reserved(each[0])]
    return " ".join(f'"{word}"' if " " in word else word for each in options for word in each)


def hides_tests(command: Command) -> bool:
    """Whether it seems to run tests through a program that Cloche cannot see into."""
    opaque = _OPAQUE.fullmatch(program(command.words[0]))
    return bool(opaque and _TESTING.search(" ".join(command.words)))


def runs_tests(command: Command) -> bool:
    try:
        suite = recognise(command, ())
    except Unsupported:
        return True
    return hides_tests(command) or bool(suite and not suite.guessed)


def recognise(command: Command, borp_files: Sequence[str]) -> Suite | None:
    """The suite that a command runs. None for a linter, a compiler and the like."""
    variables = dict(command.variables)
    words = _unwrapped(command.words, variables)
    suite = _suite(words, borp_files) if words else None
    if suite is None:
        return None
    if any(UNKNOWN in word for word in words):
        raise Unsupported("its test script needs a shell to know its arguments")
    if "NODE_OPTIONS" in variables:
        variables["NODE_OPTIONS"] = _safe_options(variables["NODE_OPTIONS"])
    allowed = [(name, value) for name, value in variables.items() if not is_reserved_variable(name)]
    return replace(
        suite, variables=tuple(allowed), unquoted=command.unquoted, directory=command.directory
    )
