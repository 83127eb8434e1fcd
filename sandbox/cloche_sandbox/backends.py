"""The backends, and what a profile may ask of each."""

import sys
from dataclasses import dataclass

from cloche_sandbox.shells import CMD, SH, SYSTEM_BASH, Shell


@dataclass(frozen=True)
class Kind:
    """What profiles may ask of a backend. The first network and world are its defaults."""

    networks: tuple[str, ...]
    worlds: tuple[str, ...]
    require: tuple[str, ...]
    programs: tuple[str, ...] = ("/bin/sh", "/usr/bin/env")
    shell: Shell = SH


BACKENDS = {
    "bubblewrap": Kind(
        networks=("loopback", "none", "host"),
        worlds=("overlay", "copy", "read-only"),
        require=("files", "network", "disk", "tree_kill"),
    ),
    "landlock": Kind(
        networks=("loopback", "none", "host"),
        worlds=("copy", "read-only"),
        require=("files", "network"),
    ),
    "seatbelt": Kind(
        networks=("none", "host"),
        worlds=("copy", "read-only"),
        require=("files", "network"),
        programs=(),
        shell=SYSTEM_BASH,
    ),
    "appcontainer": Kind(
        networks=("none", "host"),
        worlds=("copy", "read-only"),
        require=("files", "network", "tree_kill"),
        programs=(),
        shell=CMD,
    ),
}
# The `default` and `strict` profiles use this backend.
NATIVE = {"darwin": "seatbelt", "win32": "appcontainer"}.get(sys.platform, "bubblewrap")
