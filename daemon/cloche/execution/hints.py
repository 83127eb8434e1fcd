"""Tells a failing file what it looked for and was not given, and which setting gives it."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import islice

from cloche.core.borrowed import whose
from cloche.core.groups import GIT
from cloche.core.limits import LIMITS
from cloche.core.text import clean
from cloche.execution.inputs import saw_git
from cloche.execution.trace import Trace
from cloche.toolchains.host_files import ON_PATH
from cloche.toolchains.images import NODE, Image
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.v1.result_pb2 import FileRun
from cloche.worlds.dependencies import NODE_MODULES

_NAMES_SHOWN = 3
_FAILURES_READ = 20
# A sandbox has these of its own, outside its root's manifest.
_PROVIDED = re.compile(r"/(dev|proc)(/.*)?|/tmp/?")
_BUILT_IN_PORTS = {5432: "postgres", 6379: "redis"}
_OTHER_PORTS = {
    1433: "SQL Server",
    3306: "MySQL",
    4222: "NATS",
    5672: "RabbitMQ",
    9042: "Cassandra",
    9092: "Kafka",
    9200: "Elasticsearch",
    11211: "Memcached",
    27017: "MongoDB",
}
_NO_PACKAGE = re.compile(r"Cannot find (module|package) '[\w@]")
_NOT_IN_GIT = re.compile(
    r"fatal: (unable to read|bad (object|revision)|ambiguous argument|No (names|tags)|Not a valid)"
    r"|unable to read (sha1 file|[0-9a-f]{40})"
)


def hint(run: FileRun, traced: Trace, dispatch: FrozenDispatch, image: Image) -> str:
    """Names only what the run asked for and the sandbox did not have."""
    said = " ".join(f"{each.message} {each.output}" for each in run.failures[:_FAILURES_READ])
    kinds = _ignored(traced, dispatch), _links(traced, image), _programs(traced, image, said)
    hints = [each for kind in kinds for each in islice(kind, _NAMES_SHOWN)]
    hints += _not_installed(traced, dispatch, said)
    hints += _git(traced, dispatch, said)
    if image.profile.network != "host":
        hints += islice(_ports(traced), _NAMES_SHOWN)
    if traced.wanted_network and image.profile.network != "host":
        hints.append(
            f'It tried to reach the network, which the profile "{image.profile.name}" withholds.'
            ' Use a profile with `network = "host"`.'
        )
    return clean(" ".join(hints))


def hint_for_another(said: str, traced: Trace, theirs: FrozenDispatch, mine: FrozenDispatch) -> str:
    """Two checkouts with one world differ in the files that they have and ignore."""
    old, new = (
        clean(" ".join(islice(_ignored(traced, each), _NAMES_SHOWN))) for each in (theirs, mine)
    )
    return f"{new} {said.removeprefix(old).lstrip()}".strip()


def _ignored(traced: Trace, dispatch: FrozenDispatch) -> Iterator[str]:
    left_out = "".join(f"\0{path}/" for path in dispatch.left_out)
    for path in traced.absent:
        if f"\0{path}/" in left_out:
            yield (
                f"It looked for {path}, which is in the checkout but is ignored."
                f" To add it, pass `--include {shlex.quote(path)}` from the checkout's root."
            )


def _not_installed(traced: Trace, dispatch: FrozenDispatch, said: str) -> Iterator[str]:
    if not any(NODE_MODULES in path.split("/") for path in traced.absent):
        return
    if dispatch.not_installed:
        yield dispatch.not_installed
    elif _NO_PACKAGE.search(said) and not dispatch.world.dependencies:
        yield "The checkout has no dependencies. Run your package manager to install them."
    elif _NO_PACKAGE.search(said) and (lenders := whose(dispatch.dependencies.borrowed)):
        yield f"It had the dependencies of {lenders}. If they lack a package, install here."


def _git(traced: Trace, dispatch: FrozenDispatch, said: str) -> Iterator[str]:
    if GIT in traced.absent and not dispatch.HasField("git") and "not a git repository" in said:
        yield "The world has no .git, as Git could not read the checkout's objects. See `git fsck`."
    elif saw_git(traced.inputs) and _NOT_IN_GIT.search(said):
        yield (
            f"The world's .git has one branch, its last {LIMITS.history_commits:,} commits at most,"
            " and no earlier version of a file. A test that needs more can make its own repository."
        )


def _ports(traced: Trace) -> Iterator[str]:
    for port in sorted(traced.refused_ports):
        refused = f"It connected to port {port}, where nothing listens in its sandbox."
        if name := _BUILT_IN_PORTS.get(port):
            yield f'{refused} Add `services = ["{name}"]` to cloche.toml.'
        elif name := _OTHER_PORTS.get(port):
            yield f"{refused} For {name}, name an admin's recipe under `services` in cloche.toml."


def _links(traced: Trace, image: Image) -> Iterator[str]:
    for path, target in traced.escaping.items():
        # A link such as `../bin` meets a directory of the root only by chance.
        is_frozen = target.count("/") > 1 and image.stored.has(target[1:])
        if not (is_frozen or _PROVIDED.fullmatch(target)):
            yield f"{path} is a link that leaves the world, and leads nowhere. Copy its target in."


def _programs(traced: Trace, image: Image, said: str) -> Iterator[str]:
    for name in traced.programs:
        places = (f"{directory}/{name}" for directory in (os.path.dirname(NODE), *ON_PATH))
        # Runners look for programs that they can do without, such as watchman.
        named = re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", said)
        if named and not any(map(image.stored.has, places)):
            yield (
                f"It looked for the program {name}, which is neither in node_modules/.bin nor in"
                f' the profile "{image.profile.name}". Install it as a dependency,'
                " or use a profile that lists it under `programs`."
            )
