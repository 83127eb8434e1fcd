"""Asks a version manager's shim which Node a directory uses, without showing it the directory.

A manager obeys more of a project's files than a version: `path:` in `.tool-versions`, mise's
hooks and templates, Volta's `hooks.json`. So the shim runs in a stand-in for the directory and
those above it, which holds the version numbers of their files and nothing else.
"""

import json
import os
import re
import subprocess
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.text import shorten
from cloche.worlds.host_paths import Untrusted, ancestry

_NAMES = ("node", "nodejs")
# A version is a number, a range or an alias. Managers join it to a path, so it must not climb.
_VERSION = re.compile(r"(?!.*\.\.)(lts/|prefix:|sub-[\d.]+:)?[\w*^~<>=][\w.*+^~<>=|, -]*", re.ASCII)


class _NotAVersion(Exception):
    """A file names something that may lie outside the manager's own installs."""


def ask_shim(shim: str, directory: str, untrusted: Untrusted) -> str:
    """The real path of the Node that `shim` runs."""
    places = (tempfile.gettempdir(), "/tmp")
    private = os.environ.get("XDG_RUNTIME_DIR", ""), os.path.expanduser("~")
    # A manager also reads the directories above, and anyone can write to a shared one.
    usable = (each for each in (*private, *places) if not untrusted.holds(each))
    parent = next((each for each in usable if os.access(each, os.W_OK)), None)
    if not parent:
        raise _unusable(shim, "no directory outside the checkout can be written")
    with tempfile.TemporaryDirectory(prefix=".cloche-", dir=parent) as top:
        stand_in = Path(top)
        for level in reversed([*ancestry(os.path.realpath(directory))]):
            (stand_in := stand_in / "d").mkdir()
            _copy_versions(Path(level), stand_in, untrusted)
        env = untrusted.environment(os.environ) | {
            "PATH": untrusted.search_path(),
            "PWD": str(stand_in),
            "NODE_OPTIONS": "",
            "MISE_TRUSTED_CONFIG_PATHS": top,
        }
        path = _run(shim, stand_in, env)
    if untrusted.holds(path):
        raise _unusable(shim, f"it chose {path}, which the checkout holds")
    return os.path.realpath(path)


def _run(shim: str, directory: Path, env: dict[str, str]) -> str:
    try:
        done = subprocess.run(
            [shim, "-p", "process.execPath"],
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=LIMITS.shim_s,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _unusable(shim, str(error)) from None
    path = os.fsdecode(done.stdout).strip().rpartition("\n")[2]
    if done.returncode or not os.path.isabs(path) or not os.path.isfile(path):
        raise _unusable(shim, os.fsdecode(done.stderr).strip()[-500:] or "it printed no path")
    return path


def _unusable(shim: str, cause: str) -> Refusal:
    message = f"{shim} did not lead to a Node executable ({cause}). Name one with --node."
    return Refusal(Reason.TOOLCHAIN_UNSUPPORTED, message)


def _copy_versions(directory: Path, stand_in: Path, untrusted: Untrusted) -> None:
    trusted = not untrusted.holds(str(directory))

    def check(version: object) -> str:
        if not isinstance(version, str) or not (trusted or _VERSION.fullmatch(version)):
            raise _NotAVersion(shorten(repr(version), 100))
        return version

    for name, reduce in _FILES.items():
        try:
            # An error would quote the first line of whichever file of the host a link led to.
            quoted = reduce is _bare_version and not trusted
            if quoted and not untrusted.holds(os.path.realpath(directory / name)):
                raise _NotAVersion("through a link that leaves the checkout")
            # The manager, too, would get no version from a file that cannot be parsed.
            with suppress(OSError, ValueError, AttributeError, RecursionError):
                if text := reduce(directory / name, check):
                    (stand_in / name).parent.mkdir(parents=True, exist_ok=True)
                    (stand_in / name).write_text(text, encoding="utf-8")
        except _NotAVersion as error:
            raise Refusal(
                Reason.TOOLCHAIN_UNSUPPORTED,
                f"{directory / name} asks for Node {error}, and a checkout may choose only among"
                " a version manager's own installs. Write a version there, or use --node.",
            ) from None


_Check = Callable[[object], str]


def _read(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(path)
    with path.open("rb") as file:
        return file.read(LIMITS.version_file_bytes).decode("utf-8-sig")


def _lines(path: Path) -> Iterator[str]:
    return filter(None, (line.partition("#")[0].strip() for line in _read(path).splitlines()))


def _bare_version(path: Path, check: _Check) -> str:
    line = next(_lines(path), None)
    return f"{check(line)}\n" if line else ""


def _tool_versions(path: Path, check: _Check) -> str:
    rows = (line.split() for line in _lines(path))
    return "".join(f"{' '.join(map(check, row))}\n" for row in rows if row[0] in _NAMES)


def _toml_versions(table: dict[str, Any], check: _Check) -> str:
    def versions(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(versions, value))
        return check(value.get("version", value) if isinstance(value, dict) else value)

    names = (name for name in (*_NAMES, "core:node") if name in table)
    return "".join(
        f"{name.rpartition(':')[2]} = {json.dumps(versions(table[name]))}\n" for name in names
    )


def _mise(path: Path, check: _Check) -> str:
    tools = _toml_versions(tomllib.loads(_read(path)).get("tools", {}), check)
    return tools and f"[tools]\n{tools}"


def _proto(path: Path, check: _Check) -> str:
    return _toml_versions(tomllib.loads(_read(path)), check)


def _package(path: Path, check: _Check) -> str:
    package = json.loads(_read(path))
    pins = {"volta": _volta_pin(path, package), "engines": None}
    if isinstance(engines := package.get("engines"), dict):
        # Every project has these, and few managers read them, so an odd one is only left out.
        pins["engines"] = _VERSION.fullmatch(str(engines.get("node", ""))) and engines["node"]
    return json.dumps({key: {"node": check(pin)} for key, pin in pins.items() if pin})


def _volta_pin(path: Path, package: dict[str, Any]) -> object:
    volta = package.get("volta") or {}
    if "node" in volta or "extends" not in volta:
        return volta.get("node")
    base = (path.parent / str(volta["extends"])).resolve()
    return _volta_pin(base, json.loads(_read(base)))


_MISE_FILES = (
    *("mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml", "mise/config.toml"),
    *(".mise/config.toml", ".config/mise.toml", ".config/mise/config.toml"),
)
_FILES = {
    ".node-version": _bare_version,
    ".nvmrc": _bare_version,
    ".tool-versions": _tool_versions,
    ".prototools": _proto,
    "package.json": _package,
} | dict.fromkeys(_MISE_FILES, _mise)
