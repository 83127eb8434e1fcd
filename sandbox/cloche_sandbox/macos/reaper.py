"""A process that waits for the daemon to end, in whatever way, and then ends its sandboxes."""

import os
import sys

from cloche_sandbox.macos.processes import kill_members
from cloche_sandbox.world import remove_tree


def main(directory: str) -> None:
    # Only the daemon holds the other end.
    sys.stdin.buffer.read()
    for name in os.listdir(directory):
        kill_members(os.path.join(directory, name))
    remove_tree(directory)


if __name__ == "__main__":
    main(sys.argv[1])
