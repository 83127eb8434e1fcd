"""An identity borrows dependencies only from within its roots, and learns nothing of the rest."""

import shutil

import pytest

import cloche
from cloche.core.identities import Identity
from cloche.worlds import confinement
from cloche.worlds.layout import git_directory_of
from cloche.worlds.siblings import Siblings
from tests.server.test_confinement import answer, link_to
from tests.support import NODES, git, make_repo, write
from tests.worlds.test_borrowing import INSTALL, SOURCE

LOADING = {"a.test.js": "require('dep/package.json'); require('node:test')('loads', () => {});"}


def a_worktree(main, tree, his):
    git(main, "worktree", "add", "--detach", his)


def a_link(main, tree, his):
    link_to(tree / "node_modules", his / "node_modules")


def a_lenders_link(main, tree, his):
    link_to(main / "node_modules", his / "node_modules")


def a_worktree_behind_a_link(main, tree, his):
    git(main, "worktree", "add", "--detach", moved := main.with_name(f"{main.name}-moved"))
    moved.rename(his)
    moved.symlink_to(his)


@pytest.mark.parametrize("point", [a_worktree, a_link, a_lenders_link, a_worktree_behind_a_link])
def test_another_identitys_install_makes_no_difference(site, alice, point):
    name = f"lending-{point.__name__}"
    main, his = make_repo(site.place("alice", name), SOURCE | LOADING), site.place("bob", name)
    git(main, "worktree", "add", "--detach", tree := site.place("alice", f"{name}-tree"))
    his.parent.mkdir(exist_ok=True)
    point(main, tree, his)
    write(his, INSTALL)
    # The local caller goes first, so that whatever it leaves in a cache is there to leak.
    local = cloche.connect(home=site.daemon.home.root, start=False)
    assert local.accept_world(workspace=str(tree)).dependencies.borrowed.lenders

    def refusal():
        with pytest.raises(cloche.Refusal) as caught:
            alice.test(tree, node=NODES[24])
        return caught.value.reason, str(caught.value), answer(alice, workspace=str(tree))

    before = refusal()
    assert (before[0], "bob" in str(before)) == ("NOT_INSTALLED", False)
    shutil.rmtree(his)
    assert refusal() == before


def test_sharing_a_git_directory_shows_no_other_checkout(repo):
    main = repo(SOURCE)
    hers, his = (str(main / ".trees" / name) for name in ("alice", "bob"))
    for tree in (hers, his):
        git(main, "worktree", "add", "--detach", tree)
    assert list(Siblings(hers, git_directory_of(hers))) == [str(main), his]
    with confinement.confined(Identity("alice", roots=(hers, f"{main}/.git")), None):
        assert list(Siblings(hers, git_directory_of(hers))) == []


def test_an_identity_borrows_within_its_roots_with_only_its_own_passes(site, alice):
    write(main := make_repo(site.place("alice", "lender"), SOURCE | LOADING), INSTALL)
    git(main, "worktree", "add", tree := site.place("alice", "borrower"))
    git(main, "worktree", "add", "--detach", his := site.place("bob", "borrower"))
    assert site.daemon.run(main).counts.passed == 1
    result = alice.test(tree, node=NODES[24])
    assert (result.counts.passed, result.counts.files_reused) == (1, 0)
    assert result.borrowed_dependencies.lenders == [str(main)]
    assert answer(site.connect(site.certs("bob")), workspace=str(his))[0] == "NOT_ALLOWED"
