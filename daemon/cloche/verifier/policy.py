"""What a gate demands of a receipt, and what it allows, as its TOML file says."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.records import DIGEST
from cloche_sandbox.profile_file import MILLISECONDS, quantity
from cloche_sandbox.toml_files import Check, Mistake, Table, quoted, read_table


def _filled(items: Sequence[str]) -> Sequence[str]:
    if not items:
        raise ValueError("it is empty. Name what may pass, or remove the key.")
    return items


def _digest(text: str) -> str:
    if not DIGEST.fullmatch(text.lower()):
        advice = "Copy it from what `cloche verify --receipt` prints."
        raise ValueError(f"{quoted(text)} is not 64 hexadecimal digits. {advice}")
    return text.lower()


def _commit(text: str) -> str:
    if not re.fullmatch(r"[^\0\s]+", text):
        raise ValueError('must name a commit, such as "origin/main".')
    return text


_Names = Annotated[tuple[str, ...], Check(_filled)]
_Digests = Annotated[tuple[Annotated[str, Check(_digest)], ...], Check(_filled)]
AGE_UNITS = MILLISECONDS | {"d": 24 * MILLISECONDS["h"]}


@dataclass(frozen=True)
class Allowances(Table):
    """What is rejected unless it is named here."""

    outside_effects: bool = False
    reuse_by_function: bool = False
    flaky: bool = False
    force_exit: bool = False
    absent_submodules: bool = False
    env: tuple[str, ...] = ()
    runner_arguments: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()
    any_dependencies: bool = False
    any_git: bool = False
    imported_keys: tuple[Annotated[str, Check(_digest)], ...] = ()


@dataclass(frozen=True)
class Policy(Table):
    """A key that is absent demands nothing."""

    callers: _Names = ()
    node_builds: _Digests = ()
    profiles: _Names = ()
    dependencies: _Digests = ()
    # It is read as milliseconds.
    max_age: Annotated[Any, Check(quantity(AGE_UNITS, "1s", "36500d"))] = 0
    fresh: bool = False
    checks: bool = False
    base: Annotated[str, Check(_commit)] = ""
    allow: Allowances = field(default_factory=Allowances)


def parse_policy(data: bytes, name: str = "The policy") -> Policy:
    try:
        policy = read_table(Policy, data)
        if policy.dependencies and policy.allow.any_dependencies:
            raise Mistake("allow.any_dependencies", "it contradicts `dependencies`. Remove one.")
    except Mistake as mistake:
        raise Refusal(Reason.INVALID_REQUEST, f"{name}: {mistake}") from None
    return policy


def read_file(path: str | os.PathLike[str]) -> bytes:
    """A receipt, a file of keys or a policy."""
    try:
        with open(path, "rb") as file:
            data = file.read(LIMITS.verified_file_bytes + 1)
    except OSError as error:
        raise Refusal(Reason.INVALID_REQUEST, f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > LIMITS.verified_file_bytes:
        message = f"{path} is too large for a receipt, a key or a policy."
        raise Refusal(Reason.INVALID_REQUEST, message)
    return data
