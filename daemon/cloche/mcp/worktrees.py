"""Tells whether a run was of another worktree of the same repository."""

from contextlib import suppress

from cloche.client.upload import recorded_names
from cloche.core.errors import Refusal
from cloche.worlds.layout import common_directory, git_directory_of
from cloche.worlds.uploads import UPLOADED


def repository_of(checkout: str) -> str | None:
    """The directory that all of a repository's worktrees share."""
    with suppress(OSError, Refusal):
        if git_directory := git_directory_of(checkout):
            return common_directory(git_directory)
    return None


def is_worktree_of(repository: str | None, workspace: str) -> bool:
    """`workspace` is as a dispatch records it. A worktree that was removed is of no repository."""
    path = workspace.removeprefix(UPLOADED)
    return repository is not None and any(
        repository_of(root) == repository and workspace in recorded_names(root)
        for root in (path, path.rpartition("@")[0])
        if root
    )
