"""One way in which a project runs tests, and the Node arguments and variables that it may use."""

import re
from dataclasses import dataclass

from cloche.core.errors import Reason, Refusal
from cloche.v1 import dispatch_pb2 as pb

# These run a file as Node's main module. The others find their own files and configuration.
DIRECT = (pb.RUNNER_NODE, pb.RUNNER_TAPE, pb.RUNNER_SCRIPT)

_FILTER = re.compile(
    r"(--test[-_](name|skip)[-_]pattern|--f?grep|-[gft]|--test-?name-?pattern|--shard|--changed"
    r"|--only-?failures)(=|$)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Suite:
    runner: pb.Runner
    # For a direct runner: files, directories and globs. Empty for the default names.
    globs: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    node_arguments: tuple[str, ...] = ()
    runner_arguments: tuple[str, ...] = ()
    # Node arguments that the script's own launcher adds. A file that is named runs without them.
    launcher_arguments: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    # Those of `globs` and `runner_arguments` that a shell would have expanded.
    unquoted: frozenset[str] = frozenset()
    # Where it runs, relative to its project.
    directory: str = ""
    # The script does not tell the runner: it gives a file to `node`, or it cannot be followed.
    guessed: bool = False

    @property
    def filtered(self) -> bool:
        """Whether it runs only some of the tests in its files."""
        options = dict(self.variables).get("NODE_OPTIONS", "").split()
        words = (*self.node_arguments, *self.runner_arguments, *options)
        if self.runner == pb.RUNNER_MOCHA:
            # There it is a timeout.
            words = tuple(word for word in words if word != "-t")
        return any(_FILTER.match(word.strip('"')) for word in words)


def invalid(path: str, problem: str) -> Refusal:
    return Refusal(Reason.PROJECT_INVALID, f"{path}: {problem}")
