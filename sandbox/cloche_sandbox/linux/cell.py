"""What a launcher needs of a confinement, whether that is made of namespaces or of Landlock."""

from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn, Protocol

from cloche_sandbox.job import Change, Job, Listing
from cloche_sandbox.linux.callers import Emulator
from cloche_sandbox.written import WrittenFiles


class NeedsCopy(Exception):
    """The program is about to do what its overlay cannot, so its job starts again on a copy."""


class Cell(Protocol):
    """One sandbox's confinement, from inside its launcher."""

    # The program sees its world at this path.
    world: str
    # This many processes of the tree are the confinement's own.
    own_processes: int
    # The first process gets these, after those of the program.
    descriptors: list[int]

    @property
    def emulators(self) -> Mapping[str, Emulator]:
        """By the name of the call."""

    def open_world(self, job: Job) -> None: ...

    def change_world(self, changes: Iterable[Change]) -> None:
        """Called while no process can make a call that names a path."""

    def written_files(self, keep_in: str) -> WrittenFiles:
        """Called once the world is open, and before the program has it."""

    def kept_volume(self, keep_in: str) -> Listing:
        """Called once every process has ended."""

    def enter(self) -> Callable[[], NoReturn]:
        """Called in the forked child, while it still has its privileges. Returns its last step."""

    def cap_processes(self, pid: int) -> None:
        """Called as the program starts, where calls are observed."""

    def disk_full(self, *, thorough: bool) -> bool: ...

    def files_in_memory_bytes(self) -> int: ...

    def ran_program(self, status: bytes) -> bool: ...
