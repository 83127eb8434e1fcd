"""Finds where in a test file a failure happened, and the source lines around that place."""

import re
from functools import cached_property
from urllib.parse import unquote

from cloche.runners.report import bounded
from cloche.store.store import Damaged, Missing
from cloche.store.trees import Tree
from cloche.v1 import result_pb2 as pb

CONTEXT_LINES = 2
LINE_CHARACTERS = 200
STACK_FRAMES = 12
SOURCE_BYTES = 16 * 1024 * 1024

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FRAME = re.compile(r"\s+at ")
_OWN_FRAME = re.compile(r"[( ]node:|/opt/cloche/|[( ]<anonymous>\)?$|\(index \d+\)$")
_FILE_URL = re.compile(r"file://([^\n]*)")


def uncoloured(text: str) -> str:
    return _COLOUR.sub("", text)


class Places:
    """The places of one test file."""

    def __init__(self, path: str, directory: str, world: str, tree: Tree) -> None:
        self._path = path
        self._world = world
        self._tree = tree
        # Node names a linked file by its target.
        self._real = tree.resolve(path) or path
        # Mocha and jest make the paths in a stack relative to their directory.
        names = "|".join(map(re.escape, (self._real, self._real.removeprefix(f"{directory}/"))))
        self._place = re.compile(
            rf"(?:^|[ (])(?:{names})(?:\?[^:\n]*)?:(\d{{1,9}})(?::(\d{{1,9}}))?\)?$",
            re.MULTILINE,
        )

    def _relative(self, text: str) -> str:
        text = _FILE_URL.sub(lambda url: unquote(url[1]), uncoloured(text))
        if "\\" in self._world:
            # A Windows path, which has a slash before its drive when it comes from a URL.
            world = self._world.replace("\\", "/")
            return text.replace("\\", "/").replace(f"/{world}/", "").replace(f"{world}/", "")
        return text.replace(f"{self._world}/", "") if self._world else text

    @cached_property
    def _lines(self) -> list[str]:
        entry = self._tree.entry(self._real)
        if entry is None or entry.size_bytes > SOURCE_BYTES:
            return []
        try:
            text = self._tree.read(self._real).decode("utf-8-sig", errors="replace")
        except (Damaged, Missing):
            return []
        return re.split("\r\n|[\n\r\u2028\u2029]", text.removesuffix("\n"))

    def locate(self, failure: pb.Failure, output: str) -> None:
        """Complete a failure that holds a raw stack, and the place of its test's declaration."""
        failure.file = self._path
        failure.message = uncoloured(failure.message)
        stack = self._relative(failure.stack)
        frames = [line for line in stack.split("\n") if _FRAME.match(line)]
        frames = [line.strip() for line in frames if not _OWN_FRAME.search(line)]
        failure.stack = "\n".join(frames[:STACK_FRAMES])
        found = self._place.search("\n".join(frames)) or self._place.search(stack)
        if not found and not failure.test and not failure.line:
            # Node prints the place of an ES module's syntax error, but keeps it out of the stack.
            found = self._place.search(self._relative(output))
        if found:
            failure.line, failure.column = int(found[1]), int(found[2] or 0)
        if 0 < failure.line <= len(self._lines):
            failure.source_line = max(failure.line - CONTEXT_LINES, 1)
            lines = self._lines[failure.source_line - 1 : failure.line + CONTEXT_LINES]
            failure.source = "\n".join(bounded(line, LINE_CHARACTERS) for line in lines)
