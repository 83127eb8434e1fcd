"""The daemon's settings, from `config.toml`."""

import dataclasses
import difflib
import os
import tomllib
import typing
from pathlib import Path

import psutil


class ConfigError(Exception):
    """Names the file, the key and the fix."""


def _cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


@dataclasses.dataclass(frozen=True)
class Config:
    # Test files that run at once, across all callers.
    slots: int = dataclasses.field(default_factory=_cores)
    # For a request that names none.
    profile: str = "default"
    archive: bool = True
    warm: bool = True
    bubblewrap: str | None = None
    # Sandboxes run as this user when the daemon is root.
    sandbox_uid: int | None = None
    # A daemon that a client started exits after this long with nothing to do.
    idle_s: int = 1800


def load_config(path: Path) -> Config:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return Config()
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} is not readable as TOML in UTF-8: {error}") from None
    types = typing.get_type_hints(Config)
    for key, value in values.items():
        if key not in types:
            (nearest,) = difflib.get_close_matches(key.lower(), types, n=1, cutoff=0)
            raise ConfigError(f"{path}: unknown key `{key}`. Did you mean `{nearest}`?")
        expected = (*typing.get_args(types[key]), types[key])[0]
        if type(value) is not expected or (expected is int and value < 1):
            kind = {int: "a whole number above 0", str: "a string", bool: "true or false"}[expected]
            raise ConfigError(f"{path}: `{key}` must be {kind}, not {value!r}.")
    return Config(**values)
