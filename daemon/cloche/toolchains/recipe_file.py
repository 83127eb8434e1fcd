"""What a recipe's TOML file may hold, and how an admin's file extends a built-in one."""

import functools
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import bracex

from cloche.core.errors import Reason, Refusal
from cloche_sandbox.limits import SETTINGS_FILE_BYTES
from cloche_sandbox.profile_file import host_path
from cloche_sandbox.toml_files import (
    Check,
    Mistake,
    Table,
    Variables,
    choice,
    one_of,
    quoted,
    read_table,
    suggestion,
    within,
)

NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_BUILT_IN = Path(__file__).with_name("built_in")
_SIGNALS = ("SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2")


def _expanded(patterns: tuple[str, ...]) -> tuple[str, ...]:
    try:
        paths = [path for pattern in patterns for path in bracex.expand(pattern)]
        paths = [
            f"~{host_path(path[1:])}" if path[:2] == "~/" else host_path(path) for path in paths
        ]
    except bracex.ExpansionLimitException:
        raise ValueError("its braces stand for too many paths.") from None
    for path in paths:
        if path.startswith(("/tmp/", "/home/cloche/")):
            raise ValueError(f"{quoted(path)} is hidden by a sandbox's own directory. Move it.")
    return tuple(paths)


def _text(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL. Remove it.")
    return text


def recipe_name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise ValueError(f'{quoted(text)} is not a name, such as "postgres".')
    return text


_Paths = Annotated[tuple[str, ...], Check(_expanded)]
_Text = Annotated[str, Check(_text)]


@dataclass(frozen=True)
class Layout(Table):
    """One way in which a host may have it installed."""

    programs: _Paths = ()
    directories: _Paths = ()


@dataclass(frozen=True)
class ServerTable(Table):
    """As `Server` in the protocol."""

    init: _Text = ""
    start: _Text = ""
    ports: tuple[Annotated[int, within(1024, 65535)], ...] = ()
    ready: _Text = ""
    failing: tuple[_Text, ...] = ()
    stop_signal: Annotated[str, one_of(_SIGNALS, "signal")] = "SIGTERM"
    env: Variables = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self != ServerTable()


@dataclass(frozen=True)
class RecipeFile(Layout):
    """One file of a `recipes` directory."""

    extends: str = ""
    forbidden: bool = False
    install: _Text = ""
    layouts: tuple[Layout, ...] = ()
    optional: Annotated[_Paths, Check(lambda paths: tuple(map(host_path, paths)))] = ()
    without: tuple[_Text, ...] = ()
    command: Annotated[str, Check(recipe_name)] | None = None
    arguments: tuple[_Text, ...] = ()
    env: Variables = field(default_factory=dict)
    server: ServerTable = field(default_factory=ServerTable)


def recipe_names(directory: Path) -> list[str]:
    files = (*_BUILT_IN.glob("*.toml"), *directory.glob("*.toml"))
    return sorted({path.stem for path in files if NAME.fullmatch(path.stem)})


def load_recipe(name: str, directory: Path) -> RecipeFile:
    """`name` matches NAME. A file with a built-in name extends that recipe."""
    path = directory / f"{name}.toml"
    if not os.path.lexists(path):
        if name in _built_in():
            return _built_in()[name]
        message = f"There is no recipe {quoted(name)}. {suggestion(name, recipe_names(directory))}"
        raise Refusal(Reason.RECIPE_UNAVAILABLE, f"{message} An admin can add one in {directory}.")
    try:
        with path.open("rb") as stream:
            return _parsed(name, stream.read(SETTINGS_FILE_BYTES + 1))
    except (OSError, Mistake) as error:
        raise Refusal(Reason.RECIPE_UNAVAILABLE, f"{path}: {error}") from None


@functools.cache
def _built_in() -> dict[str, RecipeFile]:
    paths = sorted(_BUILT_IN.glob("*.toml"))
    return {path.stem: read_table(RecipeFile, path.read_bytes()) for path in paths}


@functools.lru_cache(64)
def _parsed(name: str, data: bytes) -> RecipeFile:
    file = read_table(RecipeFile, data)
    if file.programs or file.directories:
        file = replace(file, layouts=(Layout(file.programs, file.directories), *file.layouts))
    if file.extends or name in _built_in():
        base = _built_in()[choice(file.extends or name, _built_in(), "built-in recipe", "extends")]
        given = {key: value for key, value in vars(file).items() if value}
        file = replace(replace(base, **given), env=base.env | file.env)
    if not (file.layouts or file.forbidden):
        raise Mistake("", "it has nothing to freeze. Give it `programs` or `directories`.")
    if file.server and not (file.server.start.strip() and (file.server.ports or file.server.ready)):
        raise Mistake("server", "it needs `start`, and `ports` or `ready` to tell that it is up.")
    return file
