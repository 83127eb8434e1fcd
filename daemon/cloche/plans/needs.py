"""The tools and services that a world's `cloche.toml` files name, and which of them apply where."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from cloche.core.errors import Refusal
from cloche.core.groups import world_trees
from cloche.plans.projects import SETTINGS, Project, Projects
from cloche.plans.sandboxes import Sandboxes
from cloche.plans.settings import Settings
from cloche.runners.known import RUNNERS
from cloche.runners.runner import Sharing
from cloche.store.store import Store
from cloche.store.trees import join
from cloche.toolchains.recipes import Recipes, check_can_serve
from cloche.v1 import dispatch_pb2 as pb
from cloche.worlds import yarn
from cloche.worlds.globs import is_below
from cloche.worlds.packages import directories_with
from cloche_sandbox.profile import Profile


def _configured(store: Store, manifest: str) -> tuple[str, ...]:
    """The directories that have a cloche.toml."""
    return directories_with(store.tree(manifest), "", frozenset({SETTINGS}))


def _naming(projects: Projects, directories: Iterable[str]) -> Iterator[Project]:
    """A file that cannot be read is refused only by a run that it applies to."""
    for directory in directories:
        with suppress(Refusal):
            settings = _settings(project := projects.at(directory))
            if settings.tools or settings.services is not None:
                yield project


def _settings(project: Project) -> Settings:
    return project.settings or Settings()


def freeze_named(recipes: Recipes, manifest: str, profile: Profile) -> list[pb.Recipe]:
    """All that the world names and this host can give, whichever files are asked for. Blocks."""
    projects = Projects(recipes.store.tree(manifest), "")
    naming = map(_settings, _naming(projects, _configured(recipes.store, manifest)))
    frozen = []
    for name in sorted({name for each in naming for name in (*each.tools, *(each.services or ()))}):
        # `Needs` refuses a run that needs it.
        with suppress(Refusal):
            frozen.append(recipes.frozen(name, profile))
    return frozen


class Needs:
    """The tools and services of one request."""

    def __init__(self, sandboxes: Sandboxes, projects: Projects) -> None:
        self._sandboxes = sandboxes
        self._projects = projects
        self._frozen = {each.name: each for each in sandboxes.dispatch.recipes}
        directories = _configured(sandboxes.store, world_trees(sandboxes.dispatch)[0])
        self._naming = sorted(_naming(projects, directories), key=lambda each: each.directory)

    def variables(self, directory: str) -> dict[str, str]:
        """The defaults for what runs in a directory."""
        return self._variables(self._around(directory))

    def of_script(self, directory: str) -> tuple[dict[str, str], list[pb.Services]]:
        """A script may run the packages and the directories below it."""
        chosen = self._possible(directory)
        return self._variables(chosen), self._services(chosen)

    def mark(self, plan: pb.Plan) -> None:
        """Gives each group what its files need. Blocks."""
        for group in plan.groups if self._naming else ():
            # A pass is reused only in an equal group, so it has more than these files need.
            chosen = self._possible(group.directory)
            if group.command:
                needed = set(self._below(group.directory))
            else:
                places = {posixpath.dirname(file.path) for file in group.files}
                needed = {each for place in places for each in self._around(place)}
            chosen += [each for each in self._naming if each in needed and each not in chosen]
            if not group.command:
                self._drop_inherited(group, chosen)
            for name, value in self._variables(chosen).items():
                group.variables.setdefault(name, value)
            group.services.extend(self._services(chosen))
            if group.services:
                self._part_files(group)

    def _drop_inherited(self, group: pb.Group, chosen: Sequence[Project]) -> None:
        """A script further out has handed on the variables of services that do not apply here."""
        own = self._projects.script_variables(group.directory, ())
        around = (each for each in self._naming if is_below(group.directory, each.directory))
        names = {name for p in around if p not in chosen for name in _settings(p).services or ()}
        for recipe in (self._frozen[name] for name in names & self._frozen.keys()):
            for name, value in recipe.server.variables.items():
                if group.variables.get(name) == value and name not in own:
                    del group.variables[name]

    def _part_files(self, group: pb.Group) -> None:
        settings = self._projects.settings_for(group.directory)
        if RUNNERS[group.runner].sharing is Sharing.REALM and not group.command:
            group.isolate |= all(each.isolate is None for each in settings)

    def _possible(self, directory: str) -> list[Project]:
        """Those around it, and those below it that this host can satisfy."""
        chosen = self._around(directory)
        for project in self._below(directory):
            with suppress(Refusal):
                self._variables([project])
                chosen.append(project)
        return chosen

    def _around(self, directory: str) -> list[Project]:
        """Outermost first, without those whose services an inner one replaces."""
        around = [each for each in self._naming if is_below(directory, each.directory)]
        serving = [each for each in around if _settings(each).services is not None]
        return [each for each in around if each not in serving[:-1]]

    def _below(self, directory: str) -> list[Project]:
        """Another package is a fixture or an example, unless it is a member of a workspace."""
        found = []
        for project in self._naming:
            if project.directory != directory and is_below(project.directory, directory):
                with suppress(Refusal):
                    depth = len(self._projects.around(directory))
                    between = self._projects.around(project.directory)[depth:]
                    packages = [each for each in between if each.manifest_digest]
                    if not packages or self._projects.is_member(packages[-1]):
                        found.append(project)
        return found

    def _variables(self, chosen: Sequence[Project]) -> dict[str, str]:
        """Refuses unless the run has all that these name. Of two values, the first holds."""
        found: dict[str, str] = {}
        for project in chosen:
            for name in _settings(project).services or ():
                recipe = self._recipe(project, name, serves=True)
                found = {**recipe.variables, **recipe.server.variables, **found}
            # Tools add up, where an inner list of services replaces an outer one.
            for outer in (e for e in self._naming if is_below(project.directory, e.directory)):
                for name in _settings(outer).tools:
                    found = {**self._recipe(outer, name, serves=False).variables, **found}
        asked = self._sandboxes.env.values
        return {name: value for name, value in sorted(found.items()) if name not in asked}

    def _services(self, chosen: Sequence[Project]) -> list[pb.Services]:
        found = []
        for project in sorted(chosen, key=lambda each: each.directory):
            if (settings := _settings(project)).services is not None:
                found.append(pb.Services(directory=project.directory, names=settings.services))
                if settings.prepare:
                    found[-1].prepare = settings.prepare
                    found[-1].variables.update(self._for_preparing(project.directory))
        return found if any(each.names for each in found) else []

    def _for_preparing(self, directory: str) -> dict[str, str]:
        sandboxes = self._sandboxes
        own = self._projects.script_variables(directory, sandboxes.env.values)
        source, installed, _ = map(sandboxes.store.tree, world_trees(sandboxes.dispatch))
        return yarn.with_hook(source, installed, directory, self.variables(directory) | own)

    def _recipe(self, project: Project, name: str, *, serves: bool) -> pb.Recipe:
        recipes, profile = self._sandboxes.recipes, self._sandboxes.image.profile
        try:
            if name not in self._frozen:
                raise recipes.why_not_frozen(name, profile)
            if serves:
                check_can_serve(self._frozen[name], profile)
        except Refusal as refusal:
            path = join(project.directory, SETTINGS)
            raise Refusal(refusal.reason, f"{path}: {refusal}") from None
        return self._frozen[name]
