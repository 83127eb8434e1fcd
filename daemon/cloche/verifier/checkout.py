"""What a gate's own checkout says: a commit's tree, its install, and its base."""

import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from cloche.core.errors import Reason, Refusal
from cloche.store.cache import Cache
from cloche.store.store import Store
from cloche.verifier.policy import Policy
from cloche.verifier.rules import Expected
from cloche.worlds.checkouts import Checkouts
from cloche.worlds.git import Git
from cloche.worlds.installs import install_digest
from cloche.worlds.layout import git_directory_of, locate


def expected_in(directory: str, rev: str | None, policy: Policy) -> Expected:
    if rev is None and not policy.base:
        return Expected()
    root, _ = locate(directory)
    git = Git(git_directory_of(root) or root)

    def resolve(name: str, kinds: str = "^{commit}") -> str:
        arguments = "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}{kinds}"
        if found := git.run(*arguments, absent_code=1).strip():
            return found.decode()
        message = f"{name!r} is not a commit of {root}. Fetch it first."
        raise Refusal(Reason.REVISION_UNKNOWN, message)

    bases = [resolve(policy.base)] if policy.base else []
    if rev is None:
        return Expected(bases=tuple(bases))
    commit = resolve(rev)
    if bases:
        # A branch has not removed the tests that its base has gained since it forked.
        bases += git.run("merge-base", commit, bases[0], absent_code=1).decode().split()
    expected = Expected(resolve(commit, "^{tree}"), bases=tuple(bases), commit=commit)
    if policy.dependencies or policy.allow.any_dependencies:
        return expected
    try:
        return replace(expected, installs=_installs(root, commit, commit == _head(git)))
    except Refusal as refusal:
        if refusal.reason not in (Reason.LOCKFILE_MISMATCH, Reason.OBJECT_MISSING):
            raise
        return replace(expected, why_no_install=str(refusal).rstrip("."))


def _head(git: Git) -> str:
    return git.run("rev-parse", "--verify", "--quiet", "HEAD", absent_code=1).strip().decode()


def _installs(root: str, commit: str, is_checked_out: bool) -> tuple[str, ...]:
    """The dependencies are read as a daemon reads them, into a store that is thrown away."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cloche-verify-")))
        cache = stack.enter_context(closing(Cache(scratch / "cache.sqlite")))
        store = stack.enter_context(
            closing(Store(scratch / "store", cache, None, has_layers=False))
        )
        checkouts = stack.enter_context(closing(Checkouts(store, cache, watches=0)))
        read = partial(checkouts.snapshot, root, include=(), global_ignore="", for_gate=True)
        try:
            snapshot = read(rev=commit)
        except Refusal as refusal:
            # A gate need not fetch the commit's large files or submodules.
            if refusal.reason is not Reason.OBJECT_MISSING or not is_checked_out:
                raise
            snapshot = read(rev="")
        return install_digest(snapshot.installed), snapshot.installed.digest
