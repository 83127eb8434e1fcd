"""Accepting worlds without a daemon around it."""

import os
import time

import pytest

from cloche.core.errors import Refusal
from cloche.store.cache import Cache
from cloche.store.stamps import FINE_TICK_NS, SECOND_NS
from cloche.store.store import Store
from cloche.worlds.checkouts import Checkouts
from tests.support import git


class Acceptor:
    def __init__(self, home, watches=None):
        self.home, self.watches = home, watches
        self.open()

    def open(self):
        self.cache = Cache(self.home / "cache.sqlite")
        self.store = Store(self.home / "store", self.cache, None)
        self.checkouts = Checkouts(self.store, self.cache, self.watches)

    def close(self):
        self.checkouts.close()
        self.store.close()
        self.cache.close()

    def __call__(self, directory, rev="", include=(), global_ignore="", with_git=False):
        options = {"rev": rev, "include": include, "global_ignore": global_ignore}
        return self.checkouts.snapshot(str(directory), **options, with_git=with_git)

    def refusal(self, reason, *arguments, **options):
        with pytest.raises(Refusal) as caught:
            self(*arguments, **options)
        assert caught.value.reason == reason
        return str(caught.value)

    def not_installed(self, *arguments):
        message = self(*arguments).not_installed
        assert message
        return message

    def matches_head(self, checkout):
        """The working tree and HEAD are one world, with the ids that Git gives."""
        on_disk = self(checkout)
        assert on_disk.world.git_tree == git(checkout, "rev-parse", "HEAD^{tree}")
        assert on_disk.world.base_commit == git(checkout, "rev-parse", "HEAD")
        assert self(checkout, "HEAD") == on_disk
        return on_disk


def contents(tree):
    return {path: os.fsdecode(tree.read(path)) for path, _ in tree.walk()}


def commit(checkout):
    git(checkout, "add", "--all")
    git(checkout, "commit", "--allow-empty", "--message", "more")


def let_the_clock_tick():
    time.sleep(2 * FINE_TICK_NS / SECOND_NS)


def fingerprint(directory):
    return {
        path: (status.st_mtime_ns, status.st_ctime_ns, status.st_size)
        for path in (directory, *directory.rglob("*"))
        if (status := path.lstat())
    }
