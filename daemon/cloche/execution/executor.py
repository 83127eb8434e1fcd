"""The one interface of the local, reusing and fleet executors."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from cloche.core.env import Env
from cloche.core.errors import Fault
from cloche.core.groups import name_of
from cloche.execution.trace import Trace
from cloche.v1.dispatch_pb2 import FrozenDispatch, Group, TestFile
from cloche.v1.result_pb2 import FileRun
from cloche_sandbox.job import Outcome


@dataclass(frozen=True)
class Past:
    """A file's last run in this workspace."""

    digest: str
    duration_ms: int
    failed: bool
    cpu_ms: int
    # Its last run with no filter of names has its record under this key of reuse.
    key: str = ""


@dataclass(frozen=True)
class Work:
    operation_id: str
    dispatch: FrozenDispatch
    # The dispatch's groups, each with those of its files that are still to run.
    groups: Sequence[tuple[Group, Sequence[TestFile]]]
    # At most this many sandboxes at once. Zero leaves it to the executor.
    jobs: int
    # These two are by each file's name.
    past: Mapping[str, Past] = field(default_factory=dict)
    # A script that started no runner has run in full while it was planned.
    ran: Mapping[str, Outcome] = field(default_factory=dict)
    env: Env = field(default_factory=Env)
    # Under `--retries` and `--repeat` this counts from 1.
    attempt: int = 0
    # These operations are equal to this one and have no T2 yet. Their passes can be joined.
    peers: Container[str] = ()
    # A smaller run waits for these files, so they start next. Names are added while the work runs.
    hurried: set[str] = field(default_factory=set)

    def only(self, names: Container[str]) -> "Work":
        groups = (
            (group, [file for file in files if name_of(file) in names])
            for group, files in self.groups
        )
        return replace(self, groups=[(group, files) for group, files in groups if files])


@dataclass(frozen=True)
class Progress:
    """All that an executor can do to its operation. It cannot settle it."""

    started: Callable[[str], None]
    # The trace is None when the run was not observed completely.
    finished: Callable[[FileRun, Trace | None], None]
    # Why nothing can run, or None once something can. At the deadline it becomes the error.
    blocked: Callable[[Fault | None], None]


class Executor(Protocol):
    async def execute(self, work: Work, progress: Progress) -> None:
        """Report each file of `work` as finished, or raise. Cancelling ends every process."""
