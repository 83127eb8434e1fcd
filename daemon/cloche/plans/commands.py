"""Reads a package's `test` script as a list of simple commands. Nothing is ever run."""

import fnmatch
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

SCRIPT_CALLS = 200

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^{}]*))?\})")
_REDIRECTION = re.compile(r"(?<=\s)\d?(?:>>?|<)(?:&\d|\s*[\w./-]+)(?=\s*(?:$|[;&|>]|\d>))")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
# Stands for a word that only a shell could know.
UNKNOWN = "\ufffc"

_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_SEQUENCERS = ("run-s", "run-p", "npm-run-all", "npm-run-all2", "concurrently")
_OTHER_PACKAGES = re.compile(r"(-w|-ws|-r|-F|-C|--(workspaces?|recursive|filter|prefix|cwd))(=|$)")


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    variables: tuple[tuple[str, str], ...] = ()
    directory: str = ""
    # The words that were not in quotes.
    unquoted: frozenset[str] = frozenset()


def program(word: str) -> str:
    return re.sub(r"(\.[cm]?js|(?<=\w)@[^/]*)$", "", posixpath.basename(word))


def _split(script: str) -> Iterator[list[str]]:
    script = _SUBSTITUTION.sub(UNKNOWN, _REDIRECTION.sub("", script))
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|")
    lexer.whitespace_split, lexer.commenters = True, ""
    words: list[str] = []
    fallback = False
    for word in (*lexer, ";"):
        if word not in (";", "&", "&&", "|", "||"):
            words.append(word)
            continue
        if words and not fallback:
            if words[0].startswith("("):
                words[0] = words[0].lstrip("(")
            if words[-1].count(")") > words[-1].count("("):
                words[-1] = words[-1].rstrip(")")
            yield words
        words, fallback = [], word == "||"


def _expand(word: str, variables: Mapping[str, str]) -> str:
    known = {"PWD": ".", **variables}
    expanded = _VARIABLE.sub(lambda use: known.get(use[1] or use[2]) or use[3] or "", word)
    # Variables that hold each other can double at each step.
    return expanded if len(expanded) < len(word) + 4096 else UNKNOWN


def take_assignments(words: Sequence[str], variables: dict[str, str]) -> list[str]:
    """Move the leading NAME=value words into `variables`, and return the rest."""
    for index, word in enumerate(words):
        if assignment := _ASSIGNMENT.fullmatch(word):
            variables[assignment[1]] = assignment[2]
        elif word not in ("env", "cross-env", "export", "set"):
            return list(words[index:])
    return []


def _called(words: Sequence[str], scripts: Mapping[str, str]) -> list[tuple[str, list[str]]]:
    """The scripts of this package that a command runs, each with its further arguments."""
    name, rest = program(words[0]), list(words[1:])
    if name in _SEQUENCERS:
        wanted = [re.sub(r"^(npm:|(npm run|yarn|pnpm)( run)? )", "", word) for word in rest]
        return [(each, []) for word in wanted for each in fnmatch.filter(scripts, word)]
    if name not in _MANAGERS and (name != "node" or rest[:1] != ["--run"]):
        return []
    own = rest[: rest.index("--")] if "--" in rest else rest
    plain = [word for word in own if not word.startswith("-") and word not in ("run", "run-script")]
    if not plain or plain[0] not in scripts or any(map(_OTHER_PACKAGES.match, own)):
        return []
    further = rest[len(own) + 1 :] if name == "npm" else rest[rest.index(plain[0]) + 1 :]
    return [(plain[0], [word for word in further if word != "--"])]


def read_commands(scripts: Mapping[str, str], first: str = "test") -> list[Command]:
    """What that script would run, in order. Raises ValueError on a script that cannot be read."""
    commands: list[Command] = []
    calls = 0

    def read(name: str, caller: Command) -> None:
        nonlocal calls
        calls += 1
        if calls > SCRIPT_CALLS:
            raise ValueError("its scripts call each other without end")
        script, exported = scripts[name], dict(caller.variables)
        simple = list(_split(script))
        for written in simple:
            variables = dict(exported)
            words = [word for each in written if (word := _expand(each, exported))]
            words = take_assignments(words, variables)
            if written is simple[-1] and words:
                words += caller.words
            bare = {word for word in words if f" {word} " in f" {script} "} | caller.unquoted
            command = Command(
                tuple(words), (*variables.items(),), caller.directory, frozenset(bare)
            )
            if not words:
                exported = variables
            elif words[0] == "cd" and words[1:]:
                caller = replace(caller, directory=posixpath.join(caller.directory, words[1]))
            elif called := _called(words, scripts):
                for each, further in called:
                    read(each, replace(command, words=tuple(further)))
            else:
                commands.append(command)

    if first in scripts:
        read(first, Command(()))
    return commands
