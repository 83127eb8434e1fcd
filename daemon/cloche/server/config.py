"""The daemon's settings, from `config.toml`."""

import os
import re
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from cloche.core.identities import LOCAL_CALLER, Identities, Identity
from cloche.core.limits import LIMITS
from cloche.core.records import DIGEST
from cloche.server.access import CLIENT_CALLS, GRANTED_CALLS, WORKER_CALLS
from cloche.server.certificates import NAME_RULE, is_identity_name
from cloche.server.cores import cores
from cloche.verifier.policy import AGE_UNITS
from cloche_sandbox.profile_file import quantity
from cloche_sandbox.toml_files import Check, Mistake, Table, one_of, quoted, read_table, within

_HIGHEST_PORT = 65535


class ConfigError(Exception):
    """The daemon cannot start. The message names the file, the key and the fix."""


def is_address(text: str) -> bool:
    address = re.fullmatch(r"(?!unix)(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", text)
    return bool(address and int(address[1]) <= _HIGHEST_PORT)


def temporal_problem(address: str) -> str:
    if not find_spec("temporalio"):
        return "a fleet needs Temporal's SDK. Install Cloche with its [fleet] extra"
    return "" if is_address(address) else f"{address!r} is not like 127.0.0.1:7233"


def _listen(address: str) -> str:
    if not is_address(address):
        raise ValueError(f'must be like "127.0.0.1:7443", not {quoted(address)}.')
    return address


def _temporal(address: str) -> str:
    if problem := temporal_problem(address):
        raise ValueError(f"{problem}.")
    return address


def _absolute(path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise ValueError(f"{quoted(path)} must be an absolute path.")
    return path


def _key_file(path: str) -> str:
    # The message would go to the log, and this may be the key's own text.
    if not os.path.isabs(path) or "\0" in path:
        raise ValueError("must be the absolute path of a file.")
    return path


def _toolchain(name: str) -> str:
    return name if DIGEST.fullmatch(name) else _absolute(name)


_Positive = Annotated[int, within(1)]


@dataclass(frozen=True)
class _Values:
    # This many test files run at once, across all callers.
    slots: _Positive = field(default_factory=cores)
    # A request that names no profile gets this one.
    profile: str = "default"
    archive: bool = True
    warm: bool = True
    bubblewrap: str | None = None
    # Sandboxes run as this user when the daemon is root.
    sandbox_uid: _Positive | None = None
    # A daemon that a client started exits after this long with nothing to do.
    idle_s: _Positive = 1800
    store_mib: _Positive = 10_240
    # The daemon serves mutual TLS at this HOST:PORT.
    listen: Annotated[str, Check(_listen)] | None = None
    # The fleet's Temporal server is at this HOST:PORT.
    temporal: Annotated[str, Check(_temporal)] | None = None
    # This file holds the key that signs, unless a variable supplies one.
    signing_key: Annotated[str, Check(_key_file)] | None = None
    # Passes last this long. It is read as milliseconds.
    pass_age: Annotated[Any, Check(quantity(AGE_UNITS, "1s", "30d"))] = LIMITS.reuse_age_s * 1000
    # Each of these callers lets those in its list reuse its passes.
    share_passes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    keepalive_s: _Positive = 30
    metrics_port: Annotated[int, within(1, _HIGHEST_PORT)] | None = None


@dataclass(frozen=True)
class _IdentityTable(Table):
    roots: tuple[Annotated[str, Check(_absolute)], ...] | None = None
    profiles: tuple[str, ...] | None = None
    toolchains: tuple[Annotated[str, Check(_toolchain)], ...] | None = None
    calls: tuple[Annotated[str, one_of(CLIENT_CALLS + GRANTED_CALLS, "call")], ...] | None = None
    worker: bool = False


@dataclass(frozen=True)
class _File(_Values, Table):
    identities: dict[str, _IdentityTable] = field(default_factory=dict)


@dataclass(frozen=True)
class Config(_Values):
    """What `config.toml` says, with a default for each key that it lacks."""

    identities: Identities = field(default_factory=Identities)


def load_config(path: Path) -> Config:
    try:
        file = read_table(_File, path.read_bytes())
        _check_sharing(file)
        home = path.parent.resolve()
        declared = (_identity(*each, file.profile, home) for each in file.identities.items())
        return replace(Config(**vars(file)), identities=Identities(tuple(declared)))
    except FileNotFoundError:
        return Config()
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeEncodeError:
        raise ConfigError(f"{path}: this locale cannot spell a path. Use a UTF-8 one.") from None
    except Mistake as mistake:
        raise ConfigError(f"{path}: {mistake}") from None


def _check_sharing(file: _File) -> None:
    callers = {LOCAL_CALLER, *(name for name, each in file.identities.items() if not each.worker)}
    for feeder, readers in file.share_passes.items():
        if unknown := {feeder, *readers} - callers:
            choices = f"Choose from: {', '.join(sorted(callers))}."
            problem = f"{quoted(min(unknown))} is no identity that runs tests. {choices}"
            raise Mistake(f"share_passes.{feeder}", problem)


def _identity(name: str, table: _IdentityTable, default_profile: str, home: Path) -> Identity:
    where = f"identities.{name}"
    if not is_identity_name(name):
        raise Mistake(where, f"a name has {NAME_RULE}.")
    given = {key: value for key, value in vars(table).items() if isinstance(value, tuple)}
    if table.worker:
        if given:
            raise Mistake(where, f"a worker takes no `{min(given)}`. Remove it.")
        return Identity(name, calls=WORKER_CALLS)
    resolved = {Path(root).resolve() for root in table.roots or ()}
    # The identity could turn a root that is inside another into a link.
    roots = sorted(str(root) for root in resolved if resolved.isdisjoint(root.parents))
    for root in roots:
        if home.is_relative_to(root) or Path(root).is_relative_to(home):
            raise Mistake(where, f"the root {root} overlaps the state directory. Move one.")
        for node in map(Path, filter(os.path.isabs, table.toolchains or ())):
            # Its libraries are copied from wherever it says, so the identity must not write it.
            if any(each.is_relative_to(root) for each in (node, node.resolve())):
                raise Mistake(where, f"the toolchain {node} is in a root. Move it out.")
    defaults = {"profiles": (default_profile,), "calls": CLIENT_CALLS}
    return Identity(name, **defaults | given | {"roots": tuple(roots)})
