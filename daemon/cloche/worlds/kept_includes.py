"""The ignored paths that a caller adds to a workspace's worlds, and those it asked to keep."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from cloche.v1.service_pb2 import AcceptWorldRequest, DispatchRequest


def included(
    request: AcceptWorldRequest | DispatchRequest, workspace: str, place: str
) -> list[str]:
    """The request's `include`, relative to the checkout's root."""
    paths = (os.path.join(workspace, place, path) for path in request.include)
    return sorted({os.path.relpath(path, workspace).replace(os.sep, "/") for path in paths})


class Includes:
    """The file that keeps them for each caller and workspace."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._kept: dict[str, dict[str, list[str]]] = {}
        if path.exists():
            self._kept = json.loads(path.read_bytes())

    def kept(self, caller: str, workspace: str) -> list[str]:
        # A build directory that is gone for now is no reason to refuse every run.
        paths = self._kept.get(caller, {}).get(workspace, [])
        return [path for path in paths if os.path.lexists(os.path.join(workspace, path))]

    def keep(self, caller: str, workspace: str, paths: Sequence[str]) -> None:
        self._kept.setdefault(caller, {})[workspace] = list(paths)
        draft = self._path.with_suffix(".new")
        with draft.open("w") as file:
            json.dump(self._kept, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
