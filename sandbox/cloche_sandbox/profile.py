"""Profiles: an admin's TOML files, resolved through `extends` into one frozen value."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from cloche_sandbox.backends import BACKENDS, NATIVE
from cloche_sandbox.guarantee import GUARANTEES
from cloche_sandbox.limits import Limits as Limits


class ProfileError(Exception):
    """A profile cannot be used. The message names the file, the key and the fix."""


class UnknownProfile(ProfileError):
    pass


@dataclass(frozen=True)
class Profile:
    name: str
    backend: str
    limits: Limits
    env: tuple[tuple[str, str], ...]
    # Host paths. Their bytes and their libraries are frozen into `Boot.root`, at the same paths.
    programs: tuple[str, ...]
    network: str
    world: str
    # Host paths that the sandbox sees as they are, at the same paths.
    read_only: tuple[str, ...]
    child_processes: bool
    # The guarantees that must be enforced.
    require: tuple[str, ...]
    # Whether it has what any host has: the POSIX tools, bash, Git and the package managers.
    usual_programs: bool = False

    @property
    def replay_safe(self) -> bool:
        return self.network != "host" and not self.read_only

    def settings(self) -> dict[str, Any]:
        """Everything but the name, as JSON values without floats."""
        limits = asdict(self.limits)
        limits["time_ms"] = round(limits.pop("time_s") * 1000)
        values = {key: list(v) if isinstance(v, tuple) else v for key, v in vars(self).items()}
        del values["name"]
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
_FILE_BYTES = 1 << 20
_KEYS = (
    "extends",
    *(key for key in vars(_DEFAULT) if key not in ("name", "backend", "usual_programs")),
)
_SECONDS = {"ms": Decimal("0.001"), "s": Decimal(1), "m": Decimal(60), "h": Decimal(3600)}
_BYTES = {"B": Decimal(1)} | {
    prefix + suffix: Decimal(base**power)
    for suffix, base in (("iB", 1024), ("B", 1000))
    for power, prefix in enumerate("KMGT", 1)
}
# Each key of `limits`: its field, its units, and the least and the most that it may be.
_LIMITS = {
    "time": ("time_s", _SECONDS, "1ms", "24h"),
    "memory": ("memory_bytes", _BYTES, "16MiB", "64TiB"),
    "disk": ("disk_bytes", _BYTES, "64KiB", "64TiB"),
    "output": ("output_bytes", _BYTES, "1KiB", "256MiB"),
}
_PROCESSES = range(16, 1_000_001)


def planning_profile(profile: Profile) -> Profile:
    """What a script is planned under: the default's programs, and no effect on the host."""
    backend = BACKENDS[profile.backend]
    was_open = profile.network == "host"
    required = {*profile.require, *(["network"] if was_open else [])}
    return replace(
        profile,
        programs=backend.programs,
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
        hint = _hint(name, profile_names(directory))
        raise UnknownProfile(f"There is no profile {name!r} in {directory}. {hint}")
    try:
        with open(path, "rb") as file:
            data = file.read(_FILE_BYTES + 1)
        if len(data) > _FILE_BYTES:
            raise ValueError("the file is larger than 1 MiB")
        table = tomllib.loads(data.decode("utf-8-sig"))
        parent = _typed("extends", table.get("extends", "default"), str)
        if parent in (*children, name):
            raise ValueError(f"extends: a loop, {' -> '.join((*children, name, parent))}")
        return _extend(replace(_load(parent, directory, (*children, name)), name=name), table)
    except UnknownProfile as error:
        raise ProfileError(f"{path}: extends: {error}") from None
    except UnicodeDecodeError:
        raise ProfileError(f"{path}: this is not UTF-8. Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ProfileError(f"{path}: {error}") from None


def _extend(base: Profile, table: dict[str, Any]) -> Profile:
    for key in table:
        _choice(key, key, _KEYS, "key")
    backend = BACKENDS[base.backend]
    on_backend = f"value for the {base.backend} backend"
    network = _choice("network", table.get("network", base.network), backend.networks, on_backend)
    inherited = [name for name in base.require if (name, network) != ("network", "host")]
    require = _strings(
        "require", table.get("require", inherited), lambda k, v: _choice(k, v, GUARANTEES, "name")
    )
    if network == "host" and "network" in require:
        raise ValueError("require: 'network' cannot hold with network = \"host\". Remove one.")
    programs = _strings("programs", table.get("programs", []), _host_path)
    read_only = _strings("read_only", table.get("read_only", []), _host_path)
    children = table.get("child_processes", base.child_processes)
    return replace(
        base,
        limits=_limits(base.limits, _typed("limits", table.get("limits", {}), dict)),
        env=tuple(sorted((dict(base.env) | _variables(table.get("env", {}))).items())),
        programs=tuple(sorted({*base.programs, *programs})),
        network=network,
        world=_choice("world", table.get("world", base.world), backend.worlds, on_backend),
        read_only=tuple(sorted({*base.read_only, *read_only})),
        child_processes=_typed("child_processes", children, bool),
        require=tuple(name for name in GUARANTEES if name in require),
    )


def _limits(base: Limits, table: dict[str, Any]) -> Limits:
    values: dict[str, Any] = {}
    for name, value in table.items():
        key = f"limits.{name}"
        if _choice(key, name, (*_LIMITS, "processes"), "key") == "processes":
            if _typed(key, value, int) not in _PROCESSES:
                raise ValueError(f"{key}: must be from {_PROCESSES[0]} to {_PROCESSES[-1]}")
            values[name] = value
            continue
        field, units, least, most = _LIMITS[name]
        amount = _quantity(key, value, units)
        if not _quantity(key, least, units) <= amount <= _quantity(key, most, units):
            raise ValueError(f"{key}: must be from {least} to {most}")
        values[field] = int(amount * 1000) / 1000 if name == "time" else int(amount)
    return replace(base, **values)


def _quantity(key: str, value: object, units: Mapping[str, Decimal]) -> Decimal:
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,9})?) *([^0-9. ]+)", str(value).strip())
    if not match:
        raise ValueError(f"{key}: needs a number and a unit ({', '.join(units)}), in quotes")
    return Decimal(match[1]) * units[_choice(key, match[2], units, "unit")]


def _variables(table: object) -> dict[str, str]:
    variables: dict[str, str] = _typed("env", table, dict)
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + _typed(f"env.{name}", value, str):
            raise ValueError(f"env: {name!r} needs a name without '=', and no NUL anywhere")
    return variables


def _host_path(key: str, value: str) -> str:
    if not os.path.isabs(value) or "\0" in value or ".." in Path(value).parts:
        raise ValueError(f"{key}: {value!r} must be an absolute path without '..'")
    path = os.path.normpath(value.replace("//", "/"))
    top = Path(path).parts[1:2]
    if top in ((), ("world",), ("proc",), ("dev",)) or path in ("/tmp", "/home", "/home/cloche"):
        raise ValueError(f"{key}: {value!r} is a place that the sandbox provides itself")
    return path


def _strings(key: str, values: object, check: Callable[[str, str], str]) -> list[str]:
    return [check(key, _typed(key, value, str)) for value in _typed(key, values, list)]


def _typed(key: str, value: object, kind: type) -> Any:
    names = {str: "a string", int: "a whole number", bool: "true or false", list: "a list"}
    if type(value) is not kind:
        raise ValueError(f"{key}: must be {names.get(kind, 'a table')}, not {value!r}")
    return value


def _choice(key: str, value: object, known: Collection[str], what: str) -> str:
    text: str = _typed(key, value, str)
    if text not in known:
        raise ValueError(f"{key}: {text!r} is not a known {what}. {_hint(text, known)}")
    return text


def _hint(word: str, known: Collection[str]) -> str:
    lowered = {each.lower(): each for each in known}
    near = difflib.get_close_matches(word.lower()[:100], lowered, n=1, cutoff=0.5)
    guess = f"Did you mean {lowered[near[0]]!r}? " if near else ""
    return f"{guess}Choose from: {', '.join(known)}."
