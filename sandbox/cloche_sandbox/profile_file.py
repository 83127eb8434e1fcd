"""What a profile's TOML file may hold. A key that is absent is inherited."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from cloche_sandbox.guarantee import GUARANTEES
from cloche_sandbox.toml_files import Check, Table, Variables, choice, one_of, quoted, within

MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000}
_BYTES = {"B": 1} | {
    prefix + suffix: base**power
    for suffix, base in (("iB", 1024), ("B", 1000))
    for power, prefix in enumerate("KMGT", 1)
}


def _amount(value: object, units: Mapping[str, int]) -> Decimal:
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,9})?) *([^0-9. ]+)", str(value).strip())
    if not match:
        raise ValueError(f"needs a number and a unit ({', '.join(units)}), in quotes.")
    return Decimal(match[1]) * units[choice(match[2], units, "unit")]


def quantity(units: Mapping[str, int], least: str, most: str) -> Callable[[object], int]:
    """Turns text such as "1.5GiB" into a count of the smallest unit."""

    def convert(value: object) -> int:
        if not _amount(least, units) <= (amount := _amount(value, units)) <= _amount(most, units):
            raise ValueError(f"must be from {least} to {most}.")
        return int(amount)

    return convert


def host_path(value: str) -> str:
    if not os.path.isabs(value) or "\0" in value or ".." in Path(value).parts:
        raise ValueError(f"{quoted(value)} must be an absolute path without `..`.")
    path = os.path.normpath(value.replace("//", "/"))
    top = Path(path).parts[1:2]
    if top in ((), ("world",), ("proc",), ("dev",)) or path in ("/tmp", "/home", "/home/cloche"):
        raise ValueError(f"{quoted(value)} is a place that the sandbox provides itself. Remove it.")
    return path


_HostPaths = tuple[Annotated[str, Check(host_path)], ...]


@dataclass(frozen=True)
class LimitsTable(Table):
    """The `limits` of a profile's file, in milliseconds and bytes."""

    time: Annotated[Any, Check(quantity(MILLISECONDS, "1ms", "24h"))] = None
    memory: Annotated[Any, Check(quantity(_BYTES, "16MiB", "64TiB"))] = None
    disk: Annotated[Any, Check(quantity(_BYTES, "64KiB", "64TiB"))] = None
    output: Annotated[Any, Check(quantity(_BYTES, "1KiB", "256MiB"))] = None
    processes: Annotated[int, within(16, 1_000_000)] | None = None


@dataclass(frozen=True)
class ProfileFile(Table):
    """One file of the `profiles` directory."""

    extends: str = "default"
    limits: LimitsTable = field(default_factory=LimitsTable)
    env: Variables = field(default_factory=dict)
    programs: _HostPaths = ()
    directories: _HostPaths = ()
    network: str | None = None
    world: str | None = None
    read_only: _HostPaths = ()
    child_processes: bool | None = None
    require: tuple[Annotated[str, one_of(GUARANTEES, "guarantee")], ...] | None = None
