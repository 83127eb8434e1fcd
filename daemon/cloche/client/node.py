"""Finds the Node executable that the caller's `node` command would run.

A real executable is only named here, for the daemon to examine in a sandbox. The one program that
is started is a version manager's shim, and never one that a checkout holds.
"""

import os

from cloche.core.errors import Reason, Refusal
from cloche.worlds.host_paths import Untrusted, executables, is_executable


def find_node(command: str | os.PathLike[str] | None, directory: str) -> str:
    """The real path of `command`, or of `node`, as a version manager chooses it for `directory`."""
    name = os.fspath(command or "node")
    passed_over = ""
    for path in filter(is_executable, [name]) if os.path.dirname(name) else executables(name):
        real = os.path.realpath(path)
        if not _is_shim(path, real):
            return real
        untrusted = Untrusted(directory, os.curdir)
        if not untrusted.holds(os.path.abspath(path) if path == name else path):
            from cloche.client.shims import ask_shim

            return ask_shim(os.path.abspath(path), directory, untrusted)
        passed_over = f" {path} is a checkout's own program, which never runs outside a sandbox."
    raise Refusal(
        Reason.TOOLCHAIN_UNSUPPORTED,
        f"Found no usable executable {name!r}.{passed_over}"
        " Install Node 20 or later, or name one with --node.",
    )


def _is_shim(path: str, real: str) -> bool:
    """nvm and fnm put a real Node on PATH. The others put a program there that chooses one."""
    if os.path.splitext(os.path.basename(path))[0] not in ("node", "nodejs"):
        return False  # An arbitrary program is for the daemon to examine, in a sandbox.
    if not os.path.basename(real).startswith("node"):
        return True  # Volta, mise and snap link to their own program.
    if os.path.basename(os.path.dirname(real)) in ("shims", "Volta") or real.endswith(".cmd"):
        return True
    with open(real, "rb") as program:
        return program.read(2) == b"#!"
