"""Everything that a launcher needs to make one sandbox, decided before anything runs."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cloche_sandbox.job import ROOT, WORLD, Boot
from cloche_sandbox.limits import Limits

if TYPE_CHECKING:
    from pathlib import Path

    from cloche_sandbox.profile import Profile

# A launcher assembles sandboxes here, in its own mount namespace. It must be a directory that
# every host has, that the sandbox's user can reach, and that hides nothing a launcher needs.
STAGE = "/dev/pts"
RUN = f"{STAGE}/run"
HOME = "/home/cloche"
WORLD_PATH = "/world"
# A program sees itself as this user, whoever started the daemon.
INSIDE_UID = 1000
# Beyond those of the program, bubblewrap gets these descriptors.
OPTIONS_FD, FILTER_FD, STATUS_FD = 5, 6, 7
# This stands for a Landlock sandbox's private directory, which its launcher chooses.
PRIVATE = "\0private"
PRIVATE_WORLD = f"{PRIVATE}/in/world"

_ETC = {
    "passwd": f"cloche:x:{INSIDE_UID}:{INSIDE_UID}:cloche:{HOME}:/bin/sh\n",
    "group": f"cloche:x:{INSIDE_UID}:\n",
    "hosts": "127.0.0.1 localhost cloche\n::1 localhost ip6-localhost ip6-loopback\n",
    # IPv4 comes first, so a server that binds the name is found at 127.0.0.1 too.
    "gai.conf": "precedence ::ffff:0:0/96 100\nprecedence ::1/128 50\nprecedence ::/0 40\n",
    "host.conf": "multi on\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "resolv.conf": "",
}
_HOST_NETWORK_FILES = ("/etc/hosts", "/etc/resolv.conf")


def prepare_root(directory: "Path") -> None:
    """Adds the mount points and the few files of /etc that programs expect."""
    for name in ("dev", "etc", "proc", "tmp", "home", HOME[1:], WORLD_PATH[1:]):
        (directory / name).mkdir(exist_ok=True)
        (directory / name).chmod(0o755)
    for name, text in _ETC.items():
        if not (path := directory / "etc" / name).exists():
            path.write_text(text)
            path.chmod(0o644)


@dataclass(frozen=True)
class LinuxPlan:
    """One sandbox, as its launcher is told to make it."""

    limits: Limits
    root: str
    argv: tuple[str, ...]
    env: dict[str, str]
    # The program starts here once it has its world. With None it starts at once, outside it.
    directory: str | None
    world: str
    network: str
    # These host paths are keyed by where the program sees them.
    read_only: dict[str, str]
    # Only bubblewrap takes these.
    options: tuple[str, ...] = ()


def bubblewrap_plan(profile: "Profile", boot: Boot) -> LinuxPlan:
    argv, env = _command(profile, boot, root="", world=WORLD_PATH, home=HOME, tmp="/tmp")
    read_only = _read_only(profile)
    # The private directories would hide a frozen program beneath them.
    frozen = *profile.directories, *profile.programs
    hidden = (path for path in frozen if path.startswith(("/tmp/", f"{HOME}/")))
    read_only |= {path: boot.root + path for path in hidden}
    directory = None if boot.directory is None else f"{WORLD_PATH}/{boot.directory}".rstrip("/")
    options = [
        *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"),
        *("--unshare-cgroup-try", "--disable-userns", "--new-session"),
        *(() if profile.network == "host" else ("--unshare-net",)),
        *("--uid", str(INSIDE_UID), "--gid", str(INSIDE_UID), "--cap-drop", "ALL"),
        *("--hostname", "cloche", "--dev-bind", f"{RUN}/root", "/", "--proc", "/proc"),
        *("--seccomp", str(FILTER_FD), "--json-status-fd", str(STATUS_FD)),
        *("--chdir", directory or "/"),
    ]
    for number, path in enumerate(read_only):
        options += "--ro-bind", f"{RUN}/host{number}", path
    # They go as options, since a variable such as LD_PRELOAD must not reach bubblewrap itself.
    for name, value in env.items():
        options += "--setenv", name, value
    world, network = profile.world, profile.network
    return LinuxPlan(
        profile.limits, boot.root, argv, env, directory, world, network, read_only, (*options,)
    )


def landlock_plan(profile: "Profile", boot: Boot) -> LinuxPlan:
    """The sandbox's user must be able to reach `boot.root`."""
    root, world = boot.root, PRIVATE_WORLD
    argv, env = _command(profile, boot, root, world, f"{PRIVATE}/home", f"{PRIVATE}/tmp")
    # OpenSSL gives up on a configuration file that exists and cannot be read.
    env.setdefault("OPENSSL_CONF", "/dev/null")
    # Git complains of its own, and so does bash, which reads one if it seems to be the first shell.
    env = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "SHLVL": "1"} | env
    directory = None if boot.directory is None else f"{world}/{boot.directory}".rstrip("/")
    return LinuxPlan(
        profile.limits,
        root,
        argv,
        env,
        directory,
        profile.world,
        profile.network,
        _read_only(profile),
    )


def _read_only(profile: "Profile") -> dict[str, str]:
    network = filter(os.path.exists, _HOST_NETWORK_FILES if profile.network == "host" else ())
    return {path: path for path in (*profile.read_only, *network)}


def _command(
    profile: "Profile", boot: Boot, root: str, world: str, home: str, tmp: str
) -> tuple[tuple[str, ...], dict[str, str]]:
    def place(text: str) -> str:
        return text.replace(ROOT, root).replace(WORLD, world)

    env = {"HOME": home, "TMPDIR": tmp, "TZ": "UTC", "LANG": "C.UTF-8", "USER": "cloche"}
    env |= {"PATH": f"{ROOT}/usr/bin:{ROOT}/bin"} | dict(boot.env) | dict(profile.env)
    return tuple(map(place, boot.argv)), {name: place(value) for name, value in env.items()}
