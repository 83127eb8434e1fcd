"""Moves a new launcher into mount and PID namespaces in which it may mount."""

import os
import sys

from cloche_sandbox.linux import kernel

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_NEW_MOUNTS, _NEW_USERS, _NEW_PIDS = 0x20000, 0x10000000, 0x20000000


def enter_namespaces(bubblewrap: str, command: list[str]) -> None:
    """Returns in their first process, or has bubblewrap run the command as that process.

    Each way works where the other does not. AppArmor's stock profile for bubblewrap denies its
    child every capability, and Ubuntu gives them only to a program that has a profile.
    """
    if not kernel.succeeds(_unshare):
        options = ["--dev-bind", "/", "/", "--unshare-pid", "--as-pid-1"]
        if os.geteuid() != 0:
            options += "--unshare-user", "--cap-add", "ALL"
        os.execve(bubblewrap, [bubblewrap, *options, "--", *command], {})
    _unshare()
    if launcher := os.fork():
        # The daemon must see its socket close when the launcher ends.
        os.close(0)
        os.waitpid(launcher, 0)
        os._exit(0)


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    kernel.unshare(_NEW_MOUNTS | _NEW_PIDS | (_NEW_USERS if user else 0))
    if user:
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    kernel.mount("", "/", flags=kernel.MS_SLAVE | kernel.MS_REC)
