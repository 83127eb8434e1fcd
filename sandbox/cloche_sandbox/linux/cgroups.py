"""Caps and measures a sandbox with cgroups, v1 or v2, made beneath this process's own."""

import contextlib
import os
import re
from dataclasses import dataclass

from cloche_sandbox.job import Limit
from cloche_sandbox.limits import Limits

# Under v2 a group with processes cannot hand out controllers, so the daemon moves in here.
_LEAF = "cloche-daemon"
_GROUP = re.compile(r"cloche-(\d+)-[0-9a-f]+")


@dataclass(frozen=True)
class Delegation:
    """The directories in which we may make groups. Under v2 all three are the same."""

    version: int
    memory: str
    pids: str
    cpu: str

    @property
    def directories(self) -> set[str]:
        return {self.memory, self.pids, self.cpu}


def _read(path: str) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.fsdecode(b"".join(iter(lambda: os.read(descriptor, 65536), b"")))
    finally:
        os.close(descriptor)


def _write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def _field(path: str, name: str) -> int:
    words = _read(path).split()
    return int(words[words.index(name) + 1])


def own_groups(proc: str = "/proc/self") -> dict[str, str]:
    """This process's group directory for each v1 controller, and for v2 under ""."""
    paths: dict[str, str] = {}
    for line in _read(f"{proc}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), path)
    groups = {}
    for line in _read(f"{proc}/mountinfo").splitlines():
        fields = line.split(" ")
        kind, top, mounted = fields[-3], fields[3].rstrip("/"), fields[4]
        for name in {"cgroup2": [""], "cgroup": fields[-1].split(",")}.get(kind, []):
            if name in paths and f"{paths[name]}/".startswith(f"{top}/"):
                groups[name] = (mounted + paths[name].removeprefix(top)).rstrip("/")
    return groups


def find_delegation(proc: str = "/proc/self") -> Delegation | None:
    with contextlib.suppress(OSError, KeyError):
        groups = own_groups(proc)
        if "memory" in groups:
            found = Delegation(1, groups["memory"], groups["pids"], groups["cpuacct"])
        else:
            found = Delegation(2, *[_hand_out_controllers(groups[""])] * 3)
        for directory in found.directories:
            trial = f"{directory}/{group_name()}"
            os.mkdir(trial)
            os.rmdir(trial)
        return found
    return None


def _hand_out_controllers(own: str) -> str:
    own = own.removesuffix(f"/{_LEAF}")
    wanted = {"memory", "pids"}
    if not wanted <= set(_read(f"{own}/cgroup.subtree_control").split()):
        # A group that we share with other processes is not ours to rearrange.
        alone = _read(f"{own}/cgroup.procs").split() == [str(os.getpid())]
        if not alone or not wanted <= set(_read(f"{own}/cgroup.controllers").split()):
            raise PermissionError(own)
        os.makedirs(f"{own}/{_LEAF}", exist_ok=True)
        _write(f"{own}/{_LEAF}/cgroup.procs", 0)
        _write(f"{own}/cgroup.subtree_control", "+memory +pids")
    return own


def group_name() -> str:
    return f"cloche-{os.getpid()}-{os.urandom(6).hex()}"


def remove_leftovers(delegation: Delegation) -> None:
    """Removes the empty groups of daemons that are gone."""
    for directory in delegation.directories:
        for name in os.listdir(directory):
            if (match := _GROUP.fullmatch(name)) and not os.path.exists(f"/proc/{match[1]}"):
                with contextlib.suppress(OSError):
                    os.rmdir(f"{directory}/{name}")


class Group:
    """One sandbox's cgroups. Fresh ones hold no page cache or counts from an earlier run."""

    def __init__(self, delegation: Delegation, name: str) -> None:
        self._v2 = delegation.version == 2
        self._memory = f"{delegation.memory}/{name}"
        self._pids = f"{delegation.pids}/{name}"
        self._cpu = f"{delegation.cpu}/{name}"
        self._directories = {self._memory, self._pids, self._cpu}

    def create(self, limits: Limits) -> None:
        for directory in self._directories:
            os.mkdir(directory)
        _write(f"{self._pids}/pids.max", limits.processes)
        cap = "max" if self._v2 else "limit_in_bytes"
        _write(f"{self._memory}/memory.{cap}", limits.memory_bytes)
        # These files are absent where swap is not accounted.
        with contextlib.suppress(FileNotFoundError):
            if self._v2:
                _write(f"{self._memory}/memory.swap.max", 0)
            else:
                _write(f"{self._memory}/memory.memsw.limit_in_bytes", limits.memory_bytes)

    def join(self) -> None:
        # Moving one's own thread takes no global lock, and so waits for no RCU grace period.
        for directory in self._directories:
            _write(f"{directory}/{'cgroup.procs' if self._v2 else 'tasks'}", 0)

    def limit_hit(self) -> Limit | None:
        if _field(f"{self._memory}/memory.{'events' if self._v2 else 'oom_control'}", "oom_kill"):
            return Limit.MEMORY
        return Limit.PROCESSES if _field(f"{self._pids}/pids.events", "max") else None

    def cpu_s(self) -> float:
        if self._v2:
            return _field(f"{self._cpu}/cpu.stat", "usage_usec") / 1e6
        return int(_read(f"{self._cpu}/cpuacct.usage")) / 1e9

    def peak_memory_bytes(self) -> int:
        """Zero under v2 before Linux 5.19."""
        try:
            return int(
                _read(f"{self._memory}/memory.{'peak' if self._v2 else 'max_usage_in_bytes'}")
            )
        except FileNotFoundError:
            return 0

    def remove(self) -> None:
        for directory in self._directories:
            # One that is still busy goes at the next start.
            with contextlib.suppress(OSError):
                os.rmdir(directory)
