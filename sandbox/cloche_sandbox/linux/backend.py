"""The two Linux backends. They share the launcher, and differ in what confines the program."""

import functools
import os
import shlex
import shutil
import sys
from pathlib import Path

import psutil

from cloche_sandbox.backends import Sandbox, Setup
from cloche_sandbox.guarantee import GUARANTEES, Enforcement
from cloche_sandbox.job import Boot, SandboxError
from cloche_sandbox.linux import cgroups, diagnosis
from cloche_sandbox.linux.plan import HOME, PRIVATE, Plan, bubblewrap_plan, landlock_plan
from cloche_sandbox.linux.pool import Pool
from cloche_sandbox.linux.wire import Settings, Start
from cloche_sandbox.profile import Profile


def _launcher_command() -> list[str]:
    places = [str(Path(file).parents[up]) for file, up in ((__file__, 2), (psutil.__file__, 1))]
    code = (
        "import sys; sys.path += sys.argv[1:]; "
        "from cloche_sandbox.linux.launcher import main; main()"
    )
    return [
        sys.executable,
        "-I",
        "-S",
        "-X",
        f"utf8={sys.flags.utf8_mode or 1}",
        "-c",
        code,
        *places,
    ]


class _Linux:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._pools: list[Pool] = []
        self._closed = False

    @functools.cached_property
    def _delegation(self) -> cgroups.Delegation | None:
        if found := cgroups.find_delegation():
            cgroups.remove_leftovers(found)
        return found

    def claims(self, profile: Profile) -> dict[str, Enforcement]:
        claims = dict.fromkeys(GUARANTEES, Enforcement.ENFORCED)
        if not self._delegation:
            claims["memory"] = claims["processes"] = Enforcement.BEST_EFFORT
        if profile.network == "host":
            claims["network"] = Enforcement.UNAVAILABLE
        return claims

    def _add_pool(self, wrapper: list[str], bubblewrap: str | None, directory: str) -> None:
        namespace = os.readlink("/proc/self/ns/mnt")
        settings = Settings(self._setup.owner, self._delegation, bubblewrap, namespace, directory)
        for pool in self._pools:
            pool.retire()
        self._pools = [pool for pool in self._pools if pool.launchers]
        self._pools.append(Pool(wrapper + _launcher_command(), settings))

    async def _plan_and_pool(self, profile: Profile, boot: Boot) -> Plan:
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
            plan = await self._plan_and_pool(profile, boot)
            texts = "".join((*plan.argv, *plan.env, *plan.env.values(), plan.directory or ""))
            if "\0" in texts.replace(PRIVATE, ""):
                raise SandboxError("An argument or a variable holds a NUL character.")
            compiled = filters(
                namespaces=bool(plan.options),
                network=profile.network,
                child_processes=profile.child_processes,
            )
            start = Start(plan, compiled, cgroups.group_name())
            return await self._pools[-1].start(start, self._explain)
        except OSError as error:
            raise SandboxError(self._explain(str(error))) from error

    async def close(self) -> None:
        self._closed = True
        for pool in self._pools:
            await pool.close()


def _describe(profile: Profile, plan: Plan, confinement: list[str]) -> str:
    limits = plan.limits
    lines = [
        *confinement,
        *(f"read-only host path: {shlex.quote(path)}" for path in plan.read_only),
        f"world: {plan.world}",
        f"network: {profile.network}",
        f"seccomp: report path calls; refuse privileged calls"
        f"{'' if profile.child_processes else ' and child processes'}",
        f"cgroup, or else watchdog: {limits.memory_bytes} bytes, {limits.processes} processes",
        *(f"variable: {name}={shlex.quote(value)}" for name, value in plan.env.items()),
        f"run: {shlex.join(plan.argv)}",
    ]
    return "\n".join(lines).replace(PRIVATE, "<private>")


class Bubblewrap(_Linux):
    _path: str | None = None
    _pool_stamp: object = None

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
            self._path = self._path or diagnosis.find_bubblewrap(self._setup.bubblewrap)
            found = os.stat(self._path)
        except OSError:
            self._path = None
            raise SandboxError(diagnosis.missing_bubblewrap(self._setup.bubblewrap)) from None
        return self._path, found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns

    async def _plan_and_pool(self, profile: Profile, boot: Boot) -> Plan:
        if (stamp := self.stamp()) != self._pool_stamp:
            assert self._path
            wrapper = [self._path, "--dev-bind", "/", "/", "--unshare-pid", "--as-pid-1"]
            if not self._setup.owner:
                wrapper += "--unshare-user", "--cap-add", "ALL"
            self._add_pool([*wrapper, "--"], self._path, "")
            self._pool_stamp = stamp
        return bubblewrap_plan(profile, boot)

    def _explain(self, failure: str) -> str:
        return f"The sandbox failed: {failure}\n{diagnosis.likely_fix(failure)}"


class Landlock(_Linux):
    pass
