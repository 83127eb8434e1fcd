"""Real Git, asked in a copy of a world, answers as it does in the checkout."""

import contextlib
import os
import subprocess
import time
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cloche.core.groups import NO_GIT
from cloche.core.limits import LIMITS
from cloche.store.nodes import EMPTY
from cloche.worlds import git_directory
from cloche.worlds.git_formats import public_url
from cloche_sandbox.job import Job
from cloche_sandbox.world import copy_world
from tests.support import git, write
from tests.worlds.accepting import commit, fingerprint, let_the_clock_tick

FILES = {"a.js": "aaa", "src/b.js": "bbb", "src/é c.js": "", ".gitignore": "dist\n"}
OF_HEAD = (
    *("rev-parse HEAD", "rev-parse --abbrev-ref HEAD", "ls-files --stage", "diff-index HEAD --"),
    *("status --porcelain", "diff HEAD", "show -s", "rev-list --count HEAD"),
    *("describe --tags --always --dirty", "log --format=%s -- src"),
)


def take(accept, checkout, rev="", include=()):
    return accept(checkout, rev, include, with_git=True)


@pytest.fixture
def frozen(accept, tmp_path_factory):
    def copy(checkout, **options):
        view = accept.store.view(*map(accept.store.tree, take(accept, checkout, **options).trees))
        world = tmp_path_factory.mktemp("world")
        copy_world(Job(view.layers, view.changes, b"", 0), str(world), None)
        return world

    return copy


def answers(directory, questions=OF_HEAD):
    return {question: git(directory, *question.split()) for question in questions}


def test_git_answers_as_in_the_checkout_through_each_change(repo, frozen):
    checkout = repo(FILES | {"gone.js": "gone"})
    git(checkout, "tag", "--annotate", "--message", "one", "v1")
    git(checkout, "rm", "gone.js")
    write(checkout, {"new.js": "new", ".git/info/exclude": "node_modules\n"})
    (checkout / "link").symlink_to("a.js")
    commit(checkout)
    write(checkout, {"node_modules/m/i.js": "m", "dist/x": "x"})
    changes = (
        lambda: None,
        # An edit of the same size, where no time tells of it.
        lambda: write(checkout, {"a.js": "zzz", "untracked.js": "", "staged.js": "s"}),
        lambda: git(checkout, "add", "staged.js", "a.js"),
        lambda: git(checkout, "add", "--intent-to-add", "untracked.js"),
        lambda: git(checkout, "switch", "--create", "feature/x"),
        lambda: commit(checkout),
        lambda: git(checkout, "tag", "app/v2"),
        lambda: git(checkout, "checkout", "--detach", "HEAD~1"),
    )
    for change in changes:
        change()
        git(checkout, "status")
        world = frozen(checkout, include=["dist"])
        assert answers(world) == answers(checkout)
    assert git(world, "rev-parse", "--show-toplevel") == str(world)
    write(world, {"a.js": "yyy"})
    commit(world)
    assert git(world, "show", "HEAD:a.js") == "yyy"


def worktree(checkout):
    git(checkout, "worktree", "add", "-b", "side", other := checkout.with_name("linked"))
    return other


def sparse(checkout):
    git(checkout, "sparse-checkout", "set", "--cone", "--sparse-index", "other")
    return checkout


def shallow(checkout):
    git(checkout, "clone", "--depth=1", f"file://{checkout}", other := checkout.with_name("cut"))
    return other


def partial(checkout):
    git(checkout, "config", "uploadpack.allowFilter", "true")
    git(checkout, "clone", "--filter=blob:none", f"file://{checkout}", "../part")
    return checkout.with_name("part")


def with_submodule(checkout):
    git(checkout, "-c", "protocol.file.allow=always", "submodule", "add", checkout, "inner")
    commit(checkout)
    return checkout


def converted(checkout):
    git(checkout, "clone", "-c", "core.autocrlf=true", ".", other := checkout.with_name("crlf"))
    return other


def conflicted(checkout):
    git(checkout, "switch", "--create", "other", "HEAD~1")
    write(checkout, {"lines": "other\n"})
    commit(checkout)
    with pytest.raises(AssertionError):
        git(checkout, "merge", "main")
    return checkout


def split(checkout):
    git(checkout, "update-index", "--split-index", "--index-version", "4")
    return checkout


@pytest.mark.parametrize(
    "shape", [worktree, sparse, shallow, partial, with_submodule, converted, conflicted, split]
)
def test_each_shape_of_checkout(repo, frozen, shape):
    checkout = repo(FILES)
    write(checkout, {"lines": "one\ntwo\n"})
    commit(checkout)
    checkout = shape(checkout)
    git(checkout, "status")
    before, world = fingerprint(checkout), frozen(checkout)
    assert fingerprint(checkout) == before
    assert answers(world) == answers(checkout)


def test_reftable_and_sha256(tmp_path, frozen, new_git):
    git(tmp_path, "init", "--ref-format=reftable", "--object-format=sha256", "-b", "trunk", "new")
    write(checkout := tmp_path / "new", FILES)
    commit(checkout)
    assert answers(frozen(checkout)) == answers(checkout)


def test_a_branch_with_no_commit(repo, frozen):
    checkout = repo(FILES, commit=False)
    git(checkout, "add", "a.js")
    questions = "symbolic-ref HEAD", "status --porcelain", "diff --cached"
    assert answers(frozen(checkout), questions) == answers(checkout, questions)


def test_a_commit_is_as_a_new_clone_has_it(repo, frozen, accept, tmp_path):
    checkout = repo(FILES)
    git(checkout, "branch", "old")
    git(checkout, "clone", ".", clone := tmp_path / "clone", "--branch", "old")
    git(checkout, "clone", "--bare", ".", bare := tmp_path / "bare.git")
    write(checkout, {"a.js": "later"})
    commit(checkout)
    first = git(checkout, "rev-parse", "old")
    assert answers(frozen(checkout, rev="old")) == answers(clone)
    assert answers(frozen(bare, rev="old")) == answers(clone)
    git(clone, "checkout", "--detach")
    assert answers(frozen(checkout, rev=first)) == answers(clone)
    assert take(accept, checkout, first).git.commit == first
    git(checkout, "rm", "--cached", "a.js")
    assert take(accept, checkout).git.commit == ""


def test_nothing_else_of_the_repository_enters(repo, frozen):
    checkout = repo(FILES | {"key": "SECRET of an earlier commit"})
    git(checkout, "rm", "key")
    commit(checkout)
    write(checkout, {"a.js": "SECRET of a stash"})
    git(checkout, "stash", "push", "--message", "SECRET")
    git(checkout, "branch", "SECRET")
    git(checkout, "remote", "add", "origin", "https://SECRET:SECRET@example.invalid/o/r.git?SECRET")
    git(checkout, "remote", "add", "local", "/home/SECRET/r")
    for key in ("http.extraHeader", "user.email", "alias.x", "remote.origin.pushurl", "core.pager"):
        git(checkout, "config", key, "SECRET")
    write(checkout, {".git/hooks/pre-commit": "SECRET", ".git/info/exclude": "SECRET"})
    world = frozen(checkout)
    assert (
        git(world, "remote", "--verbose").split()[1::3] == ["https://example.invalid/o/r.git"] * 2
    )
    every = "git", "cat-file", "--batch-all-objects", "--batch"
    objects = subprocess.run(every, cwd=world, capture_output=True, check=True).stdout
    files = [path for path in (world / ".git").rglob("*") if path.is_file()]
    assert b"aaa" in objects
    assert b"SECRET" not in b"".join([objects, *(bytes(p) + p.read_bytes() for p in files)])


@given(
    st.sampled_from(["https://", "ssh://", "", "ext::", "file://"]),
    st.lists(st.sampled_from(["SECRET", "git", ":", "@", "%40", "/", "#", "?", " ", '"', "\n"])),
    st.sampled_from(["host/o/r", "host:o/r", "host:22/o/r?a=SECRET", "host/o/r#SECRET"]),
)
@example("https://", ["SECRET", "/", "SECRET"], "host/o/r")
@example("https://", ["SECRET", "/", "?"], "host/o/r")
def test_no_credential_is_left_in_an_address(scheme, user, rest):
    url = public_url(f"{scheme}{''.join(user)}@{rest}")
    assert not any(word in url for word in ("SECRET", '"', "\n", " "))


@pytest.mark.parametrize("url", ["git@host.example:o/r.git", "ssh://git@host:22/r", "https://h/r"])
def test_a_plain_address_is_kept(url):
    assert public_url(url) == url


def test_history_and_content_are_bounded(repo, frozen, monkeypatch):
    limits = LIMITS._replace(history_commits=2, git_blobs=4, git_blob_bytes=100)
    monkeypatch.setattr(git_directory, "LIMITS", limits)
    checkout = repo(FILES | {"large": "x" * 200})
    git(checkout, "switch", "--create", "side")
    commit(checkout)
    git(checkout, "switch", "main")
    for number in range(4):
        write(checkout, {"a.js": str(number)})
        commit(checkout)
    git(checkout, "merge", "--no-edit", "side")
    world = frozen(checkout)
    assert git(world, "rev-parse", "--is-shallow-repository") == "true"
    assert 3 <= int(git(world, "rev-list", "--count", "HEAD")) <= 5
    questions = "show -s", "status --porcelain", "ls-files", "show HEAD:a.js"
    assert answers(world, questions) == answers(checkout, questions)
    for path in ("large", "src/b.js"):
        with pytest.raises(AssertionError, match="bad"):
            git(world, "show", f"HEAD:{path}")


def test_an_edit_starts_no_process_and_a_refresh_changes_nothing(repo, accept, monkeypatch):
    checkout = repo(FILES)
    let_the_clock_tick()
    first = take(accept, checkout).git
    os.utime(checkout / "a.js", (5, 5))
    git(checkout, "status")
    accept.close()
    (accept.home / "cache.sqlite").unlink()
    accept.open()
    let_the_clock_tick()
    assert take(accept, checkout).git == first
    write(checkout, {"a.js": "edited"})
    monkeypatch.delattr(subprocess, "Popen")
    assert take(accept, checkout).git == first


def test_a_history_that_cannot_be_read_costs_only_the_git_directory(repo, accept):
    checkout = repo(FILES)
    blob = git(checkout, "rev-parse", "HEAD:a.js")
    (checkout / ".git/objects" / blob[:2] / blob[2:]).unlink()
    snapshot = take(accept, checkout)
    assert (snapshot.source.read("a.js"), snapshot.git) == (b"aaa", None)
    assert snapshot.trees[2] == NO_GIT == EMPTY


def test_a_failure_of_git_is_not_remembered_for_long(repo, accept, tmp_path, monkeypatch):
    checkout = repo(FILES)
    git(checkout, "tag", "--annotate", "--message", "one", "v1")
    let_the_clock_tick()

    @contextlib.contextmanager
    def without(name):
        git_id = git(checkout, "rev-parse", name)
        path = checkout / ".git/objects" / git_id[:2] / git_id[2:]
        path.rename(tmp_path / "aside")
        yield
        (tmp_path / "aside").rename(path)

    with without("v1"):
        untagged = take(accept, checkout).git
    with without("HEAD:a.js"):
        assert take(accept, checkout).git is None
    assert take(accept, checkout).git not in (None, untagged)
    commit(checkout)
    let_the_clock_tick()
    monkeypatch.setattr(git_directory, "LIMITS", LIMITS._replace(git_rest_s=3600))
    with without("HEAD:src"):
        assert take(accept, checkout).git is take(accept, checkout).git is None
    assert take(accept, checkout).git is None
    later_s = time.monotonic() + 3601
    monkeypatch.setattr(git_directory, "time", SimpleNamespace(monotonic=lambda: later_s))
    assert take(accept, checkout).git


def test_a_branchs_name_cannot_leave_the_git_directory(repo, accept):
    checkout = repo(FILES)
    write(checkout, {".git/HEAD": "ref: refs/heads/../../../../outside\n"})
    paths = [path for path, _ in accept.store.tree(take(accept, checkout).trees[2]).entries()]
    assert "HEAD" in paths
    assert not [path for path in paths if ".." in path]
