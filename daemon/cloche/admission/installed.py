"""Refusing a checkout that could get no dependencies, when its run is sure to need them.

Any other run goes ahead, since its tests may load none. A failure then has a hint.
"""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.runners.known import DEFAULT
from cloche.store.trees import Mode, Tree, join
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.worlds.dependencies import content_of
from cloche.worlds.packages import MANIFEST, found_needs, json_at, package_at
from cloche_sandbox.profile import Profile

# These are the statements that a module may open with, and that nothing can have made optional.
_OPENING = re.compile(
    r"""[\s;]+|(//|\#!).*|/\*[\s\S]*?\*/|['"]use\ strict['"]
    |(import\b(?!\s+type\b)\s*+([\w$\s,*{}]+?\bfrom\s*)?|export\s*(\*|\{[\w$\s,]*\})\s*from\s*)
        ['"](?P<imported>[\w@./:-]+)['"]
    |((const|let|var)\b[\w$\s,:{}]+=\s*)?require\(['"](?P<required>[\w@./:-]+)['"]\)(\.\w+)*""",
    re.VERBOSE,
)
# Packages of these names exist, and Node takes its own module in their place.
_BUILT_IN = re.compile(
    "assert|buffer|child_process|cluster|console|constants|crypto|dgram|dns|domain|events|fs|http2?"
    "|https|inspector|module|net|os|path|process|punycode|querystring|readline|repl|stream"
    "|string_decoder|sys|timers|tls|tty|url|util|v8|vm|wasi|zlib|[a-z]+_(hooks|threads|channel)"
)
# With these, Node may find a package elsewhere.
_OTHER_WAYS = frozenset({"NODE_OPTIONS", "NODE_PATH", "HOME"})


@contextmanager
def explaining_a_missing_runner(dispatch: FrozenDispatch) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if refusal.reason is not Reason.RUNNER_MISSING or not dispatch.not_installed:
            raise
        raise Refusal(refusal.reason, f"{refusal} {dispatch.not_installed}") from None


def check_installed(dispatch: FrozenDispatch, world: Tree, profile: Profile) -> None:
    seen: set[str] = set()
    for group in dispatch.groups:
        variables = {*group.variables, *dispatch.options.env, *dict(profile.env)}
        has_own_way = group.command or group.node_arguments or variables & _OTHER_WAYS
        if group.runner != DEFAULT.kind or has_own_way or group.HasField("layer"):
            continue
        for path, name in _lacking(world, [file.path for file in group.files], seen):
            message = f"{path} needs the package {name}. {dispatch.not_installed}"
            raise Refusal(Reason.NOT_INSTALLED, message)


def _lacking(world: Tree, paths: list[str], seen: set[str]) -> Iterator[tuple[str, str]]:
    """The declared packages that these files cannot start without, each after its importer."""
    while paths and len(seen) < LIMITS.modules_checked:
        if (path := world.resolve(paths.pop(0))) is None or path in seen:
            continue
        seen.add(path)
        directory = posixpath.dirname(path)
        for name in _opening_loads(content_of(world, path) or b""):
            package = "/".join(name.split("/")[: 1 + name.startswith("@")])
            if package in (".", ".."):
                paths += _file_of(world, join(directory, name))
            elif not _BUILT_IN.fullmatch(package) and _is_lacking(world, directory, package):
                yield path, package


def _opening_loads(content: bytes) -> Iterator[str]:
    text, at = content[: LIMITS.opening_bytes].decode(errors="replace"), 0
    while found := _OPENING.match(text, at):
        at = found.end()
        if name := found["imported"] or found["required"]:
            yield name
        # That module has run by the next line, and may have put a mock in a package's place.
        if (found["required"] or "").startswith("."):
            return


def _file_of(world: Tree, path: str) -> list[str]:
    main = join(path, str(json_at(world, join(path, MANIFEST)).get("main", "index")))
    for each in (path, f"{path}.js", main, f"{main}.js"):
        real = world.resolve(each)
        if real and (entry := world.entry(real)) and entry.mode is not Mode.DIRECTORY:
            return [real]
    return []


def _is_lacking(world: Tree, directory: str, name: str) -> bool:
    """Whether the nearest `package.json` declares it, and it is nowhere."""
    place = directory
    while place and not world.entry(join(place, MANIFEST)):
        place = posixpath.dirname(place)
    package = package_at(world, place)
    needs = found_needs(world, package._replace(directory=directory))
    return name != package.name and any(each == name and at is None for each, _, at in needs)
