"""Says which toolchains are one build of Node, since that is what an admin's list allows.

A toolchain's digest also covers Cloche's JavaScript and npm, so every upgrade changes it. A build
is named by the digest that Cloche 0.1.0 gave its toolchain, which makes the oldest lists valid too.
"""

import json
import os
from pathlib import Path

from cloche.core.home import Home
from cloche.core.records import DIGEST, record_digest
from cloche.toolchains.images import SCRIPTS_DIRECTORY
from cloche.v1 import dispatch_pb2 as pb

# With the scripts in this file, these never change.
_FIRST_SCRIPTS = Path(__file__).with_name("first_scripts.json")
_FIRST_FLAGS = ("--test-reporter=dot",)


def node_files(toolchain: pb.Toolchain) -> dict[str, str]:
    """The digests of Node and of what it loads, by path."""
    files = toolchain.files
    return {each.path: each.digest for each in files if not each.path.startswith(SCRIPTS_DIRECTORY)}


def build_name(toolchain: pb.Toolchain) -> str:
    files = node_files(toolchain) | json.loads(_FIRST_SCRIPTS.read_bytes())
    first = pb.Toolchain(
        files=[pb.StoredFile(path=path, digest=digest) for path, digest in sorted(files.items())],
        node_version=toolchain.node_version,
        flags=_FIRST_FLAGS,
        platform=toolchain.platform,
    )
    return record_digest("toolchain", first)


class Builds:
    """The build of each toolchain that was ever accepted. It outlasts the stored toolchain."""

    def __init__(self, home: Home) -> None:
        self._path = home.toolchain_builds
        text = self._path.read_text(errors="replace") if self._path.exists() else ""
        # A line that a crash cut short is left out.
        rows = (DIGEST.findall(line) for line in text.splitlines())
        self._builds: dict[str, str] = {row[0]: row[1] for row in rows if len(row) == 2}

    def __contains__(self, digest: str) -> bool:
        return digest in self._builds

    def of(self, digest: str) -> str:
        return self._builds.get(digest, digest)

    def namesakes(self, digest: str) -> list[str]:
        """Every known digest of the same build: this one first, and then the newest."""
        build = self.of(digest)
        others = [each for each, its in [*self._builds.items()] if its == build]
        return list(dict.fromkeys((digest, *reversed(others), build)))

    def add(self, digest: str, toolchain: pb.Toolchain) -> None:
        build = build_name(toolchain)
        with self._path.open("a") as file:
            print(f"\n{digest} {build}", end="", file=file, flush=True)
            os.fsync(file.fileno())
        self._builds[digest] = build


def allowed_toolchains(home: Home) -> list[str] | None:
    """The admin's list, or None when every toolchain may run."""
    try:
        return home.allowed_toolchains.read_text("utf-8-sig", "replace").lower().split()
    except FileNotFoundError:
        return None
