"""Programs that stand in for Node, Git and version managers."""

from tests.support import write


def program(path, text):
    write(path.parent, {path.name: text})
    path.chmod(0o755)
    return path


def tripwire(path, mark, real="/bin/false"):
    """Leaves `mark` if it is ever run."""
    return program(path, f'#!/bin/sh\n: > "{mark}"\nexec "{real}" "$@"\n')
