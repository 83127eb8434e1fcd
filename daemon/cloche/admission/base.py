"""What runs on the commit of `RunOptions.base`: the same selection, as far as the commit has it."""

import posixpath
import time
from collections.abc import Iterable

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.records import sha256
from cloche.plans import names
from cloche.reuse.keys import dispatch_key
from cloche.store.trees import Tree, join
from cloche.v1.dispatch_pb2 import FrozenDispatch, Selection
from cloche.v1.service_pb2 import DispatchRequest
from cloche.worlds import globs
from cloche.worlds.checkouts import Snapshot
from cloche.worlds.uploads import UPLOADED

# Runs on a base have their own workspace, and so leave the epoch and the last run of ours alone.
BASE_SUFFIX = " (base)"

# These write files or end a run early. A shard of the commit would have other files than ours.
_NOT_ON_THE_BASE = ("base", "bail", "shard", "shards", "update_snapshots", "outputs")


class NothingSelected(Exception):
    """The commit has none of the files that were named."""


def check_base(request: DispatchRequest, dispatch: FrozenDispatch) -> None:
    table = (
        (
            dispatch.workspace.startswith(UPLOADED),
            "--base needs the checkout's history, which an upload lacks. Use this host's daemon.",
        ),
        (
            not dispatch.capabilities.archive,
            "--base reads the commit's tests from the archive, which this daemon has turned off.",
        ),
        (request.options.inspect_port, "--inspect runs a file once. Leave out --base."),
    )
    for applies, message in table:
        if applies:
            raise Refusal(Reason.INVALID_REQUEST, message)


def check_installed(commit: Snapshot, dispatch: FrozenDispatch) -> None:
    """Tests that fail there for want of packages would make each new failure look old."""
    if commit.not_installed and not dispatch.not_installed:
        message = (
            f"The tests cannot run on the base, {commit.world.base_commit[:12]}, since no checkout"
            " has its dependencies. Install them in a worktree of that commit, or leave out --base."
        )
        raise Refusal(Reason.NOT_INSTALLED, message)


def request_on(request: DispatchRequest, rev: str) -> DispatchRequest:
    asked = DispatchRequest()
    asked.CopyFrom(request)
    asked.rev, asked.remember, asked.use_accepted_world = rev, False, False
    asked.ClearField("pins")
    for name in _NOT_ON_THE_BASE:
        asked.options.ClearField(name)
    return asked


def narrow(selection: Selection, commit: Snapshot, compared: Tree) -> None:
    """Drops the names that are new since the commit. One that neither has may be built."""

    def has(tree: Tree, name: str) -> bool:
        directory, rest = names.from_root(commit, name)
        path = tree.resolve(join(directory, rest))
        return path is not None and bool(tree.entry(path) or globs.expand(tree, directory, rest))

    def kept(given: Iterable[str]) -> list[str]:
        old = [name for name in given if has(commit.source, name) or not has(compared, name)]
        return [_from_place(commit, name) for name in old]

    was_named = bool(selection.files or selection.patterns)
    selection.files[:], selection.patterns[:] = kept(selection.files), kept(selection.patterns)
    is_named = selection.files or selection.patterns
    if not is_named and (was_named or not commit.source.entry(commit.place)):
        raise NothingSelected


def _from_place(commit: Snapshot, name: str) -> str:
    if not posixpath.isabs(name):
        return name
    return posixpath.relpath(f"/{join(*names.from_root(commit, name))}", f"/{commit.place}")


def run_digest(dispatch: FrozenDispatch, request_digest: str) -> str:
    """Two runs on a base that have the same digest stand for each other, for a day at most."""
    day = int(time.time() // LIMITS.reuse_age_s)
    trees = dispatch.dependencies.manifest, dispatch.git.manifest
    worlds = dispatch.workspace, dispatch.world_digest, trees
    files = [file.path for group in dispatch.groups for file in group.files]
    which = files, *dispatch.unplanned.failed
    return sha256(repr((day, request_digest, dispatch_key(dispatch), worlds, which)).encode())
