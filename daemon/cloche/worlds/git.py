"""Running Git's plumbing so that it only reads: no fetch, no lock, none of the repo's programs."""

import contextlib
import hashlib
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.text import clean, shorten
from cloche.worlds.confinement import git_command
from cloche.worlds.host_paths import Untrusted

# Requests are written before any answer is read, so they must fit the smallest pipe.
PIPE_BYTES = 4096

TREE_MODE, LINK_MODE, GITLINK_MODE = b"40000", b"120000", b"160000"
FILE_MODE, EXECUTABLE_MODE = b"100644", b"100755"

_INHERITED = ("PATH", "HOME", "SYSTEMROOT")
_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_NO_LAZY_FETCH": "1",
    # Older Gits lack the variable above, and this list outranks the repo's settings.
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_FLUSH": "1",
    "LC_ALL": "C",
}
_OPTIONS = ("--no-pager", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")


def object_hasher(object_format: str, kind: bytes, size_bytes: int) -> "hashlib._Hash":
    """Gives an object's id once it has had the object's content."""
    algorithm = hashlib.sha256 if object_format == "sha256" else hashlib.sha1
    return algorithm(b"%s %d\0" % (kind, size_bytes), usedforsecurity=False)


def object_id(object_format: str, kind: bytes, content: bytes) -> bytes:
    hasher = object_hasher(object_format, kind, len(content))
    hasher.update(content)
    return hasher.digest()


class GitFailed(Refusal):
    """Git ended with an error, whose words are in `said`."""

    def __init__(self, directory: str, said: bytes) -> None:
        self.said = shorten(" ".join(said.decode(errors="replace").split()), 500)
        message = f"Git cannot read {directory}: {self.said or 'it ended without a message'}"
        super().__init__(
            Reason.WORLD_UNREADABLE,
            clean(f"{message}. Repair the repository, or start the daemon with a newer Git."),
        )


class Conversation:
    """A Git command that answers each request on its standard input."""

    def __init__(self, requests: IO[bytes], answers: IO[bytes]) -> None:
        self._requests = requests
        self._answers = answers

    def ask(self, requests: Sequence[bytes]) -> Iterator[int]:
        """Send the requests, and yield each one's position when its answer is next to be read."""
        start = 0
        while start < len(requests):
            end, size_bytes = start + 1, len(requests[start])
            while (
                end < len(requests) and (size_bytes := size_bytes + len(requests[end])) < PIPE_BYTES
            ):
                end += 1
            self._requests.write(b"".join(requests[start:end]))
            self._requests.flush()
            yield from range(start, end)
            start = end

    def read(self, size_bytes: int) -> bytes:
        if len(data := self._answers.read(size_bytes)) != size_bytes:
            raise EOFError
        return data

    def field(self, end: bytes) -> bytes:
        data = b""
        while not data.endswith(end):
            waiting = self._answers.peek()  # type: ignore[attr-defined]
            data += self.read(waiting.find(end) + 1 or len(waiting) or 1)
        return data[:-1]


@dataclass(frozen=True)
class Git:
    """Starts Git on one repository."""

    # Naming both places spares Git its search, its owner check and the repo's `core.worktree`.
    directory: str
    work_tree: str | None = None

    def run(self, *arguments: str, absent_code: int = 0) -> bytes:
        """The command's output. `absent_code` is an exit code that only means "nothing found"."""
        with self._started(arguments, {}, subprocess.PIPE) as process:
            output, said = process.communicate()
        if process.returncode not in (0, absent_code):
            raise GitFailed(self.work_tree or self.directory, said)
        return output

    @contextlib.contextmanager
    def talk(self, *arguments: str, env: Mapping[str, str] | None = None) -> Iterator[Conversation]:
        with tempfile.TemporaryFile() as said, self._started(arguments, env or {}, said) as process:
            assert process.stdin
            assert process.stdout
            try:
                yield Conversation(process.stdin, process.stdout)
            except (EOFError, BrokenPipeError) as error:
                said.seek(0)
                raise GitFailed(self.work_tree or self.directory, said.read(4096)) from error
            finally:
                process.kill()
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.close()

    @contextlib.contextmanager
    def _started(
        self, arguments: Sequence[str], env: Mapping[str, str], errors: int | IO[bytes]
    ) -> Iterator["subprocess.Popen[bytes]"]:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        untrusted = Untrusted(self.work_tree or self.directory)
        inherited["PATH"] = untrusted.search_path()
        place = f"--work-tree={self.work_tree}" if self.work_tree else "--bare"
        git = git_command(self.work_tree or self.directory, untrusted)
        process = subprocess.Popen(
            [*git, *_OPTIONS, f"--git-dir={self.directory}", place, *arguments],
            cwd=self.work_tree or self.directory,
            env={**inherited, **_VARIABLES, **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
        )
        watchdog = threading.Timer(LIMITS.git_s, process.kill)
        watchdog.daemon = True
        with process:
            watchdog.start()
            try:
                yield process
            finally:
                watchdog.cancel()
