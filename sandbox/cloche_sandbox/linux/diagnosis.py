"""Finds what this host lacks for the bubblewrap backend, and says exactly how to fix it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# AppArmor attaches no profile to a path that has two, so the fix for it makes this copy.
OWN_BUBBLEWRAP = "/usr/local/libexec/cloche/bwrap"
_OLDEST_BUBBLEWRAP = (0, 8)
_SETTINGS_FILE = "/etc/sysctl.d/60-cloche.conf"
_APPARMOR_FILE = "/etc/apparmor.d/cloche-bwrap"
_APPARMOR = f"abi <abi/4.0>, profile cloche-bwrap {OWN_BUBBLEWRAP} flags=(unconfined) {{ userns, }}"
_UNCONFINED = " ".join(
    f"--security-opt {name}=unconfined" for name in ("seccomp", "apparmor", "systempaths")
)


@dataclass(frozen=True)
class Lack:
    """Something that this host lacks, and the way to give it."""

    problem: str
    fix: str = ""
    # A shell can run these as they are.
    commands: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n  ".join((f"{self.problem} {self.fix}".strip(), *self.commands))


UNOBSERVED = Lack(
    "Nothing is reused, since sandboxes here cannot see what tests read.",
    "That takes a seccomp listener, which WSL2's init and some container runtimes keep for "
    "themselves, and the right to read a child's memory.",
)


def no_cgroup(top: Path = Path("/")) -> Lack:
    problem = "No cgroup is delegated to the daemon, so a watchdog caps memory and processes."
    if not (top / "run/systemd/system").exists():
        return Lack(problem)
    manager = "" if sys.platform != "linux" or os.geteuid() == 0 else " --user"
    return Lack(
        problem,
        "Put `Delegate=yes` in its systemd unit, or start it in a cgroup of its own:",
        (f"systemd-run{manager} --scope -p Delegate=yes cloche serve",),
    )


def _name(configured: str | None) -> str:
    usual = OWN_BUBBLEWRAP if os.path.exists(OWN_BUBBLEWRAP) else "bwrap"
    return configured or os.environ.get("CLOCHE_BWRAP") or usual


def find_bubblewrap(configured: str | None) -> str:
    if not (path := shutil.which(_name(configured))):
        raise FileNotFoundError(_name(configured))
    return os.path.realpath(path)


def missing_bubblewrap(configured: str | None) -> Lack:
    return _installable(f"bubblewrap was not found as {_name(configured)!r}.")


def _installable(problem: str) -> Lack:
    fix = "Install bubblewrap 0.8 or later, or set CLOCHE_BWRAP to its path. On Debian or Ubuntu:"
    return Lack(problem, fix, ("sudo apt-get install bubblewrap",))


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
        return _installable(f"{path} is not bubblewrap.")
    if (int(match[1]), int(match[2])) >= _OLDEST_BUBBLEWRAP:
        return None
    # The system's own package is probably this one.
    return Lack(
        f"{path} is {match[0].decode()}, which is too old.",
        "Install 0.8 or later, and then run `cloche stop`. With micromamba:",
        (
            "micromamba create --yes --prefix ~/.local/bubblewrap -c conda-forge bubblewrap",
            "export CLOCHE_BWRAP=~/.local/bubblewrap/bin/bwrap",
        ),
    )


def _kernel_lacks(bubblewrap: str, top: Path) -> Iterator[Lack]:
    def setting(name: str) -> str | None:
        try:
            return (top / "proc/sys" / name.replace(".", "/")).read_text().strip()
        except OSError:
            return None

    switches = {"user.max_user_namespaces": 15000, "kernel.unprivileged_userns_clone": 1}
    for name, value in switches.items():
        if setting(name) == "0":
            keep = f"echo {name}={value} | sudo tee -a {_SETTINGS_FILE}"
            commands = keep, f"sudo sysctl -p {_SETTINGS_FILE}"
            yield Lack("User namespaces are turned off.", "Turn them on:", commands)
    if setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        copy = f"sudo install -D {shlex.quote(bubblewrap)} {OWN_BUBBLEWRAP}"
        yield Lack(
            "AppArmor restricts user namespaces.",
            "Allow them to a copy of bubblewrap, which Cloche uses unless another is named:",
            (
                *([] if bubblewrap == OWN_BUBBLEWRAP else [copy]),
                f"echo '{_APPARMOR}' | sudo tee {_APPARMOR_FILE}",
                f"sudo apparmor_parser -r {_APPARMOR_FILE}",
            ),
        )
    if any((top / marker).exists() for marker in (".dockerenv", "run/.containerenv")):
        yield Lack(
            "This is a container, and by default those forbid namespaces.",
            "Choose the weaker profile by name: `--profile landlock`. Or start the container with "
            f"`{_UNCONFINED}`, and either as an ordinary user or with `--cap-add SYS_ADMIN`.",
        )
