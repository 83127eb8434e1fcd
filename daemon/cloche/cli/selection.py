"""The options that say what to run, which `cloche test` and `cloche plan` share."""

import argparse

from cloche.cli import options
from cloche.client.runs import Options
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
    add("--script", type=script_name, metavar="NAME", help="a package's script, in place of test")
    add("--checks", action="store_true", help="also run its linters and type checks")
    add("--rev", type=text, default="", help="a commit, in place of the working tree")
    add("--include", type=text, action="append", metavar="PATH", help="add an ignored path")
    add("--fresh", action="store_true", help="reuse no earlier pass or build")

    how = parser.add_argument_group("how to run it")
    add = how.add_argument
    add("--node", type=text, metavar="PATH", help="default: the node on PATH")
    add("--runner", choices=RUNNERS, metavar="NAME", help=", ".join(RUNNERS))
    add("--profile", type=text, default="", metavar="NAME", help="the sandbox profile")
    add("--timeout", type=seconds, metavar="SECONDS", help="for each file")
    add("--fleet", action="store_true", help="run the files on the fleet")
    add("--upload", action=argparse.BooleanOptionalAction, help="send the snapshot to --daemon")
    return what, how


def chosen(arguments: argparse.Namespace) -> Options:
    return Options(
        patterns=arguments.patterns,
        script=arguments.script,
        checks=arguments.checks,
        rev=arguments.rev,
        include=arguments.include or (),
        fresh=arguments.fresh,
        node=arguments.node,
        runner=arguments.runner,
        profile=arguments.profile,
        timeout_s=arguments.timeout,
        fleet=arguments.fleet,
    )
