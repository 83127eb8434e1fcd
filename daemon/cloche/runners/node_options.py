"""Node's own options and variables, and those that a project may not set."""

import re
import shlex
from collections.abc import Iterator, Sequence

# Node's options that take the next word as their value.
VALUED = re.compile(
    r"-[rCep]|--(require|import|(experimental-)?loader|conditions|env-file(-if-exists)?|eval|print"
    r"|run|title|input-type|disable-warning|unhandled-rejections|dns-result-order|watch-path"
    r"|redirect-warnings|max-http-header-size|localstorage-file|icu-data-dir|tsconfig"
    r"|experimental-(default-type|config-file|test-(isolation|tag-filter)|specifier-resolution)"
    r"|test-(concurrency|timeout|shard|isolation|global-setup|rerun-failures|random-seed"
    r"|(name|skip)-pattern|reporter(-destination)?|coverage-\w+)|disable-proto|config-file)"
)
# Those that run something other than the file, lose failures, or are Cloche's to decide.
_RESERVED = re.compile(
    r"-([epcivh]|pe|-|)|--(eval|print|check|interactive|version|help|run|v8-options|input-type"
    r"|completion-bash|entry-url|prof-process|watch.*|inspect.*|(build-)?snapshot.*"
    r"|experimental-(test-(coverage|isolation)|(default-)?config-file|sea-config)"
    r"|test(?!-(timeout|global-setup|(name|skip)-pattern|randomize|random-seed)$)(-.*)?)"
)
_RESERVED_VARIABLE = re.compile(r"PATH|NODE_TEST_CONTEXT|NODE_CHANNEL_FD|(CLOCHE|LD|DYLD)_.*")


def option_name(word: str) -> str:
    return word.partition("=")[0].replace("_", "-")


def node_options(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Each option with its value, and each other word alone."""
    rest = iter(words)
    for word in rest:
        valued = "=" not in word and VALUED.fullmatch(option_name(word))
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
