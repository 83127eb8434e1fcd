"""The seam between Cloche and the test runners: what to start, and what its outcome means."""

import json
from collections.abc import Sequence
from pathlib import Path

from cloche.runners.judging import BATCHED, TOGETHER, judge
from cloche.toolchains.images import NODE_FLAGS
from cloche.toolchains.probes import evaluating
from cloche.v1 import dispatch_pb2 as pb
from cloche_sandbox.job import ROOT, WORLD, Boot

__all__ = ["SCRIPTS", "batches", "judge", "launch"]

SCRIPTS = Path(__file__).with_name("js")

# More files save little start-up, and a change to any of them runs them all again.
BATCH_FILES = 100

_NODE = f"{ROOT}/opt/node/bin/node"
_BOOT = f"{ROOT}/opt/cloche/boot.cjs"
_PATH = f"{ROOT}/opt/node/bin:{ROOT}/usr/bin:{ROOT}/bin"


def runner_name(runner: pb.Runner) -> str:
    return pb.Runner.Name(runner).removeprefix("RUNNER_").lower()


def batches(group: pb.Group, files: Sequence[pb.TestFile], jobs: int) -> list[list[pb.TestFile]]:
    """Split `files` into those that share a sandbox."""
    if group.runner not in BATCHED:
        return [[file] for file in files]
    if group.runner in TOGETHER:
        # In the frozen order: one that followed past durations could change the verdict.
        wanted = {file.path for file in files}
        return [[file for file in group.files if file.path in wanted]] if files else []
    slots = max(jobs, 1)
    rounds = -(-len(files) // (slots * BATCH_FILES))
    count = min(slots * rounds, len(files))
    # Dealt in turn, so that files given slowest first make batches of a like length.
    return [list(files[first::count]) for first in range(count)]


def launch(
    root: str, group: pb.Group, files: Sequence[pb.TestFile], file_timeout_ms: int = 0
) -> tuple[Boot, bytes]:
    """The boot and the job's message. With no files, the runner lists those that it would run.

    A batch enforces `file_timeout_ms` on each of its files, inside the limit of its sandbox.
    """
    variables = dict(sorted(group.variables.items()))
    options = variables.get("NODE_OPTIONS", "")
    flags = NODE_FLAGS if group.runner == pb.RUNNER_NODE else ()
    variables |= {
        "PATH": _PATH,
        # On the command line these would reach children, through `process.execArgv`.
        "NODE_OPTIONS": " ".join([f'--require="{_BOOT}"', *flags, options]).rstrip(),
        "CLOCHE_NODE_OPTIONS": options,
        "CLOCHE_RUNNER": runner_name(group.runner),
        "CLOCHE_WORLD": WORLD,
    }
    # Node resolves `--require`, `--env-file` and the like as it starts, so it starts in the world.
    in_world = bool(group.node_arguments or options or "NODE_PATH" in variables)
    boot = Boot(
        root=root,
        # The preload replaces the script.
        argv=(_NODE, *group.node_arguments, _BOOT),
        env=tuple(variables.items()),
        directory=group.directory if in_world else None,
    )
    message = {
        "directory": group.directory,
        "files": [file.path for file in files],
        "arguments": list(group.runner_arguments),
        "timeout_ms": file_timeout_ms,
    }
    return boot, json.dumps(message).encode()


def typescript_probe(root: str) -> Boot:
    """Reports "false" when this Node does not strip types unasked."""
    return evaluating(root, "String(process.features.typescript ?? false)")
