"""Accepting a checkout, or one of its commits, as a world with its dependencies."""

import errno
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from cloche.core.borrowed import bounded
from cloche.core.errors import Reason, Refusal
from cloche.core.groups import Trees
from cloche.core.limits import LIMITS
from cloche.core.text import clean
from cloche.store.cache import Cache
from cloche.store.nodes import EMPTY
from cloche.store.store import Store
from cloche.store.trees import Tree
from cloche.v1 import dispatch_pb2 as pb
from cloche.worlds import confinement, layout, yarn
from cloche.worlds.borrowing import Borrower
from cloche.worlds.commit import Commits
from cloche.worlds.dependencies import LOCKFILES, NODE_MODULES, installed_for, lockfile_digest
from cloche.worlds.git import Git
from cloche.worlds.git_directory import GitDirectories
from cloche.worlds.includes import Includes, add_included, check_includes
from cloche.worlds.lenders import Lender
from cloche.worlds.linked_packages import LinkedPackages
from cloche.worlds.plug_n_play import Installs
from cloche.worlds.roles import Rules
from cloche.worlds.sentry import Place
from cloche.worlds.siblings import Siblings
from cloche.worlds.watcher import Watcher
from cloche.worlds.working_tree import WorkingTree

# Stamps are saved after a pause. It is short when reading this many files again would hurt, and
# then ends while the run waits for its first sandbox.
SAVE_DELAY_S, SAVE_SOON_S = 2.0, 0.3
SAVE_SOON_FILES = 1_000


@dataclass(frozen=True)
class Snapshot:
    """A world and its dependencies, both in the store."""

    # This is the checkout's root, as a real path.
    workspace: str
    # This is the caller's directory in the world.
    place: str
    world: pb.World
    dependencies: pb.Dependencies
    source: Tree
    installed: Tree
    # These paths of the checkout are ignored.
    left_out: tuple[str, ...] = ()
    # This is zero unless it is a world that was accepted before, and not read now.
    epoch: int = 0
    git: pb.GitDirectory | None = None
    # As in a dispatch.
    not_installed: str = ""

    @property
    def trees(self) -> Trees:
        return self.source.digest, self.installed.digest, self.git.manifest if self.git else EMPTY


@dataclass
class _Checkout:
    commits: Commits
    git_directories: GitDirectories
    installs: Installs
    lock: threading.Lock = field(default_factory=threading.Lock)
    tree: WorkingTree | None = None
    # It was last read by these. Other rules would have all of it looked at again.
    rules: Rules | None = None
    saver: threading.Timer | None = None
    # This many calls use it or wait for it.
    users: int = 0
    used_s: float = 0
    has_watches: bool = True

    @property
    def files(self) -> int:
        return tree.files if (tree := self.tree) else 0

    def give_up_watches(self) -> None:
        with self.lock:
            if self.tree:
                self.tree.sentry.give_up_watches(self.tree.top)

    def save(self) -> None:
        with self.lock:
            self.saver = None
            if self.tree:
                self.tree.save()

    @contextmanager
    def released_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        if self.saver:
            self.saver.cancel()
        if tree := self.tree:
            self.tree = self.saver = None
            tree.close()
            tree.save()


def _git_of(workspace: str) -> Git:
    git_directory = layout.git_directory_of(workspace)
    return Git(git_directory, workspace) if git_directory else Git(workspace)


def _git_directory(checkout: _Checkout, snapshot: Snapshot, rev: str) -> pb.GitDirectory | None:
    world = snapshot.world
    # The rules that ignore these may be the host's, which stay there.
    included = (re.sub(r"[\\*?[ ]", r"\\\g<0>", f"/{path}") for path in world.included)
    ignored = NODE_MODULES, *yarn.IGNORED, *included
    if not rev:
        assert checkout.tree
        return checkout.git_directories.of_checkout(checkout.tree.top.repository, ignored)
    git, commit = _git_of(snapshot.workspace), world.base_commit
    return checkout.git_directories.of_commit(git, world.object_format, commit, rev, ignored)


class Checkouts:
    """Blocking and thread-safe. It remembers the checkouts that were used last."""

    def __init__(self, store: Store, cache: Cache, watches: int | None = None) -> None:
        self._store = store
        self._cache = cache
        self._watcher = Watcher[Place](watches)
        self._lock = threading.Lock()
        self._held: dict[tuple[str, object], _Checkout] = {}

    def close(self) -> None:
        with self._lock:
            held, self._held = self._held, {}
        for checkout in held.values():
            with checkout.lock:
                checkout.release()
        self._watcher.close()

    def locate(self, directory: str) -> tuple[str, str]:
        """The checkout's root, and the place of `directory` in it."""
        return layout.locate(directory)

    def snapshot(
        self,
        directory: str,
        *,
        rev: str,
        include: Sequence[str],
        global_ignore: str,
        with_git: bool = False,
        for_gate: bool = False,
    ) -> Snapshot:
        """The working tree, or the commit that `rev` names. All of it is durable on return.

        A gate borrows from no worktree but the main one.
        """
        workspace, place = layout.locate(directory)
        rules = Rules(check_includes(workspace, include), global_ignore)
        try:
            with self._using(workspace) as checkout:
                snapshot = self._snapshot(checkout, workspace, place, rev, rules)
                if with_git:
                    snapshot = replace(snapshot, git=_git_directory(checkout, snapshot, rev))
            # No checkout is locked while another is read, since two may borrow from each other.
            return self._with_borrowed(snapshot, global_ignore, bool(rev), for_gate)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            message = f"Cannot read {error.filename or workspace}: {error.strerror}."
            advice = "Make it readable to the daemon's user, or have Git ignore it."
            if isinstance(error, ChildProcessError):
                advice = "Run again. If the system killed it, give the daemon more memory."
            raise Refusal(Reason.WORLD_UNREADABLE, clean(f"{message} {advice}")) from error

    @contextmanager
    def _using(self, workspace: str) -> Iterator[_Checkout]:
        checkout = self._take(workspace)
        try:
            with checkout.lock:
                yield checkout
                self._store.sync()
                self._save_soon(checkout)
        finally:
            self._give_back(checkout)

    def _with_borrowed(
        self, snapshot: Snapshot, global_ignore: str, is_commit: bool, for_gate: bool
    ) -> Snapshot:
        root = snapshot.workspace
        if not (git_directory := layout.git_directory_of(root)):
            return snapshot
        borrower = Borrower(
            self._store,
            (root, snapshot.source, snapshot.installed),
            Siblings(root, git_directory, only_main=for_gate),
            lambda other: self._lender(other, global_ignore),
            self._linked_packages,
            is_commit=is_commit,
        )
        borrower.borrow()
        snapshot = replace(snapshot, not_installed=borrower.not_installed(snapshot.place))
        if not (borrowed := bounded(borrower.borrowed)):
            return snapshot
        self._store.sync()
        if is_commit and (of_commit := lockfile_digest(snapshot.source)):
            # They were chosen by the commit's lockfile, which need not be the checkout's.
            snapshot.dependencies.lockfile_digest = of_commit
        snapshot.dependencies.manifest = borrower.installed.digest
        snapshot.dependencies.borrowed.CopyFrom(borrowed)
        return replace(snapshot, installed=borrower.installed)

    def _lender(self, root: str, global_ignore: str) -> Lender:
        with self._using(root) as checkout:
            rules = checkout.rules or Rules(Includes(), global_ignore)
            # An install that began during a scan may leave its old record, beside half its files.
            for _ in range(LIMITS.read_attempts):
                before = checkout.tree and checkout.tree.top.installed.digest
                snapshot = self._snapshot(checkout, root, "", "", rules)
                assert checkout.tree
                if (top := checkout.tree.top).installed.digest == before:
                    return Lender(root, snapshot.source, snapshot.installed, top.repository.tracked)
        raise Refusal(Reason.WORLD_UNREADABLE, "its install keeps changing")

    def _linked_packages(self, directory: str) -> Tree:
        # The slash keeps it apart from a checkout that has the same path.
        with self._using(f"{directory}/") as held:
            if not isinstance(held.tree, LinkedPackages):
                held.tree = LinkedPackages(directory, self._store, self._cache, self._watcher)
            with held.released_on_error():
                return held.tree.read()

    def _snapshot(
        self, checkout: _Checkout, workspace: str, place: str, rev: str, rules: Rules
    ) -> Snapshot:
        store = self._store
        git_directory = layout.git_directory_of(workspace)
        if not git_directory and (not rev or rules.includes.asked):
            raise layout.not_a_repository(
                f"{workspace} is a bare repository, with no files to run or include. "
                "Name a commit with --rev."
            )
        world = pb.World(included=rules.includes.asked)
        dependencies = pb.Dependencies()
        source = installed = store.tree(EMPTY)
        commit = checkout.commits.read(_git_of(workspace), rev) if rev else None
        if git_directory:
            tree = self._refresh(checkout, workspace, git_directory, rules)
            top = tree.top
            world.empty_directories.extend(() if commit else tree.empty_directories())
            source = store.tree(top.source.store(store.nodes).digest)
            installed = store.tree(top.installed.store(store.nodes).digest)
            world.object_format = top.repository.object_format
            world.base_commit, world.git_tree = top.repository.commit, top.git_tree().hex()
            lockfiles = (top.files[name].entry for name in LOCKFILES if name in top.files)
            dependencies.lockfile_digest = next((each.digest for each in lockfiles if each), "")
        if commit:
            world.object_format, world.base_commit, world.git_tree, manifest = commit
            on_disk, source = (
                source,
                add_included(store, store.tree(manifest), source, rules.includes),
            )
            if git_directory:
                tracked = top.repository.tracked
                installed = installed_for(store, source, on_disk, installed, tracked, rev)
        hooked = {"", *(checkout.tree.with_yarn_hook() if checkout.tree else ())}
        source, installed = checkout.installs.completed(hooked, source, installed)
        world.manifest, dependencies.manifest = source.digest, installed.digest
        left_out = checkout.tree.left_out() if checkout.tree else ()
        return Snapshot(workspace, place, world, dependencies, source, installed, left_out)

    def _refresh(
        self, checkout: _Checkout, workspace: str, git_directory: str, rules: Rules
    ) -> WorkingTree:
        if checkout.tree is None:
            checkout.tree = WorkingTree(
                workspace, git_directory, self._store, self._cache, self._watcher
            )
        with checkout.released_on_error():
            checkout.tree.refresh(rules)
        checkout.rules = rules
        return checkout.tree

    def _save_soon(self, checkout: _Checkout) -> None:
        if checkout.tree and (files := checkout.tree.unsaved_files) and checkout.saver is None:
            delay_s = SAVE_SOON_S if files >= SAVE_SOON_FILES else SAVE_DELAY_S
            checkout.saver = threading.Timer(delay_s, checkout.save)
            checkout.saver.daemon = True
            checkout.saver.start()

    def _take(self, workspace: str) -> _Checkout:
        key = workspace, confinement.roots()
        with self._lock:
            given = self._store, self._cache
            checkout = self._held.pop(key, None) or _Checkout(
                Commits(*given), GitDirectories(*given), Installs(*given, workspace)
            )
            self._held[key] = checkout
            checkout.users += 1
            return checkout

    def _give_back(self, checkout: _Checkout) -> None:
        with self._lock:
            checkout.users -= 1
            checkout.used_s, checkout.has_watches = time.monotonic(), True
            surplus = self._take_surplus()
            lenders = []
            if (tree := checkout.tree) and tree.sentry.wants_watches:
                lenders = [each for each in self._idle(LIMITS.watch_idle_s) if each.has_watches]
            for lender in lenders:
                lender.has_watches = False
        for old in surplus:
            with old.lock:
                old.release()
        for lender in lenders:
            lender.give_up_watches()

    def _idle(self, idle_s: float) -> list[_Checkout]:
        """The least recently used comes first, and the last one used is never idle."""
        before_s = time.monotonic() - idle_s
        others = list(self._held.values())[:-1]
        return [each for each in others if not each.users and each.used_s <= before_s]

    def _take_surplus(self) -> list[_Checkout]:
        """Checkouts that take turns all stay, since coming back to one would scan it again."""
        surplus: list[_Checkout] = []
        files = sum(each.files for each in self._held.values())
        for idle_s, most in ((LIMITS.checkout_idle_s, LIMITS.idle_files), (0, LIMITS.held_files)):
            for old in self._idle(idle_s):
                if files > most or len(self._held) > LIMITS.held_checkouts:
                    self._held = {key: each for key, each in self._held.items() if each is not old}
                    surplus.append(old)
                    files -= old.files
        return surplus
