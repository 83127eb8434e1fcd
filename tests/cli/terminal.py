"""Runs the command in the background, on pipes or on a terminal."""

import contextlib
import os
import pty
import subprocess
import termios

from tests.support import CLOCHE, NODES


def start(daemon, checkout, *arguments, env=None, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    command = [CLOCHE, "test", "--node", NODES[24], *arguments]
    return subprocess.Popen(
        command, cwd=checkout, env=daemon.env | (env or {}), text=True, **streams
    )


def on_terminal(daemon, checkout, held, awaited, env=None):
    """All that was shown. The held file goes on once `awaited` has been."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    env = {"TERM": "xterm-256color", "NO_COLOR": ""} | (env or {})
    process = start(daemon, checkout, "--fresh", env=env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # A terminal's end of file is EIO.
        while chunk := os.read(ours, 65536):
            shown += chunk
            if awaited.encode() in shown:
                held.release()
    os.close(ours)
    process.wait()
    return shown.decode()


def save(path, text):
    """Replaces a file at the top of a checkout in one step, so that no watcher sees half of it."""
    (draft := path.parent.with_name("draft")).write_text(text)
    draft.replace(path)
