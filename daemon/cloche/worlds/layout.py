"""Finding a repository on the disk, without starting Git."""

import os

from cloche.core.errors import Reason, Refusal
from cloche.core.text import clean
from cloche.worlds.confinement import allows, checked, reading, real

_POINTER_BYTES = 8192


def read_pointer(path: str) -> str:
    """The text of one of Git's one-line files. Empty when there is no such file."""
    if not os.path.isfile(checked(path)):
        return ""
    with reading(path) as file:
        return os.fsdecode(file.read(_POINTER_BYTES).rstrip(b"\r\n"))


def common_directory(git_directory: str) -> str:
    """Where the objects are. A linked worktree shares them with the main one."""
    pointer = read_pointer(f"{git_directory}/commondir")
    return real(os.path.join(git_directory, pointer)) if pointer else git_directory


def is_git_directory(path: str) -> bool:
    if not os.path.isfile(checked(f"{path}/HEAD")):
        return False
    common = common_directory(path)
    return all(os.path.isdir(checked(f"{common}/{name}")) for name in ("objects", "refs"))


def git_directory_of(checkout: str) -> str | None:
    """The Git directory of the checkout whose root is exactly here."""
    path = f"{checkout}/.git"
    if pointer := read_pointer(path):
        path = real(os.path.join(checkout, pointer.removeprefix("gitdir: ")))
    return path if is_git_directory(path) else None


def not_a_repository(problem: str) -> Refusal:
    return Refusal(Reason.NOT_A_REPOSITORY, clean(problem))


def locate(directory: str) -> tuple[str, str]:
    """The root of the checkout or bare repository that holds `directory`, and its place there."""
    if not os.path.isabs(directory) or not os.path.isdir(checked(directory)):
        raise not_a_repository(f"{directory!r} is not the absolute path of a directory.")
    root = start = real(directory)
    while not git_directory_of(root):
        if os.path.isfile(f"{root}/.git"):
            raise not_a_repository(
                f"{root}/.git points to no Git repository. If it was moved, run "
                "`git worktree repair` or `git submodule update`."
            )
        if is_git_directory(root):
            return root, ""
        root, child = os.path.dirname(root), root
        if root == child or not allows(root):
            raise not_a_repository(
                f"{start} is not in a Git repository. Run `git init` in the project's root."
            )
    return root, start[len(root) :].replace(os.sep, "/").lstrip("/")
