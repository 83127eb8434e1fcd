"""Whether an install is whole, and is what its lockfile names, by its installer's own record.

Each installer writes its record last, so an install that is under way has none, or an old one.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cloche.store.trees import Tree, join
from cloche.worlds import globs, ranges, yarn
from cloche.worlds.dependencies import NODE_MODULES, content_of
from cloche.worlds.packages import MANIFEST, Package, found_needs, json_at, table

_NPM_LOCKFILES = ("npm-shrinkwrap.json", "package-lock.json")
_PNPM_LOCKFILE = "pnpm-lock.yaml"
_NPM, _PNPM = f"{NODE_MODULES}/.package-lock.json", f"{NODE_MODULES}/.pnpm/lock.yaml"
_YARN_1, _YARN = f"{NODE_MODULES}/.yarn-integrity", f"{NODE_MODULES}/.yarn-state.yml"
MODULES_RECORDS = (_NPM, _PNPM, _YARN_1, _YARN)
_PNPM_STATES = (".pnpm-workspace-state.json", ".pnpm-workspace-state-v1.json")

PATCHES = "patches"
_PATCHED = re.compile(rf"^\+\+\+ b/({NODE_MODULES}/.+)\n((?:[-+ @\\].*\n|\n)*)", re.MULTILINE)
_FETCHED = re.compile(r'\b(integrity|checksum)"?[: ]')
_YARN_ENTRY = re.compile(r"^([^\s#].*):\n((?:  .*\n?)+)", re.MULTILINE)
_YARN_RESOLUTION = re.compile(r'^  resol(?:ved|ution:) "?([^"\n]*)', re.MULTILINE)
_YARN_VERSION = re.compile(r'^  version:? "?([^"\n]*)', re.MULTILINE)


@dataclass(frozen=True)
class Install:
    """One project's, in a world that has both its source and its dependencies."""

    world: Tree
    # The first is the project's own.
    packages: Sequence[Package]

    def path(self, name: str) -> str:
        return join(self.packages[0].directory, name)

    def text(self, name: str) -> str:
        return (content_of(self.world, self.path(name)) or b"").decode(errors="replace")

    def json(self, name: str) -> dict[str, Any]:
        return json_at(self.world, self.path(name))

    @property
    def is_filtered(self) -> bool:
        """Whether pnpm was told to leave some members out."""
        states = (self.json(f"{NODE_MODULES}/{name}") for name in _PNPM_STATES)
        return any(each.get("filteredInstall") for each in states)

    def needs(self) -> Iterator[tuple[str, str]]:
        return (need for package in self.packages for need in package.needs)


def flaw_of(install: Install, lockfiles: Sequence[str]) -> str:
    """Why it is not what installing from one of these would give. Empty when nothing shows that."""
    checks = [
        (lockfile, check)
        for lockfile in lockfiles
        for record, check in _CHECKS.get(lockfile, {}).items()
        if install.world.entry(install.path(record))
    ]
    if checks:
        # A project that has changed installers may still have the other one's lockfile or record.
        stale = [(lockfile, next(check(install, lockfile), "")) for lockfile, check in checks]
        if all(name for _, name in stale):
            return f"its install does not match {install.path(stale[0][0])} at {stale[0][1]}"
        return _unmet_need(install, by_range=False)
    for lockfile in (each for each in lockfiles if each in _CHECKS):
        if _FETCHED.search(install.text(lockfile)):
            return f"its install is unfinished, or was not made from {install.path(lockfile)}"
        if lockfile in _NPM_LOCKFILES and (name := next(_npm_on_disk(install, lockfile), "")):
            return f"its install does not match {install.path(lockfile)} at {name}"
    return _unmet_need(install, by_range=True)


def unapplied_patch(install: Install) -> str:
    """patch-package leaves no record, and a new patch changes no lockfile."""
    last: dict[str, tuple[str, str]] = {}
    # Of several patches to one file, a later one may take out what an earlier one added.
    for path in sorted(path for path, _ in install.world.walk(install.path(PATCHES))):
        patch = (content_of(install.world, path) or b"").decode(errors="replace")
        last |= {target: (path, hunks) for target, hunks in _PATCHED.findall(patch)}
    for target, (path, hunks) in last.items():
        added = {line[1:].strip() for line in hunks.split("\n") if line.startswith("+")}
        text = install.text(target)
        if text and not added <= {line.strip() for line in text.split("\n")}:
            return f"its install lacks what {path} adds"
    return ""


def _unmet_need(install: Install, *, by_range: bool) -> str:
    """A record outranks a range, which an override may have replaced."""
    world, packages = install.world, install.packages
    if install.is_filtered:
        packages = [each for each in packages if world.entry(join(each.directory, NODE_MODULES))]
    for name, spec, found in (need for each in packages for need in found_needs(world, each)):
        if found is None:
            return f"its install lacks {name}"
        is_ranged = by_range and NODE_MODULES in found.split("/")
        if is_ranged and (version := _version(world, found)) and ranges.rules_out(spec, version):
            return f"its {name} is not of {spec}"
    return ""


def _version(world: Tree, directory: str) -> ranges.Version:
    return ranges.numbers(json_at(world, join(directory, MANIFEST)).get("version"))


# Each of these gives the packages in which an install and its lockfile differ.


def _npm(install: Install, lockfile: str) -> Iterator[str]:
    wanted, present = (_npm_packages(install.json(name)) for name in (lockfile, _NPM))
    for path in sorted(wanted.keys() | present.keys()):
        ours, theirs = wanted.get(path), present.get(path)
        if ours is None or theirs is None:
            differs = not _may_be_absent(ours or theirs or {})
        else:
            differs = _npm_identity(ours, theirs) != _npm_identity(theirs, ours)
        if differs:
            yield path
    yield from _npm_on_disk(install, lockfile)


def _npm_on_disk(install: Install, lockfile: str) -> Iterator[str]:
    for path, wanted in _npm_packages(install.json(lockfile)).items():
        if not install.world.entry(install.path(path)):
            if not _may_be_absent(wanted):
                yield path
        elif version := ranges.numbers(wanted.get("version")):
            found = _version(install.world, install.path(path))
            if found != version and (found or "integrity" in wanted):
                yield path


def _npm_packages(lockfile: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By path, those that lie in a `node_modules` of the project."""
    packages = table(lockfile.get("packages"))
    # The lockfile's first version nests them by name.
    parents = [] if packages else [("", lockfile)]
    for directory, parent in parents:
        for name, each in table(parent.get("dependencies")).items():
            packages[path := join(directory, f"{NODE_MODULES}/{name}")] = each
            parents.append((path, table(each)))
    return {
        path: table(each)
        for path, each in packages.items()
        if NODE_MODULES in path.split("/") and not path.startswith("../")
    }


def _may_be_absent(package: Mapping[str, Any]) -> bool:
    """Whether npm takes it depends on the system, or on the options of the install."""
    return any(map(package.get, ("optional", "peer", "extraneous")))


def _npm_identity(package: Mapping[str, Any], other: Mapping[str, Any]) -> object:
    """An archive is known by its hash. Its address differs between mirrors, and may be left out."""
    hashes, others = (str(each.get("integrity", "")) for each in (package, other))
    is_comparable = hashes.partition("-")[0] == others.partition("-")[0]
    resolved = str(package.get("resolved", ""))
    place = resolved if package.get("link") else resolved.startswith("git") and resolved[-40:]
    return package.get("version"), is_comparable and hashes, place


def _pnpm(install: Install, lockfile: str) -> Iterator[str]:
    """pnpm keeps a copy of the lockfile, less the packages that a filter or an option left out."""
    wanted, present = (_pnpm_entries(install.text(name)) for name in (lockfile, _PNPM))
    # A member that was never installed would get the root's packages, whatever their versions.
    members = () if install.is_filtered else (e for e in wanted - present if e[0] == "importers:")
    differing = sorted({*(present - wanted), *(each for each in members if "\n" in each[1])})
    yield from (entry.split("\n")[0].strip(" :'") for _, entry in differing)
    if not present:
        yield _PNPM


def _pnpm_entries(lockfile: str) -> set[tuple[str, str]]:
    """Each with its section. Parsing the YAML of a large project would take seconds."""
    entries, section = set(), ""
    for entry in re.split(r"\n+(?= {0,2}\S)", lockfile.strip()):
        section = section if entry.startswith(" ") else entry
        entries.add((section, entry))
    return entries - {("", "")}


def _yarn_entries(lockfile: str, field: re.Pattern[str] = _YARN_RESOLUTION) -> dict[str, str]:
    """What each name and range resolves to, in the lockfile of any release."""
    return {
        descriptor.strip('"'): found[1] if (found := field.search(body)) else ""
        for descriptors, body in _YARN_ENTRY.findall(lockfile)
        for descriptor in descriptors.split(", ")
    }


def _yarn_locked(entries: Mapping[str, str], name: str, spec: str) -> str | None:
    return entries.get(f"{name}@{spec}") or entries.get(f"{name}@npm:{spec}")


def _yarn_1(install: Install, lockfile: str) -> Iterator[str]:
    wanted = _yarn_entries(install.text(lockfile))
    present = table(install.json(_YARN_1).get("lockfileEntries"))
    direct = wanted.keys() & {f"{name}@{spec}" for name, spec in install.needs()}
    yield from (
        each for each in sorted({*present, *direct}) if wanted.get(each) != present.get(each)
    )
    yield from _yarn_on_disk(install, lockfile)


def _yarn_modules(install: Install, lockfile: str) -> Iterator[str]:
    found = re.findall(r'^"(.*)":$', install.text(_YARN), re.MULTILINE)
    locators = {*map(yarn.real_locator, found)}
    yield from _yarn_differences(install, lockfile, locators, lambda _package, _name: locators)
    yield from _yarn_on_disk(install, lockfile)


def _yarn_on_disk(install: Install, lockfile: str) -> Iterator[str]:
    """A member can change between two versions that are both installed, and no record shows it."""
    versions = _yarn_entries(install.text(lockfile), _YARN_VERSION)
    for package in install.packages:
        for name, spec, found in found_needs(install.world, package):
            wanted = ranges.numbers(_yarn_locked(versions, name, spec))
            is_copy = found and NODE_MODULES in found.split("/")
            if wanted and found and is_copy and _version(install.world, found) not in (wanted, ()):
                yield f"{name}@{spec}"


def _yarn_plugged(install: Install, lockfile: str) -> Iterator[str]:
    hook = yarn.unescaped(install.text(yarn.HOOK))
    locators, direct = yarn.locators(hook if yarn.has_table(hook) else install.text(yarn.TABLE))

    def given(package: Package, name: str) -> set[str]:
        place = globs.relative(package.directory, install.packages[0].directory)
        return {direct.get((posixpath.normpath(place), name), "")}

    return _yarn_differences(install, lockfile, locators, given)


def _yarn_differences(
    install: Install,
    lockfile: str,
    locators: set[str],
    given: Callable[[Package, str], set[str]],
) -> Iterator[str]:
    """`given` has the locators that a package may get when it asks for a name."""
    wanted = _yarn_entries(install.text(lockfile))
    yield from sorted(locators - {*wanted.values()})
    for package in install.packages:
        for name, spec in package.needs:
            resolution, present = _yarn_locked(wanted, name, spec), given(package, name)
            # Yarn has patches of its own for some packages, such as TypeScript.
            patch = f"{name}@patch:{resolution and resolution.replace(':', '%3A')}#"
            if resolution and resolution not in present and not any(patch in e for e in present):
                yield resolution


_Check = Callable[[Install, str], Iterator[str]]
# For each lockfile: the records that an install from it may leave, and how each is read.
_CHECKS: dict[str, dict[str, _Check]] = {
    **{name: {_NPM: _npm} for name in _NPM_LOCKFILES},
    _PNPM_LOCKFILE: {_PNPM: _pnpm},
    yarn.LOCKFILE: {_YARN_1: _yarn_1, _YARN: _yarn_modules, yarn.HOOK: _yarn_plugged},
}
