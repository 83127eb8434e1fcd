"""One way in which a project runs tests, and the Node arguments and variables that it may use."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cloche.core.errors import Reason, Refusal
from cloche.v1 import dispatch_pb2 as pb

# These run a file as Node's main module. The others find their own files and configuration.
DIRECT = (pb.RUNNER_NODE, pb.RUNNER_TAPE, pb.RUNNER_SCRIPT)

# Node's options that take the next word as their value.
_VALUED = re.compile(
    r"-[rCep]|--(require|import|(experimental-)?loader|conditions|env-file(-if-exists)?|eval|print"
    r"|run|title|input-type|disable-warning|unhandled-rejections|dns-result-order|watch-path"
    r"|redirect-warnings|max-http-header-size|localstorage-file|icu-data-dir|tsconfig"
    r"|experimental-(default-type|config-file|test-isolation|specifier-resolution)"
    r"|test-(concurrency|timeout|shard|isolation|global-setup|rerun-failures|random-seed"
    r"|(name|skip)-pattern|reporter(-destination)?|coverage-\w+))"
)
# Those that run something other than the file, lose failures, or are Cloche's to decide.
_RESERVED = re.compile(
    r"-([epcivh]|pe|-|)|--(eval|print|check|interactive|version|help|run|v8-options|input-type"
    r"|completion-bash|entry-url|prof-process|watch.*|inspect.*|(build-)?snapshot.*"
    r"|experimental-(test-(coverage|isolation)|(default-)?config-file|sea-config)"
    r"|test(?!-(timeout|global-setup|(name|skip)-pattern|randomize|random-seed)$)(-.*)?)"
)
_FILTER = re.compile(
    r"(--test[-_](name|skip)[-_]pattern|--f?grep|-[gft]|--test-?name-?pattern|--shard|--changed"
    r"|--only-?failures)(=|$)",
    re.IGNORECASE,
)
_RESERVED_VARIABLE = re.compile(r"PATH|NODE_TEST_CONTEXT|NODE_CHANNEL_FD|(CLOCHE|LD|DYLD)_.*")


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


def option_name(word: str) -> str:
    return word.partition("=")[0].replace("_", "-")


def node_options(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Each option with its value, and each other word alone."""
    rest = iter(words)
    for word in rest:
        valued = "=" not in word and _VALUED.fullmatch(option_name(word))
        yield (word, next(rest, "")) if valued else (word,)


def is_reserved(option: str) -> bool:
    return bool(_RESERVED.fullmatch(option_name(option)))


def is_reserved_variable(name: str) -> bool:
    return bool(_RESERVED_VARIABLE.fullmatch(name))


def split_node_options(text: str) -> list[str]:
    """Split NODE_OPTIONS as Node does: only double quotes group. Raises ValueError."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.quotes, lexer.whitespace = True, "", '"', " "
    return list(lexer)
