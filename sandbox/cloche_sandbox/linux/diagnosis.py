"""Finds what this host lacks for the bubblewrap backend, and says exactly how to fix it."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_OLDEST_BUBBLEWRAP = (0, 8)
_INSTALL = (
    "Install bubblewrap 0.8 or later (`sudo apt-get install bubblewrap`, or "
    "`sudo dnf install bubblewrap`), or set CLOCHE_BWRAP to its path."
)
_APPARMOR = """Let this one program use them:
sudo tee /etc/apparmor.d/cloche-bwrap <<'END'
abi <abi/4.0>,
profile cloche-bwrap "{path}" flags=(unconfined) {{
  userns,
}}
END
sudo apparmor_parser -r /etc/apparmor.d/cloche-bwrap"""
_CONTAINER = (
    "Start the container with `--security-opt seccomp=unconfined --security-opt "
    "apparmor=unconfined --security-opt systempaths=unconfined`, and either as an ordinary user "
    "or with `--cap-add SYS_ADMIN`. Or choose the weaker profile by name: `--profile landlock`."
)


@dataclass(frozen=True)
class Lack:
    """Something that this host lacks, and the way to give it."""

    problem: str
    fix: str

    def __str__(self) -> str:
        return f"{self.problem} {self.fix}"


NO_CGROUP = Lack(
    "No cgroup is delegated to the daemon, so memory and processes are capped by a watchdog.",
    "Start it in a cgroup of its own: `systemd-run --user --scope -p Delegate=yes cloche serve`, "
    "or put `Delegate=yes` in its systemd unit.",
)


def _name(configured: str | None) -> str:
    return configured or os.environ.get("CLOCHE_BWRAP") or "bwrap"


def find_bubblewrap(configured: str | None) -> str:
    if not (path := shutil.which(_name(configured))):
        raise FileNotFoundError(_name(configured))
    return os.path.realpath(path)


def missing_bubblewrap(configured: str | None) -> Lack:
    return Lack(f"bubblewrap was not found as {_name(configured)!r}.", _INSTALL)


def lacks(configured: str | None, top: Path = Path("/")) -> list[Lack]:
    """The likely causes, for when a sandbox has failed. `top` is the host's root directory."""
    try:
        path = find_bubblewrap(configured)
    except FileNotFoundError:
        return [missing_bubblewrap(configured), *_kernel_lacks("/usr/bin/bwrap", top)]
    return [*filter(None, [version_lack(path)]), *_kernel_lacks(path, top)]


def version_lack(path: str) -> Lack | None:
    try:
        said = subprocess.run(
            [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10, env={}
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = b""
    if not (match := re.match(rb"bubblewrap (\d+)\.(\d+)", said)):
        return Lack(f"{path} is not bubblewrap.", _INSTALL)
    if (int(match[1]), int(match[2])) < _OLDEST_BUBBLEWRAP:
        return Lack(f"{path} is {match[0].decode()}, which is too old.", _INSTALL)
    return None


def _kernel_lacks(bubblewrap: str, top: Path) -> Iterator[Lack]:
    def setting(name: str) -> str | None:
        try:
            return (top / "proc/sys" / name.replace(".", "/")).read_text().strip()
        except OSError:
            return None

    switches = {"user.max_user_namespaces": 15000, "kernel.unprivileged_userns_clone": 1}
    for name, value in switches.items():
        if setting(name) == "0":
            yield Lack(
                "User namespaces are turned off.",
                f"Run `sudo sysctl -w {name}={value}`, and put `{name}={value}` in "
                "/etc/sysctl.d/60-cloche.conf to keep it. Or use `--profile landlock`.",
            )
    if setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        yield Lack("AppArmor restricts user namespaces.", _APPARMOR.format(path=bubblewrap))
    if any((top / marker).exists() for marker in (".dockerenv", "run/.containerenv")):
        yield Lack("This is a container, and by default those forbid namespaces.", _CONTAINER)
