"""How the options of a run reach a runner: as its own words, in the job, or as variables."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from cloche.core.env import Env
from cloche.core.proto_json import Json, to_json
from cloche.runners.known import RUNNERS
from cloche.runners.node_flags import split_at_operands
from cloche.runners.node_options import node_options, option_name
from cloche.runners.runner import Reading, Runner
from cloche.v1.dispatch_pb2 import Group, RunOptions
from cloche.worlds.yarn import is_only_hook
from cloche_sandbox.job import Boot

Launch = tuple[Boot, bytes]

# Only a runner can carry these out. Each is a key of `Runner.spellings` where it does.
FLAGS = {
    "name": "--name",
    "force_exit": "--force-exit",
    "runner_arguments": "--runner-arg",
    "inspect_port": "--inspect",
}
# Through these variables, a runner or a package manager can be told to leave tests out.
_STEERING = re.compile(
    r"NODE_OPTIONS|(p?npm_config|yarn|mocha|jest|vitest|node_tape|ava|tap|jasmine|pw|pwtest)_.*",
    re.IGNORECASE,
)
# js/options.cjs gets these fields of `RunOptions`.
_IN_THE_JOB = ("name", "bail", "force_exit", "update_snapshots", "inspect_port")


def needing_a_runner(options: RunOptions) -> list[str]:
    return [name for name in FLAGS if getattr(options, name)]


def may_steer(options: RunOptions) -> bool:
    """Whether they may leave tests out in a way that Cloche cannot see."""
    return bool(options.runner_arguments) or any(map(_STEERING.fullmatch, options.env))


def lacked_by(runner: Runner, options: RunOptions) -> list[str]:
    """The flags that this runner would ignore."""
    lacked = [FLAGS[name] for name in needing_a_runner(options) if name not in runner.spellings]
    return [*lacked, "--coverage"] if options.coverage and not runner.gives_coverage else lacked


def words_for(runner: Runner, options: RunOptions) -> list[str]:
    """What the runner's own command line gains."""
    own = (
        word.format(_as_runners_join(value) if name == "name" else value)
        for name, words in runner.spellings.items()
        if (value := getattr(options, name))
        for word in words
    )
    return [*own, *options.runner_arguments]


def _as_runners_join(pattern: str) -> str:
    """A result has " > " between a suite's name and a test's, where a runner may have a space."""
    return pattern.replace(" > ", " (?:> )?")


def with_options(launch: Launch, options: RunOptions, attempt: int, *, is_whole: bool) -> Launch:
    """Adds `job.options`, which js/options.cjs reads."""
    given: Json = {name: value for name, value in to_json(options).items() if name in _IN_THE_JOB}
    if options.name:
        given["name"] = _as_runners_join(options.name)
    if options.retries:
        # A failure may yet be forgiven, and the files around it need their proof.
        given.pop("bail", None)
    if attempt:
        given["attempt"] = attempt
    if is_whole and (needing_a_runner(options) or options.update_snapshots):
        runners = RUNNERS.values()
        able = (r for r in runners if not (lacked_by(r, options) or why_refused(r, options)))
        given["words"] = {each.name: words_for(each, options) for each in able}
        given["needs_runner"] = bool(needing_a_runner(options))
    if not given:
        return launch
    return launch[0], json.dumps(json.loads(launch[1]) | {"options": given}).encode()


def with_env(launch: Launch, env: Env) -> Launch:
    """Node starts with these variables, unless the script sets them itself.

    It starts in its world, as a warm sandbox never does, so none keeps a value after the run.
    """
    if not env:
        return launch
    boot, message = launch
    variables = env.values | dict(boot.env)
    job = json.loads(message)
    if flags := env.values.get("NODE_OPTIONS"):
        # Yarn adds its hook to what it is given, and so replaces nothing.
        if not (own := variables["CLOCHE_NODE_OPTIONS"]) or is_only_hook(own):
            variables["CLOCHE_NODE_OPTIONS"] = f"{own} {flags}".lstrip()
            variables["NODE_OPTIONS"] += f" {flags}"
        if is_only_hook(job.get("variables", {}).get("NODE_OPTIONS", "")):
            job["variables"]["NODE_OPTIONS"] += f" {flags}"
            message = json.dumps(job).encode()
    return replace(boot, env=tuple(variables.items()), directory=job["directory"]), message


def why_refused(runner: Runner, options: RunOptions) -> str:
    """What this runner would do wrong with these options, if anything."""
    if not runner.is_direct:
        return ""
    if options.name and options.update_snapshots:
        return (
            "Node would drop the snapshots of the tests that --name leaves out."
            " Update whole files, without --name."
        )
    flags, operands = split_at_operands(options.runner_arguments)
    if operands or any(option_name(word) == "--test-shard" for word in flags):
        return (
            f"Under {runner.name}, --runner-arg cannot choose files."
            " Name them to `cloche test`, or use --shard."
        )
    return ""


def add_words(group: Group, reading: Reading, options: RunOptions) -> None:
    """Adds to a group what its runner makes of `words_for`."""
    if options.name:
        # Node would run the tests that match either pattern.
        given = list(node_options(group.node_arguments))
        kept = (each for each in given if option_name(each[0]) != "--test-name-pattern")
        group.node_arguments[:] = [word for each in kept for word in each]
    group.node_arguments.extend(reading.node_arguments)
    group.runner_arguments[:] = before_the_rest(group.runner_arguments, reading.runner_arguments)
    group.variables.update(reading.variables)


def before_the_rest(words: Sequence[str], added: Sequence[str]) -> list[str]:
    """What follows `--` is no option."""
    end = list(words).index("--") if "--" in words else len(words)
    return [*words[:end], *added, *words[end:]]
