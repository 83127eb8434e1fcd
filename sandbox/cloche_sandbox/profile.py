"""Profiles: an admin's TOML files, resolved through `extends` into one frozen value."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from cloche_sandbox.backends import BACKENDS, NATIVE
from cloche_sandbox.guarantee import GUARANTEES
from cloche_sandbox.limits import SETTINGS_FILE_BYTES
from cloche_sandbox.limits import Limits as Limits
from cloche_sandbox.profile_file import ProfileFile
from cloche_sandbox.toml_files import Mistake, choice, quoted, read_table, suggestion


class ProfileError(Exception):
    """A profile cannot be used. The message names the file, the key and the fix."""


class UnknownProfile(ProfileError):
    """No file or built-in profile has this name."""


@dataclass(frozen=True)
class Profile:
    """What a sandbox may use and see, with every value resolved."""

    name: str
    backend: str
    limits: Limits
    env: tuple[tuple[str, str], ...]
    # These host programs and their libraries are frozen into `Boot.root`, at the same paths.
    programs: tuple[str, ...]
    network: str
    world: str
    # The sandbox sees these host paths as they are, at the same paths.
    read_only: tuple[str, ...]
    child_processes: bool
    # These guarantees must be enforced.
    require: tuple[str, ...]
    # With this it has what any host has: the POSIX tools, bash, Git and the package managers.
    usual_programs: bool = False
    # These host directories are frozen as `programs` are, with the libraries of what is in them.
    directories: tuple[str, ...] = ()

    @property
    def replay_safe(self) -> bool:
        return self.network != "host" and not self.read_only

    def settings(self) -> dict[str, Any]:
        """Everything but the name, as JSON values without floats."""
        limits = asdict(self.limits)
        limits["time_ms"] = round(limits.pop("time_s") * 1000)
        values = {key: list(v) if isinstance(v, tuple) else v for key, v in vars(self).items()}
        del values["name"]
        # A profile without them keeps the digest that admins have pinned.
        if not self.directories:
            del values["directories"]
        return values | {"limits": limits, "env": dict(self.env)}

    @staticmethod
    def from_settings(name: str, settings: Mapping[str, Any]) -> "Profile":
        limits = {key: int(value) for key, value in settings["limits"].items()}
        time_s = limits.pop("time_ms") / 1000
        values: dict[str, Any] = {
            key: tuple(v) if isinstance(v, list) else v for key, v in settings.items()
        }
        values["limits"] = Limits(time_s, **limits)
        values["env"] = tuple(sorted(settings["env"].items()))
        return Profile(name, **values)


_DEFAULT = Profile(
    name="default",
    backend=NATIVE,
    limits=Limits(300.0, 4 << 30, 2 << 30, 1024, 16 << 20),
    env=(),
    programs=BACKENDS[NATIVE].programs,
    network=BACKENDS[NATIVE].networks[0],
    world=BACKENDS[NATIVE].worlds[0],
    read_only=(),
    child_processes=True,
    require=BACKENDS[NATIVE].require,
    usual_programs=True,
)
BUILT_IN = {
    "default": _DEFAULT,
    "strict": replace(
        _DEFAULT,
        name="strict",
        network="none",
        world="read-only",
        child_processes=False,
        usual_programs=False,
    ),
    "landlock": replace(
        _DEFAULT,
        name="landlock",
        backend="landlock",
        world="copy",
        require=BACKENDS["landlock"].require,
    ),
}

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def planning_profile(profile: Profile) -> Profile:
    """What a script is planned under: the default's programs too, and no effect on the host."""
    backend = BACKENDS[profile.backend]
    was_open = profile.network == "host"
    required = {*profile.require, *(["network"] if was_open else [])}
    return replace(
        profile,
        programs=tuple(sorted({*backend.programs, *profile.programs})),
        usual_programs=True,
        network=backend.networks[0] if was_open else profile.network,
        world=backend.worlds[0] if profile.world == "read-only" else profile.world,
        read_only=(),
        child_processes=True,
        require=tuple(name for name in GUARANTEES if name in required),
    )


def profile_names(directory: Path) -> list[str]:
    files = (path.stem for path in directory.glob("*.toml"))
    return sorted({*BUILT_IN, *filter(_NAME.fullmatch, files)})


def load_profile(name: str, directory: Path) -> Profile:
    return _load(name, directory, ())


def _load(name: str, directory: Path, children: tuple[str, ...]) -> Profile:
    path = os.path.join(directory, f"{name}.toml")
    exists = _NAME.fullmatch(name) and os.path.lexists(path)
    if name in BUILT_IN:
        if exists:
            raise ProfileError(f"{path}: {name!r} is built in. Give this file another name.")
        return BUILT_IN[name]
    if not exists:
        hint = suggestion(name, profile_names(directory))
        raise UnknownProfile(f"There is no profile {quoted(name)} in {directory}. {hint}")
    try:
        with open(path, "rb") as stream:
            file = read_table(ProfileFile, stream.read(SETTINGS_FILE_BYTES + 1))
        chain = *children, name
        if file.extends in chain:
            raise Mistake("extends", f"a loop, {' -> '.join((*chain, file.extends))}. Break it.")
        return _extend(replace(_load(file.extends, directory, chain), name=name), file)
    except UnknownProfile as error:
        raise ProfileError(f"{path}: {Mistake('extends', str(error))}") from None
    except (OSError, Mistake, RecursionError) as error:
        raise ProfileError(f"{path}: {error}") from None


def _extend(base: Profile, file: ProfileFile) -> Profile:
    given = {key: value for key, value in vars(file).items() if value is not None}
    backend, what = BACKENDS[base.backend], f"value for the {base.backend} backend,"
    network = choice(given.get("network", base.network), backend.networks, what, "network")
    inherited = [name for name in base.require if (name, network) != ("network", "host")]
    require = given.get("require", inherited)
    if network == "host" and "network" in require:
        raise Mistake("require", '`network` cannot hold with network = "host". Remove one.')
    old, new = base.limits, file.limits
    limits = replace(
        old,
        time_s=new.time / 1000 if new.time else old.time_s,
        memory_bytes=new.memory or old.memory_bytes,
        disk_bytes=new.disk or old.disk_bytes,
        processes=new.processes or old.processes,
        output_bytes=new.output or old.output_bytes,
    )
    return replace(
        base,
        limits=limits,
        env=tuple(sorted((dict(base.env) | file.env).items())),
        programs=tuple(sorted({*base.programs, *file.programs})),
        directories=tuple(sorted({*base.directories, *file.directories})),
        network=network,
        world=choice(given.get("world", base.world), backend.worlds, what, "world"),
        read_only=tuple(sorted({*base.read_only, *file.read_only})),
        child_processes=given.get("child_processes", base.child_processes),
        require=tuple(name for name in GUARANTEES if name in require),
    )
