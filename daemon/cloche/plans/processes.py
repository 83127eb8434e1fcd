"""Reads a script's tree of processes: its steps, and whether a call may be split off. No I/O."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from cloche.runners.commands import TAG, command_text
from cloche.runners.services import SERVICE_TAG
from cloche.store.trees import Mode
from cloche.worlds.globs import is_below
from cloche.worlds.yarn import WORKSPACES
from cloche_sandbox.job import Access, History, Mark, Process

if TYPE_CHECKING:
    from cloche.plans.events import Start

_SHELLS = frozenset({"sh", "dash", "bash"})
# These pass a command on as a shell does.
_STARTERS = frozenset({"env", "xargs", "nice", "time", "turbo"})
# These only look, or work on a pipe. Scripts build their arguments with them.
_HELPERS = frozenset(
    {
        "basename",
        "dirname",
        "uname",
        "sed",
        "readlink",
        "realpath",
        "echo",
        "printf",
        "true",
        "test",
    }
    | {"[", "pwd", "ls", "find", "cat", "grep", "sort", "uniq", "head", "tail", "tr", "cut", "wc"}
    | {"which", "git", "getconf", "ldd", "nproc", "expr", "date", "false"}
)
# Whatever else starts is a step.
NO_STEPS = frozenset({"node", *_SHELLS, *_STARTERS, *_HELPERS})
FILE_TOOLS = frozenset({"rm", "mkdir", "cp", "mv", "ln", "touch", "chmod"})
# A script that runs only these has no tests.
_COMPILERS = frozenset({"tsc", "vue-tsc", "rimraf", "del", "mkdirp"})
# What a test has left behind makes no difference to these.
_INERT = _COMPILERS | {"tsd", "tstyche", "attw", "publint", "rm", "mkdir", "sleep"}
# These order the scripts of many packages, and wait for each to end.
_TASK_RUNNERS = frozenset({"turbo", "nx", "lerna", "pnpm", "yarn", "wireit"})
_Modes = Callable[[str], Mode | None]
_PRIVATE = re.compile(r"/(tmp|home)/(?!\.cloche/|yarn--|xfs-)")


class _Role(Enum):
    # Cloche's own process, and those that started it.
    DRIVER = auto()
    SERVICE = auto()
    SHELL = auto()
    PARENT = auto()
    HELPER = auto()
    # A call or a check, which was answered and not run.
    ANSWERED = auto()
    STEP = auto()
    WITHIN_STEP = auto()


@dataclass(frozen=True)
class RanStep:
    """A step that a script started."""

    directory: str
    text: str
    # The number of calls that had been recorded when it started.
    calls_before: int
    # Its exit code may be the verdict of tests that Cloche cannot see.
    may_test: bool
    # No command comes after it in the script's text.
    is_last: bool


@dataclass(eq=False)
class _Node:
    process: Process
    parent: "_Node | None"
    start: "Start | None"
    role: _Role = _Role.STEP
    children: list["_Node"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.start.program if self.start else self.process.program

    @property
    def text(self) -> str:
        return self.start.text if self.start else command_text(" ".join(self.process.argv))

    def upwards(self) -> Iterator["_Node"]:
        node: _Node | None = self
        while node:
            yield node
            node = node.parent

    def downwards(self) -> Iterator["_Node"]:
        rest = [self]
        while rest:
            yield (node := rest.pop())
            rest += node.children

    @property
    def package_directory(self) -> str:
        """Where a package manager started the script that this is part of."""
        for node in self.upwards():
            if node.role is _Role.SHELL and node.parent and node.parent.role is _Role.PARENT:
                return node.process.directory
        return ""


class ProcessTree:
    """The processes of one run of a script, each with its role."""

    def __init__(self, history: History, starts: Sequence["Start"], world: str) -> None:
        self._world = world
        self._nodes: list[_Node] = []
        by_tag = {f"{TAG}{start.id}": start for start in starts if start.role != "tests"}
        driver = None
        for process in history.processes:
            tags = [path for paths in process.paths.values() for path in paths if TAG in path]
            parent = None if process.parent is None else self._nodes[process.parent]
            node = _Node(process, parent, next((by_tag[t] for t in tags if t in by_tag), None))
            self._nodes.append(node)
            if parent:
                parent.children.append(node)
            if SERVICE_TAG in tags or (parent and parent.role is _Role.SERVICE):
                node.role = _Role.SERVICE
            if not driver and f"{TAG}driver" in tags:
                driver = node
        self._driver = driver
        own = set(driver.upwards()) if driver else set()
        for node in (each for each in self._nodes if each.role is not _Role.SERVICE):
            # Only a fork can lack a parent, so one that is no shell's is the sandbox's own.
            is_own = node in own or (not node.parent and node.process.program not in NO_STEPS)
            node.role = _Role.DRIVER if is_own else _role(node)

    def text_of(self, number: int) -> str:
        return self._nodes[number].text

    def steps(self) -> list[RanStep]:
        # nx runs some builds and tests within its own process.
        found = (n for n in self._nodes if n.role is _Role.STEP or (n.start and n.name == "nx"))
        return [
            RanStep(
                directory=self._inside(node.process.directory) or "",
                text=node.text,
                calls_before=min(node.process.paths, default=0),
                may_test=any(map(_may_test, node.downwards())),
                is_last=_is_last(node),
            )
            for node in found
        ]

    def needing(self, program: str) -> str:
        """What to answer for a program that is not installed: itself, or the step that asked."""
        for step in (node for node in self._nodes[::-1] if node.role is _Role.STEP):
            segments = (paths for node in step.downwards() for paths in node.process.paths.values())
            if any(path.endswith(f"bin/{program}") for paths in segments for path in paths):
                return step.text if step.start else step.name
        return program

    def wrapper(self, mark: Mark) -> str:
        """The step that started this call, if one did."""
        above = self._nodes[mark.process].upwards()
        return next((node.text for node in above if node.role is _Role.STEP), "")

    def why_whole(self, number: int, mark: Mark, mode: _Modes) -> str:
        """Why the script must see this call's real run. Empty when it need not.

        `number` is the mark's place in the history, and `mode` asks the world at that mark.
        """
        call = self._nodes[mark.process]
        chain = list(call.upwards())
        if wrapper := self.wrapper(mark):
            return f"`{wrapper}` starts the runner, and may judge it"
        if self._driver not in chain:
            return f"`{call.text}` runs in the background"
        if any(map(_is_redirected, chain)):
            return f"the output of `{call.text}` is redirected"
        alive = {self._nodes[each] for each in mark.alive}
        for node in self._nodes:
            is_apart = _are_apart(node, call)
            if node.role is _Role.STEP:
                family = list(node.downwards())
                if not alive.isdisjoint(family) and not (is_apart and _are_tasks(node, call)):
                    return f"`{node.text}` is still running beside the tests"
                follows = any(max(each.process.paths, default=0) > number for each in family)
                is_inert = is_apart or node.name in _INERT or (node.start and node.start.inert)
                if follows and not is_inert:
                    return f"`{node.text}` follows the tests, and may read what they leave"
            elif not is_apart and self._looks_for_traces(node, number, mode):
                return f"`{node.text}` follows the tests, and looks at what they may leave"
        return ""

    def _looks_for_traces(self, node: _Node, number: int, mode: _Modes) -> bool:
        # A task runner's own helpers, such as turbo's Git, judge no test.
        is_helper = node.role is _Role.HELPER and node.parent and node.parent.role is _Role.SHELL
        if not is_helper and node.role is not _Role.SHELL:
            return False
        looks: dict[str, int] = {}
        for paths in (paths for marks, paths in node.process.paths.items() if marks > number):
            for path, access in paths.items():
                plain = posixpath.normpath(path)
                looks[plain] = looks.get(plain, 0) | access
        for path, access in looks.items():
            only_examined = access == Access.EXAMINED
            if (inside := self._inside(path)) is None:
                is_trace = bool(is_helper and _PRIVATE.search(path))
            elif "node_modules" in inside or WORKSPACES in inside:
                is_trace = False
            elif is_helper:
                is_trace = not (only_examined and is_below(node.process.directory, path))
            else:
                # A shell reads its scripts and expands globs. What else it asks is a condition.
                is_trace = mode(inside) is None or (
                    only_examined and mode(inside) != Mode.DIRECTORY
                )
            if is_trace:
                return True
        return False

    def _inside(self, path: str) -> str | None:
        return path[len(self._world) + 1 :] if is_below(path, self._world) else None


def _role(node: _Node) -> _Role:
    start, program = node.start, node.process.program
    if node.parent and node.parent.role in (_Role.STEP, _Role.WITHIN_STEP):
        return _Role.WITHIN_STEP
    if start:
        return {"parent": _Role.PARENT, "step": _Role.STEP}.get(start.role, _Role.ANSWERED)
    if program in _SHELLS or program in _STARTERS - {"turbo"}:
        return _Role.SHELL
    if program == "turbo" or (program == "node" and "--run" in node.process.argv[1:2]):
        return _Role.PARENT
    return _Role.HELPER if program in _HELPERS else _Role.STEP


def _may_test(node: _Node) -> bool:
    is_tool = node.name in _COMPILERS or (node.start and node.start.inert)
    return node.process.program == "node" and not is_tool


def _is_redirected(node: _Node) -> bool:
    """A task runner's own pipe only labels the output. A shell's hands it to someone else."""
    if not node.parent or node.parent.role is not _Role.SHELL:
        return False
    return not {*node.process.streams} <= {*node.parent.process.streams, "/dev/null"}


def _are_apart(one: _Node, other: _Node) -> bool:
    """Whether they belong to the scripts of two packages, of which neither holds the other."""
    first, second = one.package_directory, other.package_directory
    return not is_below(first, second) and not is_below(second, first)


def _are_tasks(one: _Node, other: _Node) -> bool:
    """Whether one task runner started both. A shell's `&` starts a server, and not a build."""
    above = set(other.upwards())
    common = next((node for node in one.upwards() if node in above), None)
    return bool(common and common.role is _Role.PARENT and common.name in _TASK_RUNNERS)


def _is_last(step: _Node) -> bool:
    """This decides only whether its failure counts as a test's, and never the verdict."""
    for node in step.upwards():
        if node.start and node.start.event.startswith("pre"):
            return False
        # Such a parent has its own list of what comes next.
        if node.role is _Role.PARENT and node.name not in (
            "npm",
            "npx",
            "pnpm",
            "yarn",
            "cross-env",
        ):
            return False
        shell = node.parent.process.argv if node.parent else ()
        if shell[1:2] == ("-c",):
            last_command = re.split("&&|;", shell[-1].rstrip("; "))[-1]
            names = map(posixpath.basename, node.process.argv)
            own = [name for name in names if name not in ("env", "sh", "node")]
            # The shell has expanded what comes after a program's name.
            typed = own[:1] if re.search(r"[*$`]", last_command) else own
            if last_command != shell[-1] and not all(name in last_command for name in typed):
                return False
    return True
