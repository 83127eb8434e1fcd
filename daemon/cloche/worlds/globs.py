"""Matches globs against the files of a world."""

import functools
import itertools
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence

from wcmatch import glob

from cloche.core.errors import Reason, Refusal
from cloche.core.text import clean, shorten
from cloche.store.trees import Mode, Tree, join

# Matching backtracks, and each further wildcard multiplies its worst case.
WILDCARDS = 10
GLOB_CHARACTERS = 1_000

_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.EXTGLOB | glob.FORCEUNIX
_MAGIC = re.compile(r"[*?[{(\\]")

# What `node --test` finds, and `__tests__`.
_DEFAULT = re.compile(
    r"(?:^|/)(?:(?:test|__tests__)/.+|test|test-[^/]*|[^/]*[._-]test)\.[cm]?[jt]s\Z", re.DOTALL
)
_NEVER_DEFAULT = re.compile(r"(?:^|/)\.|\.d\.[cm]?ts\Z")
_SCRIPT = re.compile(r"\.[cm]?[jt]s\Z")


def is_glob(text: str) -> bool:
    return bool(_MAGIC.search(text))


def literal_part(pattern: str) -> str:
    """The names before the first that has a wildcard."""
    return "/".join(itertools.takewhile(lambda name: not is_glob(name), pattern.split("/")))


def has_default_name(path: str) -> bool:
    return bool(_DEFAULT.search(path)) and not _NEVER_DEFAULT.search(path)


def is_script(path: str) -> bool:
    return bool(_SCRIPT.search(path)) and not _NEVER_DEFAULT.search(path)


def is_directory(tree: Tree, path: str) -> bool:
    entry = tree.entry(path)
    return entry is not None and entry.mode is Mode.DIRECTORY


def is_below(path: str, directory: str) -> bool:
    return not directory or path == directory or path.startswith(f"{directory}/")


def relative(path: str, directory: str) -> str:
    return path[len(directory) + 1 :] if directory else path


def files_below(tree: Tree, directory: str) -> Iterator[str]:
    """Files and links, apart from a `node_modules` that was committed."""
    for path, _ in tree.walk(directory):
        if "/node_modules/" not in f"/{relative(path, directory)}":
            yield path


@functools.lru_cache(maxsize=1024)
def _compiled(pattern: str, flags: int = _FLAGS) -> Callable[[str], bool]:
    try:
        if len(pattern) > GLOB_CHARACTERS or len(re.findall(r"\*+|\+\(", pattern)) > WILDCARDS:
            raise ValueError
        return glob.compile(pattern, flags=flags).match
    # wcmatch keeps the class of its expansion limit private.
    except Exception:
        message = f"The glob {clean(shorten(pattern, 200))!r} is too complex. Write several."
        raise Refusal(Reason.INVALID_REQUEST, message) from None


def matches(patterns: Sequence[str], path: str) -> bool:
    """Whether a glob names this path, or a directory above it."""
    for written in patterns:
        pattern = posixpath.normpath(written)
        if is_below(path, pattern) or _compiled(f"{pattern}{{,/**}}")(path):
            return True
    return False


def matches_exactly(patterns: Sequence[str], path: str) -> bool:
    return any(_compiled(posixpath.normpath(pattern))(path) for pattern in patterns)


def expand(tree: Tree, directory: str, pattern: str, flags: int = _FLAGS) -> list[str] | None:
    """The files that a glob matches. None when it starts outside the world."""
    names = pattern.split("/")
    literal = next((index for index, name in enumerate(names) if is_glob(name)), len(names) - 1)
    base = tree.resolve(join(directory, "/".join(names[:literal])))
    if base is None or pattern.startswith("/"):
        return None
    match = _compiled("/".join(names[literal:]), flags)
    return [path for path in files_below(tree, base) if match(relative(path, base))]


def as_shell_expands(tree: Tree, directory: str, word: str) -> tuple[str, list[str]]:
    """To `sh`, `**` is `*`, and a glob that matches nothing reaches the program as it is."""
    if "*" not in word or word.startswith("-"):
        return word, []
    pattern = re.sub(r"\*+", "*", word)
    found = expand(tree, directory, pattern, glob.FORCEUNIX)
    return (pattern, found) if found else (word, [])
