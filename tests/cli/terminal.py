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


def on_terminal(daemon, checkout, *arguments, env=None):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    env = {"TERM": "xterm-256color", "NO_COLOR": ""} | (env or {})
    process = start(daemon, checkout, *arguments, env=env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # A terminal's end of file is EIO.
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    process.wait()
    return shown.decode()
