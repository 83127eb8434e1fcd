"""`cloche doctor`: runs the canary for each profile, and gives the fix for each lack."""

import asyncio
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cloche.cli.terminal import plain
from cloche.core.home import Home
from cloche.server.config import Config, load_config
from cloche.server.state import check_place
from cloche.toolchains.libraries import UnusableProgram, closure
from cloche_sandbox.guarantee import GUARANTEES, Conditions, Enforcement
from cloche_sandbox.host import Host, prepare_root
from cloche_sandbox.job import SandboxError
from cloche_sandbox.linux import diagnosis
from cloche_sandbox.profile import Profile, ProfileError, load_profile, profile_names

_COLUMN = 13


def doctor(home: Home) -> int:
    """Returns 0 when the configured profile can admit tests on this host, and otherwise 1."""
    config = load_config(home.config)
    try:
        check_place(home)
    except OSError as error:
        print(plain(f"Tests cannot run here: {error}"))
        return 1
    with tempfile.TemporaryDirectory(prefix="cloche-doctor-") as scratch:
        return asyncio.run(_examine(home, config, Path(scratch)))


async def _examine(home: Home, config: Config, scratch: Path) -> int:
    names = sorted({*profile_names(home.profiles), config.profile})
    width = max(map(len, names)) + 2

    def row(name: str, *cells: str) -> None:
        print(plain(name.ljust(width) + "".join(cell.ljust(_COLUMN) for cell in cells)).rstrip())

    # Each piece of advice is given once, with the profiles that it is for.
    advice: dict[str, list[str]] = {}
    usable = set()
    row("profile", "backend", *GUARANTEES)
    host = Host(scratch, bubblewrap=config.bubblewrap, uid=config.sandbox_uid)
    try:
        for number, name in enumerate(names):
            try:
                profile = load_profile(name, home.profiles)
                root = _root(profile, scratch / f"root{number}")
                found = await host.prove(profile, root)
                conditions = await host.conditions(profile, root)
            except (ProfileError, SandboxError) as error:
                row(name, "refused")
                advice.setdefault(str(error), []).append(name)
                continue
            usable.add(name)
            row(name, profile.backend, *(found[each].replace("_", " ") for each in GUARANTEES))
            for remark in _remarks(found, conditions):
                advice.setdefault(remark, []).append(name)
    finally:
        await host.close()
    for text, concerned in advice.items():
        print(plain(f"\n{', '.join(concerned)}:\n{text}"))
    ready = config.profile in usable
    print(plain(f"\nTests {'can' if ready else 'cannot'} run here under {config.profile!r}."))
    return int(not ready)


def _remarks(found: dict[str, Enforcement], conditions: Conditions) -> Iterator[str]:
    if sys.platform == "linux":
        if found["memory"] == Enforcement.BEST_EFFORT:
            yield str(diagnosis.no_cgroup())
        if conditions.unobserved:
            yield str(diagnosis.UNOBSERVED)
    if conditions.host_limits:
        limits = ", ".join(f"{name}={value}" for name, value in conditions.host_limits.items())
        yield f"Tests inherit {limits} from this process. Each dispatch freezes that."


def _root(profile: Profile, directory: Path) -> str:
    """The canary needs the profile's programs, and no Node."""
    directory.mkdir()
    for program in profile.programs:
        try:
            files = closure(program, program.lstrip("/"))
        except UnusableProgram as error:
            raise ProfileError(f"programs: {program} {error}.") from None
        for place, source in files.items():
            (directory / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, directory / place)
    prepare_root(directory)
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o755)
    return str(directory)
