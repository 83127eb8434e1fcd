"""What a sandbox starts in order to run a group's files, or to list them."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cloche.core.groups import services_of
from cloche.runners.known import DEFAULT, RUNNERS
from cloche.runners.runner import Sharing
from cloche.toolchains.images import NODE, NODE_FLAGS, SCRIPTS_DIRECTORY
from cloche.v1 import dispatch_pb2 as pb
from cloche_sandbox.job import ROOT, WORLD, Boot

SCRIPTS = Path(__file__).with_name("js")

# More files save little start-up, and each takes on inputs from the earlier ones.
BATCH_FILES = 100
# With a variable that starts so, Node, its loader or its libraries may read a file as they start.
READ_AT_START = ("LD_", "NODE_PATH", "NODE_ICU", "NODE_EXTRA", "OPENSSL_", "SSL_", "ICU_")

_BOOT = f"{ROOT}/{SCRIPTS_DIRECTORY}/boot.cjs"
_PATH = f"{ROOT}/opt/node/bin:{ROOT}/usr/bin:{ROOT}/bin"
# A package manager sets these, and Node reads none as it starts. They come with the job, so that
# one warm sandbox can serve any package.
_LATE_VARIABLE = re.compile(
    r"(npm|pnpm)_.*|(PNPM|YARN|BERRY|TURBO|NX|WIREIT)_.*|PATH|NODE|INIT_CWD|PROJECT_CWD|COLOR|EDITOR"
)
# With only these options Node reads nothing of the world as it starts, and so can start early.
_READS_NOTHING = re.compile(
    r"--(test-timeout|max[-_]old[-_]space[-_]size|stack-trace-limit)=\d+|--expose[-_]gc"
    r"|--test-name-pattern=.*"
    r"|--(enable-source-maps|no-warnings|no-deprecation|trace-warnings|experimental-vm-modules)"
)


def shares_a_realm(group: pb.Group) -> bool:
    return RUNNERS[group.runner].sharing is Sharing.REALM and not group.isolate


def batches(group: pb.Group, files: Sequence[pb.TestFile], jobs: int) -> list[list[pb.TestFile]]:
    """Split `files` into those that share a sandbox."""
    sharing = RUNNERS[group.runner].sharing
    if sharing is Sharing.NOTHING or group.command or group.isolate:
        return [[file] for file in files]
    if sharing is Sharing.REALM:
        # They keep the frozen order, since one that followed durations could change the verdict.
        wanted = {file.path for file in files}
        return [[file for file in group.files if file.path in wanted]] if files else []
    # A file that has services has them to itself.
    alone = [[file] for file in files if services_of(group, [file])]
    if alone:
        return alone + batches(group, [f for f in files if not services_of(group, [f])], jobs)
    slots = max(jobs, 1)
    rounds = -(-len(files) // (slots * BATCH_FILES))
    count = min(slots * rounds, len(files))
    # They are dealt in turn, so that files given slowest first make batches of a like length.
    return [list(files[first::count]) for first in range(count)]


def launch(
    root: str, group: pb.Group, files: Sequence[pb.TestFile], file_timeout_ms: int = 0
) -> tuple[Boot, bytes]:
    """The boot and the job's message. With no files, the runner lists those that it would run.

    A batch enforces `file_timeout_ms` on each of its files, inside the limit of its sandbox.
    """
    runner = RUNNERS[group.runner]
    late = {name: v for name, v in group.variables.items() if _LATE_VARIABLE.fullmatch(name)}
    early = {name: value for name, value in sorted(group.variables.items()) if name not in late}
    # Node resolves `--require`, `--env-file` and the like as it starts, so it starts in the world.
    options = (*group.node_arguments, *early.get("NODE_OPTIONS", "").split())
    names_a_file = any(name.startswith(READ_AT_START) for name in early)
    in_world = names_a_file or not all(map(_READS_NOTHING.fullmatch, options))
    flags = NODE_FLAGS if runner is DEFAULT else ()
    directory = group.directory if in_world else None
    message = {
        "directory": group.directory,
        "files": [file.path for file in files],
        "arguments": list(group.runner_arguments),
        "variables": dict(sorted(late.items())),
        "timeout_ms": file_timeout_ms,
        "isolate": group.isolate,
    }
    if files and runner.sharing is not Sharing.NOTHING:
        # A batch has a second process, which can start before the job is known too.
        early["CLOCHE_BATCH"] = "1"
    boot = booting(root, runner.name, group.node_arguments, flags, early, directory)
    return boot, json.dumps(message).encode()


def launch_compiler(root: str, group: pb.Group) -> tuple[Boot, bytes]:
    """Starts js/compile.cjs. V8's flags are in the key of what it makes, and no preload may run."""
    options = (*group.node_arguments, *group.variables.get("NODE_OPTIONS", "").split())
    boot = booting(root, "compile", list(filter(_READS_NOTHING.fullmatch, options)))
    return boot, json.dumps({"directory": "", "files": [], "arguments": []}).encode()


def booting(
    root: str,
    module: str,
    node_arguments: Sequence[str] = (),
    flags: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
    directory: str | None = None,
) -> Boot:
    """Starts Node on js/boot.cjs, which hands the job to js/`module`.cjs."""
    env = {name: _placed(value) for name, value in (variables or {}).items()}
    options = env.get("NODE_OPTIONS", "")
    env |= {
        "PATH": _PATH,
        # On the command line these would reach children, through `process.execArgv`.
        "NODE_OPTIONS": " ".join([f'--require="{_BOOT}"', *flags, options]).rstrip(),
        "CLOCHE_NODE_OPTIONS": options,
        "CLOCHE_RUNNER": module,
        "CLOCHE_WORLD": WORLD,
    }
    # The preload replaces the script.
    argv = (f"{ROOT}/{NODE}", *map(_placed, node_arguments), _BOOT)
    return Boot(root, argv, tuple(env.items()), directory)


def _placed(text: str) -> str:
    return text.replace("$CLOCHE_WORLD", WORLD).replace("$CLOCHE_ROOT", ROOT)
