"""The daemon's settings, from `config.toml`."""

import dataclasses
import difflib
import os
import re
import tomllib
import typing
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from cloche.core.identities import Identities, Identity
from cloche.core.records import DIGEST
from cloche.server.access import CLIENT_CALLS, WORKER_CALLS
from cloche.server.certificates import NAME_RULE, is_identity_name

_KINDS = {
    int: "a whole number above 0",
    str: "a string",
    bool: "true or false",
    dict: "a table",
}
_HIGHEST_PORT = 65535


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
    store_mib: int = 10_240
    # HOST:PORT, for mutual TLS.
    listen: str | None = None
    # HOST:PORT of the fleet's Temporal server.
    temporal: str | None = None
    keepalive_s: int = 30
    metrics_port: int | None = None
    identities: Identities = dataclasses.field(default_factory=Identities)


def load_config(path: Path) -> Config:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return Config()
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} is not readable as TOML in UTF-8: {error}") from None
    try:
        return _config(values, path.parent.resolve())
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def is_address(text: str) -> bool:
    address = re.fullmatch(r"(?!unix)(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", text)
    return bool(address and int(address[1]) <= _HIGHEST_PORT)


def temporal_problem(address: str) -> str:
    if not find_spec("temporalio"):
        return "a fleet needs Temporal's SDK. Install Cloche with its [fleet] extra"
    return "" if is_address(address) else f"{address!r} is not like 127.0.0.1:7233"


def _config(values: dict[str, Any], home: Path) -> Config:
    types = typing.get_type_hints(Config) | {"identities": dict}
    for key, value in values.items():
        _check_known(key, types, "key")
        _check_type(key, value, (*typing.get_args(types[key]), types[key])[0])
    declared = values.pop("identities", {})
    config = Config(**values)
    if config.listen is not None and not is_address(config.listen):
        raise ValueError(f'`listen` must be like "127.0.0.1:7443", not {config.listen!r}.')
    if config.temporal is not None and (problem := temporal_problem(config.temporal)):
        raise ValueError(f"`temporal`: {problem}.")
    if (config.metrics_port or 0) > _HIGHEST_PORT:
        raise ValueError(f"`metrics_port` must be at most {_HIGHEST_PORT}.")
    identities = (_identity(name, table, config.profile, home) for name, table in declared.items())
    return dataclasses.replace(config, identities=Identities(tuple(identities)))


def _identity(name: str, table: Any, default_profile: str, home: Path) -> Identity:
    where = f"identities.{name}"
    if not is_identity_name(name):
        raise ValueError(f"`{where}`: a name has {NAME_RULE}.")
    _check_type(where, table, dict)
    _check_type(f"{where}.worker", is_worker := table.pop("worker", False), bool)
    if is_worker:
        if table:
            raise ValueError(f"`{where}` is a worker, and so takes no `{min(table)}`.")
        return Identity(name, calls=WORKER_CALLS)
    lists = {"roots": (), "profiles": (default_profile,), "toolchains": (), "calls": CLIENT_CALLS}
    for key, value in table.items():
        _check_known(key, (*lists, "worker"), f"key of `{where}`:")
        if type(value) is not list or not all(type(each) is str for each in value):
            raise ValueError(f"`{where}.{key}` must be a list of strings, not {value!r}.")
        lists[key] = tuple(value)
    for call in lists["calls"]:
        _check_known(call, CLIENT_CALLS, f"call in `{where}`:")
    nodes = [each for each in lists["toolchains"] if not DIGEST.fullmatch(each)]
    for path in (*lists["roots"], *nodes):
        if not os.path.isabs(path):
            raise ValueError(f"`{where}`: {path!r} must be an absolute path.")
    roots = {Path(root).resolve() for root in lists["roots"]}
    # The identity could turn a root that is inside another into a link.
    lists["roots"] = tuple(sorted(str(root) for root in roots if roots.isdisjoint(root.parents)))
    for root in lists["roots"]:
        if home.is_relative_to(root) or Path(root).is_relative_to(home):
            raise ValueError(f"`{where}`: the root {root} overlaps the state directory. Move one.")
        for node in nodes:
            # Its libraries are copied from wherever it says, so the identity must not write it.
            if any(each.is_relative_to(root) for each in (Path(node), Path(node).resolve())):
                raise ValueError(f"`{where}`: the toolchain {node} is in a root. Move it out.")
    return Identity(name, **lists)


def _check_known(word: str, known: Collection[str], what: str) -> None:
    if word not in known:
        (nearest,) = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0)
        raise ValueError(f"unknown {what} `{word}`. Did you mean `{nearest}`?")


def _check_type(key: str, value: Any, expected: type) -> None:
    if type(value) is not expected or (type(value) is int and value < 1):
        raise ValueError(f"`{key}` must be {_KINDS[expected]}, not {value!r}.")
