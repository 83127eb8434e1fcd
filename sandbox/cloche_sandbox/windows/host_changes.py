"""All that a backend leaves on the host, journalled first so that a later one can undo it."""

import contextlib
import json
import os
import shutil
from pathlib import Path

from cloche_sandbox.job import SandboxError
from cloche_sandbox.windows import access
from cloche_sandbox.world import remove_tree


class HostChanges:
    """A directory, whose entries are named as their AppContainers are, and grants of host paths."""

    def __init__(self, journals: Path, volume: str) -> None:
        journals.mkdir(exist_ok=True)
        for journal in list(journals.iterdir()):
            _undo(journal)
        access.show_volume(volume)
        name = _new_name()
        # Directly in the volume's root, so that no directory of the user's must be opened up.
        self._directory = os.path.join(volume, name)
        self._path = journals / name
        self._journal = self._path.open("x")
        self._roots: dict[str, str] = {}
        self._readers: dict[str, str] = {}
        self._record("directory", self._directory)
        access.make_private_directory(self._directory)

    def close(self) -> None:
        self._journal.close()
        _undo(self._path)

    def new_directory(self) -> str:
        path = os.path.join(self._directory, _new_name())
        os.mkdir(path)
        return path

    def root(self, stored: str) -> str:
        """A copy, since a grant on the store's files would reach every link to them."""
        if stored not in self._roots:
            copy = self.new_directory()
            shutil.copytree(stored, copy, dirs_exist_ok=True, copy_function=_copy_program)
            self._roots[stored] = copy
        return self._roots[stored]

    def reader(self, path: str) -> str:
        """A capability that lets a sandbox read this path, and no other."""
        if path not in self._readers:
            sid = access.capability(_new_name())
            self._record("grant", path, sid)
            access.grant(path, sid, access.READ)
            self._readers[path] = sid
        return self._readers[path]

    def _record(self, *entry: str) -> None:
        print(json.dumps(entry), file=self._journal, flush=True)
        os.fsync(self._journal.fileno())


def remove_sandbox(private: str) -> None:
    access.delete_container(os.path.basename(private))
    remove_tree(private)


def _new_name() -> str:
    return f"cloche-{os.urandom(6).hex()}"


def _copy_program(source: str, target: str) -> None:
    """Windows finds a program by its extension."""
    bare = Path(target).parent.name == "bin" and not Path(target).suffix
    shutil.copyfile(source, f"{target}.exe" if bare else target)


def _undo(journal: Path) -> None:
    """A journal that cannot be undone in full stays for the next backend."""
    with contextlib.suppress(OSError, SandboxError):
        # Windows refuses this while the journal's owner has it open.
        journal = journal.rename(journal.with_name(_new_name()))
        # A last line with no end was cut short, before its deed.
        for line in reversed(journal.read_text().split("\n")[:-1]):
            match json.loads(line):
                case ["grant", path, sid] if os.path.lexists(path):
                    with contextlib.suppress(PermissionError, SandboxError):
                        access.revoke(path, sid)
                case ["directory", path] if os.path.lexists(path):
                    for name in os.listdir(path):
                        remove_sandbox(os.path.join(path, name))
                    os.rmdir(path)
        journal.unlink()
