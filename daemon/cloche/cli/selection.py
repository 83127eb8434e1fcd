"""The options that say what to run, which `cloche test` and `cloche plan` share."""

import argparse
import os

from cloche.cli import options
from cloche.client.runs import Options
from cloche.core.signing import KEY_VARIABLE
from cloche.v1 import dispatch_pb2

RUNNERS = [name.removeprefix("RUNNER_").lower() for name in dispatch_pb2.Runner.keys()[1:]]
LONGEST_S = 4_000_000  # Times travel as 32-bit milliseconds.


def seconds(argument: str) -> float:
    if not 0 < float(argument) <= LONGEST_S:
        raise argparse.ArgumentTypeError(f"give a time above 0 and at most {LONGEST_S} seconds")
    return float(argument)


def script_name(argument: str) -> str:
    # `--script "$UNSET"` must not pass for the `test` script.
    if not argument:
        raise argparse.ArgumentTypeError("name one of the scripts in package.json")
    return options.text(argument)


def name_pattern(argument: str) -> str:
    # `--name "$UNSET"` must not pass for the whole suite.
    if not argument:
        raise argparse.ArgumentTypeError("give a part of a test's name")
    return options.text(argument)


def revision(argument: str) -> str:
    # `--base "$UNSET"` must not pass for a run with nothing to compare.
    if not argument:
        raise argparse.ArgumentTypeError("name a commit, such as HEAD or main")
    return options.text(argument)


def shard(argument: str) -> tuple[int, int]:
    number, _, count = argument.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 0 < int(number) <= int(count) < 2**32):
        raise argparse.ArgumentTypeError("give K/N with K from 1 to N, such as 2/3")
    return int(number), int(count)


def retries(argument: str) -> int:
    return 0 if argument == "0" else options.count(argument)


def variable(argument: str) -> tuple[str, str]:
    """No error shows the value, which may be a secret."""
    name, has_value, value = argument.partition("=")
    if not has_value and name == KEY_VARIABLE:
        raise argparse.ArgumentTypeError(f"a test that had {name} could sign its own receipt")
    if not has_value and name not in os.environ:
        raise argparse.ArgumentTypeError(f"{name!r} is not set. Set it, or write NAME=VALUE")
    try:
        return options.text(name), (value if has_value else os.environ[name]).encode().decode()
    except UnicodeError:
        raise argparse.ArgumentTypeError(f"the value of {name!r} is not UTF-8") from None


def add_options(
    parser: argparse.ArgumentParser,
) -> tuple["argparse._ArgumentGroup", "argparse._ArgumentGroup"]:
    """Returns the groups "what to run" and "how to run it", for a command to add its own to."""
    parser.usage = f"{parser.prog} [FILE|DIR|GLOB ...] [OPTION ...]"
    text = options.text
    add = parser.add_argument
    add("patterns", nargs="*", type=text, metavar="FILE|DIR|GLOB", help="default: the whole suite")

    what = parser.add_argument_group("what to run")
    add = what.add_argument
    add("-t", "--name", type=name_pattern, metavar="PATTERN", help="only tests whose name matches")
    add("--failed", action="store_true", help="only the files that failed in the last run")
    add("--shard", type=shard, metavar="K/N", help="only the Kth of N shares of the files")
    add("--script", type=script_name, metavar="NAME", help="a package's script, in place of test")
    add("--checks", action="store_true", help="also run its linters and type checks")
    add("--rev", type=text, default="", help="a commit, in place of the working tree")
    add("--include", type=text, action="append", metavar="PATH", help="add an ignored path")
    add("--reuse", choices=("files", "functions"), help="what a pass is reused on (default: files)")
    add("--coverage", action="store_true", help="also measure what the tests run of the source")
    add("--fresh", action="store_true", help="reuse no earlier pass or build")

    how = parser.add_argument_group("how to run it")
    add = how.add_argument
    add("--node", type=text, metavar="PATH", help="default: the node on PATH")
    add("--runner", choices=RUNNERS, metavar="NAME", help=", ".join(RUNNERS))
    add("--profile", type=text, default="", metavar="NAME", help="the sandbox profile")
    add("--timeout", type=seconds, metavar="SECONDS", help="for each file")
    add("--env", type=variable, action="append", metavar="NAME[=VALUE]", help="pass a variable")
    add("--runner-arg", type=text, action="append", metavar="ARG", help="as in --runner-arg=--seed")
    add("--force-exit", action="store_true", help="end a file that leaves handles open")
    add("--retries", type=retries, default=0, metavar="N", help="run a failed file again")
    add("--repeat", type=options.count, default=0, metavar="N", help="run each file N times")
    add("--fleet", action="store_true", help="run the files on the fleet")
    add("--upload", action=argparse.BooleanOptionalAction, help="send the snapshot to --daemon")
    return what, how


def chosen(arguments: argparse.Namespace) -> Options:
    return Options(
        patterns=arguments.patterns,
        script=arguments.script,
        checks=arguments.checks,
        name=arguments.name,
        failed=arguments.failed,
        shard=arguments.shard,
        env=dict(arguments.env or ()),
        runner_arguments=arguments.runner_arg or (),
        force_exit=arguments.force_exit,
        retries=arguments.retries,
        repeat=arguments.repeat,
        rev=arguments.rev,
        include=arguments.include or (),
        fresh=arguments.fresh,
        reuse=arguments.reuse,
        coverage=arguments.coverage,
        node=arguments.node,
        runner=arguments.runner,
        profile=arguments.profile,
        timeout_s=arguments.timeout,
        fleet=arguments.fleet,
    )
