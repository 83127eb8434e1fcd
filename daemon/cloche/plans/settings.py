"""Reads cloche.toml, which is part of the world and so untrusted."""

import difflib
import re
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from cloche.core.errors import Reason, Refusal
from cloche.core.text import shorten
from cloche.runners.known import RUNNERS
from cloche.runners.node_options import (
    is_reserved,
    is_reserved_variable,
    node_options,
    split_node_options,
)
from cloche.v1 import dispatch_pb2 as pb

_RUNNERS = {runner.name: kind for kind, runner in sorted(RUNNERS.items())}
_LISTS = ("files", "exclude", "node_arguments", "runner_arguments")


@dataclass(frozen=True)
class Settings:
    runner: pb.Runner = pb.RUNNER_UNSPECIFIED
    files: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    node_arguments: tuple[str, ...] = ()
    runner_arguments: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()


def invalid(path: str, problem: str) -> Refusal:
    return Refusal(Reason.PROJECT_INVALID, f"{path}: {problem}")


def _check_known(path: str, kind: str, word: object, known: Collection[str]) -> None:
    if not isinstance(word, str) or word not in known:
        shown = shorten(str(word), 100)
        near = difflib.get_close_matches(shown.lower(), known, n=1)
        guess = f" Did you mean `{near[0]}`?" if near else ""
        raise invalid(path, f"unknown {kind} {shown!r}.{guess} Use one of: {', '.join(known)}.")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _strings(path: str, key: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(_is_text(each) and each for each in value):
        raise invalid(path, f'`{key}` must be a list of strings, such as {key} = ["one", "two"].')
    return tuple(value)


def _check_node_arguments(path: str, key: str, words: Sequence[str]) -> None:
    for option, *value in node_options(words):
        shown = shorten(option, 100)
        if is_reserved(option):
            problem = "it would change what runs, or how its end is proven. Remove it."
            raise invalid(path, f"`{key}` cannot hold {shown}: {problem}")
        if not option.startswith("-") or " " in option.partition("=")[0] or value == [""]:
            example = '["--import", "tsx", "--stack-size=2000"]'
            raise invalid(path, f"{shown!r} in `{key}` is not a whole option. Write {example}.")


def _variables(path: str, table: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(table, dict) or not all(map(_is_text, table.values())):
        raise invalid(path, '`env` must be a table of strings, such as env = { PORT = "3000" }.')
    for name in table:
        if not re.fullmatch(r"[^=\0]+", name) or is_reserved_variable(name):
            raise invalid(path, f"`env` cannot set {shorten(name, 100)!r}. Remove it.")
    try:
        options = split_node_options(table.get("NODE_OPTIONS", ""))
    except ValueError:
        raise invalid(path, "NODE_OPTIONS has a quote that is not closed.") from None
    _check_node_arguments(path, "NODE_OPTIONS", options)
    return tuple(table.items())


def parse_settings(path: str, data: bytes) -> Settings:
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise invalid(path, f"not valid TOML: {shorten(str(error), 300)}.") from None
    for key in table:
        _check_known(path, "key", key, ("runner", *_LISTS, "env"))
    runner = pb.RUNNER_UNSPECIFIED
    if "runner" in table:
        _check_known(path, "runner", table["runner"], _RUNNERS)
        runner = _RUNNERS[table["runner"]]
    lists = {key: _strings(path, key, table.get(key, [])) for key in _LISTS}
    _check_node_arguments(path, "node_arguments", lists["node_arguments"])
    return Settings(runner=runner, env=_variables(path, table.get("env", {})), **lists)
