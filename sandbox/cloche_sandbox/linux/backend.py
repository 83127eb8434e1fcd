"""The two Linux backends. They share the launcher, and differ in what confines the program."""

import asyncio
import contextlib
import functools
import os
import shlex
import sys
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path

import psutil

from cloche_sandbox.contract import Sandbox, Setup
from cloche_sandbox.guarantee import GUARANTEES, Enforcement
from cloche_sandbox.job import Boot, SandboxError
from cloche_sandbox.linux import cgroups, diagnosis
from cloche_sandbox.linux.plan import HOME, PRIVATE, LinuxPlan, bubblewrap_plan, landlock_plan
from cloche_sandbox.linux.pool import Pool
from cloche_sandbox.linux.root_copies import RootCopies, RootCopy
from cloche_sandbox.linux.wire import Settings, Start
from cloche_sandbox.profile import Profile
from cloche_sandbox.world import remove_tree

_LAUNCHER = (
    "import sys; sys.path += sys.argv[1:-1]; "
    "from cloche_sandbox.linux.launcher import main; main(sys.argv[-1])"
)


class _Launchers:
    """What both backends do the same way."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._pools: list[Pool] = []
        self._pool_stamp: object = None
        self._closed = False

    @functools.cached_property
    def _delegation(self) -> cgroups.Delegation | None:
        if sys.platform == "linux" and (found := cgroups.find_delegation()):
            cgroups.remove_leftovers(found)
            return found
        return None

    def claims(self, profile: Profile) -> dict[str, Enforcement]:
        claims = dict.fromkeys(GUARANTEES, Enforcement.ENFORCED)
        if not self._delegation:
            claims["memory"] = claims["processes"] = Enforcement.BEST_EFFORT
        if profile.network == "host":
            claims["network"] = Enforcement.UNAVAILABLE
        return claims

    def stamp(self) -> object:
        return _inheritance()

    def host_limits(self, profile: Profile) -> dict[str, str]:
        if sys.platform != "linux":
            return {}
        from cloche_sandbox.linux import attributes

        found = attributes.shortfalls()
        if (ceiling := attributes.process_ceiling()) < profile.limits.process_margin:
            found["user_processes"] = str(ceiling)
        return found

    def _renew_pool(self, stamp: object, bubblewrap: str | None, directory: str) -> None:
        if stamp == self._pool_stamp:
            return
        self._pool_stamp = stamp
        namespace = os.readlink("/proc/self/ns/mnt")
        settings = Settings(self._setup.owner, self._delegation, bubblewrap, namespace, directory)
        packages = [str(Path(__file__).parents[2]), str(Path(psutil.__file__).parents[1])]
        python = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _LAUNCHER, *packages]
        for pool in self._pools:
            pool.retire()
        self._pools = [pool for pool in self._pools if pool.launchers]
        self._pools.append(Pool([*python, bubblewrap or ""], settings, _inheritance))

    def _prepare(self, profile: Profile, boot: Boot) -> LinuxPlan:
        """Makes sure of a pool, and returns the plan."""
        raise NotImplementedError

    def _explain(self, failure: str) -> str:
        return f"The sandbox failed: {failure}"

    async def start(self, profile: Profile, boot: Boot) -> Sandbox:
        if sys.platform != "linux":
            raise SandboxError(f"The {profile.backend} backend needs Linux.")
        from cloche_sandbox.linux.seccomp import filters

        if self._closed:
            raise SandboxError("The host is closed.")
        try:
            plan = self._prepare(profile, boot)
            # It would start a new option among bubblewrap's.
            texts = (*plan.argv, *plan.env, *plan.env.values(), plan.directory or "")
            if any("\0" in (text if plan.options else text.replace(PRIVATE, "")) for text in texts):
                raise SandboxError("An argument or a variable holds a NUL character.")
            compiled = filters(
                namespaces=bool(plan.options),
                network=profile.network,
                child_processes=profile.child_processes,
            )
            start = Start(
                plan, compiled, cgroups.group_name(), profile.replay_safe, boot.canary_port
            )
            return await self._pools[-1].start(start, self._explain)
        except OSError as error:
            raise SandboxError(self._explain(str(error))) from error

    async def close(self) -> None:
        self._closed = True
        for pool in self._pools:
            await pool.close()


def _inheritance() -> object:
    """A daemon's limits can be changed while it runs, and its next launchers inherit them."""
    if sys.platform != "linux":
        return None
    from cloche_sandbox.linux import attributes

    return tuple(attributes.shortfalls().items()), attributes.process_ceiling()


def _describe(profile: Profile, plan: LinuxPlan, confinement: list[str]) -> str:
    limits = plan.limits
    children = "" if profile.child_processes else " and child processes"
    lines = [
        *confinement,
        *(f"read-only host path: {shlex.quote(path)}" for path in plan.read_only),
        f"world: {plan.world}",
        f"network: {plan.network}",
        f"seccomp: report path calls; refuse privileged calls{children}",
        f"cgroup, or else watchdog: {limits.memory_bytes} bytes, {limits.processes} processes",
        *(f"variable: {name}={shlex.quote(value)}" for name, value in plan.env.items()),
        f"run: {shlex.join(plan.argv)}",
    ]
    return "\n".join(lines).replace(PRIVATE, "<private>")


class Bubblewrap(_Launchers):
    """The `Backend` that confines with namespaces."""

    _path: str | None = None

    @property
    def _has_worked(self) -> bool:
        return bool(self._pools and self._pools[-1].has_worked)

    def plan(self, profile: Profile, boot: Boot) -> str:
        plan = bubblewrap_plan(profile, boot)
        options = plan.options[: plan.options.index("--setenv")]
        confinement = [
            f"read-only root: {plan.root}",
            f"tmpfs of {plan.limits.disk_bytes} bytes: writes to /world, /tmp, {HOME}, /dev/shm",
            f"bwrap {shlex.join(options)}",
        ]
        return _describe(profile, plan, confinement)

    def stamp(self) -> object:
        try:
            # Until one has worked, a fix may have brought a better one.
            if not (self._path and self._has_worked):
                self._path = diagnosis.find_bubblewrap(self._setup.bubblewrap)
            found = os.stat(self._path)
        except OSError:
            self._path = None
            raise SandboxError(str(diagnosis.missing_bubblewrap(self._setup.bubblewrap))) from None
        program = self._path, found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns
        return program, super().stamp()

    def network_script(self, port: int) -> str:
        # A shell cannot connect, so it looks for the listener in its own network's table.
        return f"""
            while read slot address rest; do
                case $address in local_address) echo closed;; *:{port:04X}) echo open;; esac
            done < /proc/self/net/tcp >&3
        """

    def _prepare(self, profile: Profile, boot: Boot) -> LinuxPlan:
        self._renew_pool(self.stamp(), self._path, "")
        return bubblewrap_plan(profile, boot)

    def _explain(self, failure: str) -> str:
        # Where sandboxes have worked, the host is not what is wrong.
        lacks = [] if self._has_worked else diagnosis.lacks(self._path)
        return "\n".join((super()._explain(failure), *map(str, lacks)))


class Landlock(_Launchers):
    """The `Backend` for hosts that allow no namespaces."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._copies: RootCopies | None = None
        # A copy stays for as long as a sandbox that started from it is held.
        self._roots = weakref.WeakKeyDictionary[Sandbox, RootCopy]()

    def plan(self, profile: Profile, boot: Boot) -> str:
        confinement = [
            f"Landlock: read {boot.root} and the host's files at the same paths",
            f"Landlock: write {PRIVATE}, watched for {profile.limits.disk_bytes} bytes",
        ]
        return _describe(profile, landlock_plan(profile, boot), confinement)

    def claims(self, profile: Profile) -> dict[str, Enforcement]:
        return super().claims(profile) | dict.fromkeys(
            ("disk", "tree_kill"), Enforcement.BEST_EFFORT
        )

    def network_script(self, port: int) -> str:
        # The shell's process has just tried `Boot.canary_port`, and the listener knows the result.
        return "echo closed >&3"

    async def start(self, profile: Profile, boot: Boot) -> Sandbox:
        if self._closed or sys.platform != "linux":
            return await super().start(profile, boot)  # It refuses.
        try:
            # Whatever cleans the temporary directory may have taken it.
            if not (self._copies and self._copies.directory.exists()):
                await self._renew_directory()
            assert self._copies
            # With no mounts, a copy is the only way to hand a root to the sandbox's user. Its path
            # also goes into variables such as PATH, where these would mean something else.
            if not self._setup.owner and not set(':"\\') & set(boot.root):
                return await super().start(profile, boot)
            copy = await self._copies.of(boot.root)
        except OSError as error:
            raise SandboxError(self._explain(str(error))) from error
        sandbox = await super().start(profile, replace(boot, root=copy.path))
        self._roots[sandbox] = copy
        return sandbox

    def _prepare(self, profile: Profile, boot: Boot) -> LinuxPlan:
        assert self._copies
        directory = self._copies.directory
        self._renew_pool((self.stamp(), directory), None, str(directory))
        return landlock_plan(profile, boot)

    async def _renew_directory(self) -> None:
        """It lies outside the state directory, which the sandbox's user cannot cross."""
        directory = Path(tempfile.mkdtemp(prefix=f"cloche-landlock-{os.getpid()}-")).resolve()
        directory.chmod(0o711)
        lost, self._copies = self._copies, RootCopies(directory)
        if lost:
            await lost.close()
        for other in directory.parent.glob("cloche-landlock-*-*"):
            with contextlib.suppress(OSError, ValueError):
                ours = other.lstat().st_uid == directory.stat().st_uid
                if ours and not psutil.pid_exists(int(other.name.split("-")[2])):
                    await asyncio.to_thread(remove_tree, str(other))

    async def close(self) -> None:
        await super().close()
        if self._copies:
            await self._copies.close()
