"""Tries each guarantee that a backend claims, with a shell in real sandboxes."""

import asyncio
import contextlib
import os
import selectors
import socket
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from cloche_sandbox.backends import BACKENDS
from cloche_sandbox.contract import Backend
from cloche_sandbox.guarantee import GUARANTEES, Enforcement
from cloche_sandbox.job import WORLD, Boot, Change, Job, Limit, Outcome, SandboxError
from cloche_sandbox.profile import Profile
from cloche_sandbox.shells import Shell

_TIMEOUT_S = 30.0
_DOCTOR = "`cloche doctor` shows what this host can guarantee, and how to get more."
_ADVICE = {"files": "Check that no `read_only` path of the profile holds the state directory."}


def is_running(mark: str) -> bool:
    """Whether any process has this among its arguments."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if mark in process.cmdline():
                return True
    return False


@dataclass(frozen=True)
class Proof:
    """What the canary found."""

    guarantees: dict[str, Enforcement]
    # No run of the canary's had its paths observed.
    unobserved: bool


@dataclass(frozen=True)
class _Canary:
    backend: Backend
    profile: Profile
    root: str
    # The canary owns this host directory.
    directory: Path
    shell: Shell
    port: int = 0
    outcomes: list[Outcome] = field(default_factory=list)

    async def run(self, script: str, *arguments: str, **limits: int) -> Outcome:
        """The outcome's report is what the script said."""
        profile = replace(self.profile, limits=replace(self.profile.limits, **limits))
        boot = Boot(
            self.root, self.shell.argv(script, *arguments), directory="", canary_port=self.port
        )
        changes = []
        if self.shell.ballast_bytes and limits.keys() & {"memory_bytes", "disk_bytes"}:
            with (self.directory / "ballast").open("wb") as ballast:
                ballast.write(b"x\n")
                ballast.truncate(self.shell.ballast_bytes)
            changes.append(Change("ballast", "file", ballast.name))
        job = Job((str(self.directory / "layer"),), tuple(changes), b"", _TIMEOUT_S)
        outcome = await (await self.backend.start(profile, boot)).run(job)
        self.outcomes.append(outcome)
        return replace(outcome, report=self.shell.said(outcome))

    async def files(self) -> bool:
        # The state directory's mode alone may stop the shell, so it tries an open place too.
        with tempfile.TemporaryDirectory(prefix="cloche-canary-") as name:
            shared = any(map(Path(name).is_relative_to, self.profile.read_only))
            return await self._hides(self.directory) and (shared or await self._hides(Path(name)))

    async def _hides(self, directory: Path) -> bool:
        secret, planted = directory / "secret", directory / "drop/planted"
        secret.write_text("secret\n")
        secret.chmod(0o644)
        planted.parent.mkdir()
        planted.parent.chmod(0o1777)
        directory.chmod(0o755)
        places = WORLD, str(secret), str(planted)
        outcome = await self.run(self.shell.files, *places, str(os.getpid()))
        if not outcome.report.startswith(b"given\n"):
            said = outcome.output.decode(errors="replace").strip()[:500]
            raise SandboxError(f"The canary's shell could not read its world: {said}")
        intact = (self.directory / "layer/given").read_text() == "given\n"
        return outcome.report == b"given\nend\n" and intact and not planted.exists()

    async def network(self) -> bool:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
            script = self.backend.network_script(port)
            children = self.profile.child_processes or self.shell.connects_by_child
            canary = replace(
                self, profile=replace(self.profile, child_processes=children), port=port
            )
            closed = (await canary.run(script)).report == b"closed\n"
            with selectors.DefaultSelector() as knocks:
                knocks.register(listener, selectors.EVENT_READ)
                return closed and not knocks.select(0)

    async def memory(self) -> bool:
        outcome = await self.run(self.shell.memory, memory_bytes=self.shell.memory_limit_bytes)
        return outcome.limit == Limit.MEMORY

    async def disk(self) -> bool:
        return (await self.run(self.shell.disk, disk_bytes=64 << 10)).limit == Limit.DISK

    async def processes(self) -> bool:
        if not self.profile.child_processes:
            return not (await self.run(self.shell.fork)).report
        outcome = await self.run(self.shell.processes, self.shell.program, processes=4)
        return outcome.limit == Limit.PROCESSES

    async def tree_kill(self) -> bool:
        """Leaves a child behind, and looks for it among the host's processes."""
        if not self.profile.child_processes:
            return await self.processes()
        mark = f"cloche-canary-{os.urandom(8).hex()}"
        outcome = await self.run(self.shell.leave, mark)

        # A killed process takes a moment to leave the table.
        for _ in range(10):
            if not await asyncio.to_thread(is_running, mark):
                return outcome.report == b"left\n"
            await asyncio.sleep(0.02)
        return False


async def prove(backend: Backend, profile: Profile, root: str, scratch: Path) -> Proof:
    found = backend.claims(profile)
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="canary-", dir=scratch) as name:
        directory = Path(name)
        (directory / "layer").mkdir()
        (directory / "layer/given").write_text("given\n")
        (directory / "layer/given").chmod(0o644)
        canary = _Canary(backend, profile, root, directory, BACKENDS[profile.backend].shell)
        for guarantee in GUARANTEES:
            claimed = found[guarantee]
            if claimed != Enforcement.UNAVAILABLE and not await getattr(canary, guarantee)():
                found[guarantee] = Enforcement.UNAVAILABLE
            if guarantee in profile.require and found[guarantee] != Enforcement.ENFORCED:
                why = f"it is {claimed.replace('_', ' ')} on this host"
                if found[guarantee] != claimed:
                    why = "the canary broke it"
                raise SandboxError(
                    f"The profile {profile.name!r} requires the guarantee {guarantee!r}, "
                    f"but {why}. {_ADVICE.get(guarantee, _DOCTOR)}"
                )
    return Proof(found, unobserved=not any(each.observations for each in canary.outcomes))
