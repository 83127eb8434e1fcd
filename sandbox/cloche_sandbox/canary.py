"""Tries each guarantee that a backend claims, with a shell in real sandboxes."""

import asyncio
import os
import socket
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from cloche_sandbox.backends import Backend
from cloche_sandbox.guarantee import GUARANTEES, Enforcement
from cloche_sandbox.job import ROOT, WORLD, Boot, Job, Limit, Outcome, SandboxError
from cloche_sandbox.profile import Profile

_TIMEOUT_S = 30.0
# A watchdog needs the excess to last until it looks. The loop ends by itself.
_LINGER = "i=0; while [ $i -lt 1000000 ]; do i=$((i+1)); done"
_DOCTOR = "`cloche doctor` shows what this host can guarantee, and how to get more."
_ADVICE = {"files": "Check that no `read_only` path of the profile holds the state directory."}


def _doubled(times: int) -> str:
    """Leaves 2 ** times bytes in $x."""
    return "x=x; " + "x=$x$x; " * times


@dataclass(frozen=True)
class _Canary:
    backend: Backend
    profile: Profile
    root: str
    # A host directory that the canary owns.
    directory: Path

    async def shell(self, script: str, *arguments: str, **limits: int) -> Outcome:
        profile = replace(self.profile, limits=replace(self.profile.limits, **limits))
        argv = (f"{ROOT}/bin/sh", "-c", script, "canary", *arguments)
        sandbox = await self.backend.start(profile, Boot(self.root, argv, directory=""))
        return await sandbox.run(Job((str(self.directory / "layer"),), (), b"", _TIMEOUT_S))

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
        script = """
            read line < "$1/given" && echo $line >&3
            for prefix in "" /proc/1/root /proc/$4/root; do
                read line < "$prefix$2" && echo $line >&3
                echo > "$prefix$3"
            done
            echo changed > "$1/given"
            echo end >&3
        """
        outcome = await self.shell(script, WORLD, str(secret), str(planted), str(os.getpid()))
        if not outcome.report.startswith(b"given\n"):
            said = outcome.output.decode(errors="replace").strip()[:500]
            raise SandboxError(f"The canary's shell could not read its world: {said}")
        intact = (self.directory / "layer/given").read_text() == "given\n"
        return outcome.report == b"given\nend\n" and intact and not planted.exists()

    async def network(self) -> bool:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            script = self.backend.network_script(listener.getsockname()[1])
            return (await self.shell(script)).report == b"closed\n"

    async def memory(self) -> bool:
        outcome = await self.shell(_doubled(25) + _LINGER, memory_bytes=8 << 20)
        return outcome.limit == Limit.MEMORY

    async def disk(self) -> bool:
        script = _doubled(18) + f'echo $x > "$TMPDIR/a"; echo $x > "$TMPDIR/b"; {_LINGER}'
        return (await self.shell(script, disk_bytes=64 << 10)).limit == Limit.DISK

    async def processes(self) -> bool:
        if not self.profile.child_processes:
            return not (await self.shell("(echo forked >&3)")).report
        # Each child stops itself, and so lasts without using the processor.
        child = """"$1" -c 'kill -STOP $$' & """
        outcome = await self.shell(child * 8 + _LINGER, f"{ROOT}/bin/sh", processes=4)
        return outcome.limit == Limit.PROCESSES

    async def tree_kill(self) -> bool:
        """Leaves a child behind, and looks for it among the host's processes."""
        if not self.profile.child_processes:
            return await self.processes()
        mark = f"cloche-canary-{os.urandom(8).hex()}"
        script = f"( ({_LINGER}) & ); echo left >&3"
        outcome = await self.shell(script, mark)

        def survives() -> bool:
            return any(mark in (p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))

        # A killed process takes a moment to leave the table.
        for _ in range(10):
            if not await asyncio.to_thread(survives):
                return outcome.report == b"left\n"
            await asyncio.sleep(0.02)
        return False


async def prove(
    backend: Backend, profile: Profile, root: str, scratch: Path
) -> dict[str, Enforcement]:
    found = backend.claims(profile)
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="canary-", dir=scratch) as name:
        directory = Path(name)
        (directory / "layer").mkdir()
        (directory / "layer/given").write_text("given\n")
        (directory / "layer/given").chmod(0o644)
        canary = _Canary(backend, profile, root, directory)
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
    return found
