"""Finds where in a test file a failure happened, and the source lines around that place."""

import functools
import re
from urllib.parse import unquote

from cloche.core.text import clean
from cloche.runners.known import RUNNERS
from cloche.runners.report import bounded
from cloche.runners.source_maps import Place, SourceMap, read_source, source_map_of
from cloche.store.trees import Mode, Tree
from cloche.v1 import result_pb2 as pb

CONTEXT_LINES = 2
LINE_CHARACTERS = 200
STACK_FRAMES = 12
# A stack can name any number of files, and each of these holds one in memory.
FILES_IN_MEMORY = 4

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FRAME = re.compile(r"\s+at ")
_INTERNALS = "|".join(each.internals for each in RUNNERS.values() if each.internals)
_OWN_FRAME = re.compile(
    r"[( ]node:|/opt/cloche/|\.pnp\.(cjs|loader\.mjs):|[( ]<anonymous>\)?$|\(index \d+\)$"
    rf"|node_modules/(?:{_INTERNALS})/(?!node_modules/)"
)
_FILE_URL = re.compile(r"file://([^\n]*)")
# A frame ends with its place, and so does the line before the source of a syntax error.
_POSITION = re.compile(r"(?:\?[^:\n]{0,200})?:(\d{1,9})(?::(\d{1,9}))?(\)?)$")
_FRAME_START = re.compile(r"at (?:.*? \(|async )?")


def uncoloured(text: str) -> str:
    return _COLOUR.sub("", text)


def without_own_frames(output: str) -> str:
    lines = output.split("\n")
    return "\n".join(line for line in lines if not (_FRAME.match(line) and _OWN_FRAME.search(line)))


class Places:
    """The places of one test file, and of the sources that it was built from."""

    def __init__(self, path: str, directory: str, world: str, tree: Tree) -> None:
        self._path = path
        self._world = world
        self._tree = tree
        # Node names a linked file by its target.
        self._real = tree.resolve(path) or path
        self._map = functools.lru_cache(FILES_IN_MEMORY)(self._read_map)
        self._lines = functools.lru_cache(FILES_IN_MEMORY)(self._read_lines)
        # Under `--enable-source-maps`, a stack names the sources already.
        own_map = self._map(self._real)
        own = (
            [self._real, *(each for each in own_map.sources if self._has(each))]
            if own_map
            else [self._real]
        )
        # Mocha and jest make the paths in a stack relative to their directory.
        self._own = {each.removeprefix(f"{directory}/"): each for each in own}
        self._own |= {each: each for each in own}
        names = "|".join(map(re.escape, self._own))
        self._place = re.compile(rf"(?:^|[ (])({names}){_POSITION.pattern}", re.MULTILINE)

    def _has(self, path: str) -> bool:
        entry = self._tree.entry(path) if path == clean(path) else None
        return entry is not None and entry.mode is not Mode.DIRECTORY

    def _read_map(self, path: str) -> SourceMap | None:
        is_installed = "node_modules" in path.split("/")
        return None if is_installed else source_map_of(self._tree, path, self._world)

    def _read_lines(self, path: str) -> list[str]:
        text = (read_source(self._tree, path) or b"").decode("utf-8-sig", errors="replace")
        return re.split("\r\n|[\n\r\u2028\u2029]", text.removesuffix("\n")) if text else []

    def _relative(self, text: str) -> str:
        text = _FILE_URL.sub(lambda url: unquote(url[1]), uncoloured(text))
        if "\\" in self._world:
            # A Windows path has a slash before its drive when it comes from a URL.
            world = self._world.replace("\\", "/")
            return text.replace("\\", "/").replace(f"/{world}/", "").replace(f"{world}/", "")
        return text.replace(f"{self._world}/", "") if self._world else text

    def _in_source(self, place: Place) -> Place:
        built = self._map(place.path)
        original = built and built.original(place.line, place.column)
        return original if original and self._has(original.path) else place

    def _frame_in_source(self, frame: str) -> str:
        start, position = _FRAME_START.match(frame), _POSITION.search(frame)
        if not start or not position:
            return frame
        written = frame[start.end() : position.start()]
        place = Place(self._own.get(written, written), int(position[1]), int(position[2] or 0))
        original = self._in_source(place)
        if original == place:
            return frame
        return f"{start[0]}{original.path}:{original.line}:{original.column}{position[3]}"

    def _find(self, text: str) -> Place | None:
        """The first place in this text that is in the test file."""
        found = self._place.search(text)
        return Place(self._own[found[1]], int(found[2]), int(found[3] or 0)) if found else None

    def locate(self, failure: pb.Failure, output: str) -> None:
        """Complete a failure that holds a raw stack, and the place of its test's declaration."""
        failure.message = uncoloured(failure.message)
        stack = self._relative(failure.stack)
        frames = [line for line in stack.split("\n") if _FRAME.match(line)]
        frames = [line.strip() for line in frames if not _OWN_FRAME.search(line)]
        failure.stack = "\n".join(map(self._frame_in_source, frames[:STACK_FRAMES]))
        found = self._find("\n".join(frames)) or self._find(stack)
        if not found and not failure.test and not failure.line:
            # Node prints the place of an ES module's syntax error, but keeps it out of the stack.
            found = self._find(self._relative(output))
        place = self._in_source(found or Place(self._real, failure.line, failure.column))
        failure.file = self._path if place.path == self._real else place.path
        failure.line, failure.column = place.line, place.column
        lines = self._lines(place.path)
        if 0 < place.line <= len(lines):
            failure.source_line = max(place.line - CONTEXT_LINES, 1)
            around = lines[failure.source_line - 1 : place.line + CONTEXT_LINES]
            failure.source = "\n".join(bounded(line, LINE_CHARACTERS) for line in around)
