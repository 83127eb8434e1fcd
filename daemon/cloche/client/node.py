"""Finds the Node executable that the caller's `node` command would run."""

import os

from cloche.core.errors import Reason, Refusal

SHIM_TIMEOUT_S = 120  # A version manager may download Node first.


def find_node(command: str | os.PathLike[str] | None, directory: str) -> str:
    """The real path of `command`, or of `node`, as a version manager chooses it for `directory`."""
    path = _locate(os.fspath(command or "node"))
    real = os.path.realpath(path)
    return _ask_shim(path, directory) if _is_shim(path, real) else real


def _locate(command: str) -> str:
    if os.path.dirname(command):
        candidates = [command]
    else:
        suffixes = ("", ".exe", ".cmd") if os.name == "nt" else ("",)
        candidates = [
            os.path.join(place, command + end) for place in os.get_exec_path() for end in suffixes
        ]
    for path in candidates:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return os.path.abspath(path)
    raise Refusal(
        Reason.TOOLCHAIN_UNSUPPORTED,
        f"Found no executable {command!r}. Install Node 20 or later, or name one with --node.",
    )


def _is_shim(path: str, real: str) -> bool:
    """nvm and fnm put a real Node on PATH. The others put a program there that chooses one."""
    if os.path.splitext(os.path.basename(path))[0] not in ("node", "nodejs"):
        return False  # An arbitrary program is for the daemon to examine, in a sandbox.
    if not os.path.basename(real).startswith("node"):
        return True  # A link to Volta, mise or snap.
    if os.path.basename(os.path.dirname(real)) in ("shims", "Volta"):
        return True
    with open(real, "rb") as program:
        return program.read(2) == b"#!"


def _ask_shim(shim: str, directory: str) -> str:
    import subprocess

    try:
        done = subprocess.run(
            [shim, "-p", "process.execPath"],
            cwd=directory,
            env=os.environ | {"NODE_OPTIONS": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SHIM_TIMEOUT_S,
        )
        path = os.fsdecode(done.stdout).strip().rpartition("\n")[2]
        if done.returncode == 0 and os.path.isabs(path) and os.path.isfile(path):
            return os.path.realpath(path)
        cause = os.fsdecode(done.stderr).strip()[-500:] or "it printed no path"
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    raise Refusal(
        Reason.TOOLCHAIN_UNSUPPORTED,
        f"{shim} did not lead to a Node executable ({cause}). Name one with --node.",
    )
