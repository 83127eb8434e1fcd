"""Finds a recipe's programs on this host, and freezes them with their libraries and data."""

import glob
import os
import posixpath
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from cloche.core.errors import Reason, Refusal
from cloche.store.host_trees import HostFiles
from cloche.store.store import Store
from cloche.toolchains.directories import UnusableDirectory, frozen_directories, inside
from cloche.toolchains.host_files import ON_PATH, add_program, recipe
from cloche.toolchains.libraries import UnusableProgram
from cloche.toolchains.recipe_file import Layout, RecipeFile, load_recipe
from cloche.v1 import dispatch_pb2 as pb
from cloche_sandbox.profile import Profile

_VERSION = "{version}"


@dataclass(frozen=True)
class Recipes:
    """The built-in recipes, and those in an admin's directory."""

    store: Store
    directory: Path
    # Why each could not be frozen the last time, where it was installed.
    _problems: dict[str, str] = field(default_factory=dict)

    def frozen(self, name: str, profile: Profile) -> pb.Recipe:
        """Refuses unless this host can give it. Blocks, and is called inside the store's gate."""
        file, layout = self._found(name, profile)
        key = repr((recipe(__file__), layout, file))
        try:
            manifest = self.store.host_trees.put(key, lambda: _gathered(file, layout))
        except UnusableDirectory as error:
            self._problems[name] = f"cannot be frozen. {error} {file.install}"
            raise _unavailable(name, self._problems[name]) from None
        self._problems.pop(name, None)
        frozen = pb.Recipe(name=name, manifest=manifest, variables=_placed(file.env))
        if file.server:
            settings = {key: value for key, value in vars(file.server).items() if key != "env"}
            frozen.server.CopyFrom(pb.Server(**settings, variables=_placed(file.server.env)))
        return frozen

    def why_not_frozen(self, name: str, profile: Profile) -> Refusal:
        try:
            self._found(name, profile)
        except Refusal as refusal:
            return refusal
        problem = self._problems.get(name, "was not there when this run began. Run again.")
        return _unavailable(name, problem)

    def _found(self, name: str, profile: Profile) -> tuple[RecipeFile, Layout]:
        file = load_recipe(name, self.directory)
        _check_allowed(name, file, profile)
        return file, installed_layout(name, file)


def _placed(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value if inside(value) == value else f"$CLOCHE_ROOT{inside(value)}"
        for name, value in variables.items()
    }


def _unavailable(name: str, problem: str) -> Refusal:
    return Refusal(Reason.RECIPE_UNAVAILABLE, f"The recipe `{name}` {problem}".rstrip())


def check_can_serve(frozen: pb.Recipe, profile: Profile) -> None:
    """Anywhere but on a loopback of its own, a server's port would be the host's."""
    if not frozen.HasField("server"):
        raise _unavailable(frozen.name, "has no server. Name it under `tools`, not `services`.")
    if profile.backend != "bubblewrap":
        problem = f"cannot serve under the {profile.backend} backend, which has the host's ports."
        raise _unavailable(frozen.name, f"{problem} Use a profile that extends `default`.")
    if profile.network != "loopback":
        problem = f'cannot serve with network = "{profile.network}". It needs a private loopback'
        raise _unavailable(frozen.name, f"{problem}, as `default` has without --inspect.")


def _check_allowed(name: str, file: RecipeFile, profile: Profile) -> None:
    if file.forbidden:
        message = f"This daemon's admin has forbidden the recipe `{name}`."
        raise Refusal(Reason.NOT_ALLOWED, f"{message} Remove it from cloche.toml, or ask them.")
    if not sys.platform.startswith("linux"):
        raise _unavailable(name, "needs Linux, as all recipes do.")
    if not profile.child_processes:
        problem = f'needs child processes, and the profile "{profile.name}" starts none.'
        raise _unavailable(name, f"{problem} Use another profile.")


def installed_layout(name: str, file: RecipeFile) -> Layout:
    """The first layout that this host has all of, in its highest version."""
    lacking = []
    for layout in (each for written in file.layouts for each in _versions(written)):
        paths = *layout.programs, *layout.directories
        if not (absent := [path for path in paths if not os.path.exists(os.path.expanduser(path))]):
            return layout
        lacking.append((len(absent) == len(paths), absent[0]))
    # A layout that is there in part tells more than the first.
    _, path = min(lacking, key=lambda each: each[0])
    advice = file.install or "Install it, or correct the recipe."
    raise _unavailable(
        name, f"is not installed on the daemon's host, which has no {path}. {advice}"
    )


def _versions(layout: Layout) -> Iterator[Layout]:
    versioned = [path for path in (*layout.programs, *layout.directories) if _VERSION in path]
    head, _, tail = versioned[0].partition(_VERSION) if versioned else ("", "", "")
    head = os.path.expanduser(head)
    paths = glob.glob(f"{glob.escape(head)}[0-9]*{glob.escape(tail)}") if versioned else []
    versions = [path.removeprefix(head).removesuffix(tail) for path in paths]
    versions.sort(key=lambda text: [*map(int, re.findall(r"[0-9]+", text))], reverse=True)
    for version in versions or ["*"]:
        programs, directories = (
            tuple(path.replace(_VERSION, version) for path in each)
            for each in (layout.programs, layout.directories)
        )
        yield Layout(programs, directories)


def _gathered(file: RecipeFile, layout: Layout) -> HostFiles:
    searched = HostFiles()
    for pattern in file.optional:
        fixed = takewhile(lambda name: not glob.has_magic(name), pattern.split("/"))
        searched.watch("/".join(fixed))
    matches = (path for pattern in file.optional for path in sorted(glob.glob(pattern)))
    present = [path for path in matches if os.access(path, os.R_OK)]
    found = frozen_directories([*layout.directories, *present], file.without)
    found.landmarks |= searched.landmarks
    for program in layout.programs:
        found.watch(source := os.path.expanduser(program))
        try:
            add_program(found, source, inside(program)[1:])
        except UnusableProgram as error:
            raise UnusableDirectory(f"{program} {error}.") from None
        _put_on_path(found, file, inside(program), is_first=program == layout.programs[0])
    return found


def _put_on_path(found: HostFiles, file: RecipeFile, program: str, *, is_first: bool) -> None:
    """A program stays at its own path, since many find their data from there."""
    name = (is_first and file.command) or posixpath.basename(program)
    for place in {f"{directory}/{name}" for directory in ON_PATH} - {program[1:]}:
        if is_first and file.arguments:
            command = shlex.join((program, *file.arguments))
            found.scripts[place] = os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n')
        else:
            found.link(place, program[1:])
