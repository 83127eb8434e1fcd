"""Reads cloche.toml, which is part of the world and so untrusted."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from cloche.core.errors import Reason, Refusal
from cloche.runners.formats.declared import FORMATS
from cloche.runners.known import RUNNERS
from cloche.runners.node_options import (
    is_reserved,
    is_reserved_variable,
    node_options,
    split_node_options,
)
from cloche.toolchains.recipe_file import recipe_name
from cloche.v1 import dispatch_pb2 as pb
from cloche_sandbox.toml_files import Check, Mistake, Table, Variables, one_of, quoted, read_table

_RUNNERS = {runner.name: kind for kind, runner in sorted(RUNNERS.items())}
_FOR_SPLIT_CALLS = ("runner", "files", "exclude", "node_arguments", "runner_arguments")


def _word(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError("an item is empty or holds a NUL. Remove it.")
    return text


def _command(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError('must be a command, such as "npm run migrate".')
    return text


def _node_arguments(words: Sequence[str]) -> Sequence[str]:
    for option, *value in node_options(words):
        shown = quoted(option)
        if is_reserved(option):
            problem = "it would change what runs, or how its end is proven. Remove it."
            raise ValueError(f"cannot hold {shown.strip('`')}: {problem}")
        if not option.startswith("-") or " " in option.partition("=")[0] or value == [""]:
            example = '["--import", "tsx", "--stack-size=2000"]'
            raise ValueError(f"{shown} is not a whole option. Write {example}.")
    return words


def check_variables(table: dict[str, str]) -> dict[str, str]:
    if reserved := next(filter(is_reserved_variable, table), None):
        raise ValueError(f"cannot set {quoted(reserved)}. Remove it.")
    try:
        options = split_node_options(table.get("NODE_OPTIONS", ""))
    except ValueError:
        raise ValueError("NODE_OPTIONS has a quote that is not closed.") from None
    try:
        _node_arguments(options)
    except ValueError as error:
        raise Mistake("NODE_OPTIONS", str(error)) from None
    return table


def _inside(pattern: str) -> str:
    plain = posixpath.normpath(_word(pattern))
    if plain.startswith("/") or ".." in plain.split("/"):
        raise ValueError(f"{quoted(pattern)} leaves this directory. Write the report inside it.")
    return plain


_Words = tuple[Annotated[str, Check(_word)], ...]
_Recipes = tuple[Annotated[str, Check(recipe_name)], ...]


@dataclass(frozen=True)
class _Lists:
    files: _Words = ()
    exclude: _Words = ()
    never_reuse: _Words = ()
    node_arguments: Annotated[_Words, Check(_node_arguments)] = ()
    runner_arguments: _Words = ()
    # With None, the runner's own options say whether its files are independent.
    isolate: bool | None = None
    reuse: Annotated[str, one_of(("files", "functions"), "kind of reuse")] = ""
    tools: _Recipes = ()
    # With None, those of the cloche.toml above it hold.
    services: _Recipes | None = None
    prepare: Annotated[str, Check(_command)] = ""
    report: Annotated[str, one_of(FORMATS, "format of report")] = ""
    report_files: tuple[Annotated[str, Check(_inside)], ...] = ()


@dataclass(frozen=True)
class _File(_Lists, Table):
    runner: Annotated[str, one_of(_RUNNERS, "runner")] = ""
    env: Annotated[Variables, Check(check_variables)] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings(_Lists):
    """What one cloche.toml says."""

    runner: pb.Runner = pb.RUNNER_UNSPECIFIED
    env: tuple[tuple[str, str], ...] = ()


def invalid(path: str, problem: str) -> Refusal:
    return Refusal(Reason.PROJECT_INVALID, f"{path}: {problem}")


def parse_settings(path: str, data: bytes) -> Settings:
    try:
        file = read_table(_File, data)
        if file.prepare and not file.services:
            raise Mistake("prepare", "it leaves data in `services`. Name them in this file.")
    except Mistake as mistake:
        raise invalid(path, str(mistake)) from None
    if file.report_files and not file.report:
        raise invalid(path, '`report_files` needs their format. Add `report = "junit"` or "tap".')
    if file.report and (key := next((k for k in _FOR_SPLIT_CALLS if getattr(file, k)), "")):
        problem = f"`report` has the script run whole, where `{key}` has no effect."
        raise invalid(path, f"{problem} Remove one of them.")
    runner = _RUNNERS.get(file.runner, pb.RUNNER_UNSPECIFIED)
    return replace(Settings(**vars(file)), runner=runner, env=tuple(file.env.items()))
