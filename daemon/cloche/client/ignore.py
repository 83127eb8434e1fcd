"""Reads the caller's global Git ignore rules."""

import os

from cloche.worlds.host_paths import Untrusted

_SETTINGS = ("GIT_CONFIG", "HOME", "XDG_CONFIG_HOME")


def global_ignore(directory: str) -> str:
    """The text of `core.excludesFile` as Git resolves it in `directory`, or of Git's default."""
    git_home = os.path.join(
        os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git"
    )
    path = _ask_git(directory) if _may_be_configured(git_home) else None
    rules = _read(os.path.join(git_home, "ignore") if path is None else path)
    return rules.decode("utf-8-sig", errors="replace")


def _may_be_configured(git_home: str) -> bool:
    """Starting Git costs a tenth of a small run, so it is asked only when a setting may exist."""
    if any(name.startswith("GIT_CONFIG") for name in os.environ):
        return True
    paths = ("/etc/gitconfig", os.path.join(git_home, "config"), os.path.expanduser("~/.gitconfig"))
    settings = b"".join(map(_read, paths)).lower()
    return b"excludesfile" in settings or b"[include" in settings


def _ask_git(directory: str) -> str | None:
    import subprocess

    untrusted = Untrusted(directory, os.curdir)
    if not (git := untrusted.which("git")):
        return None
    command = [git, "-C", directory, "config", "--null", "--path", "--get", "core.excludesFile"]
    # Git runs nothing that its settings name here, so they may come from anywhere.
    settings = {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}
    env = untrusted.environment(os.environ) | settings
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        return None
    return os.path.join(directory, os.fsdecode(done.stdout.rstrip(b"\0")))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""  # As for Git, a file that cannot be read holds no rules.
