"""A checkout that points outside gets one answer, whether or not anything is there."""

import hashlib
import shutil

import pytest

import cloche
from cloche.core.identities import Identity
from cloche.worlds import confinement
from tests.support import NODES, PASSING, git, make_repo, write

SECRET = b"secret\n"
DIGEST = hashlib.sha256(SECRET).hexdigest()
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{DIGEST}\nsize 7\n"


def link_to(path, target):
    shutil.rmtree(path, ignore_errors=True)
    path.symlink_to(target)


def the_path_itself(project, outside):
    return {"workspace": str(outside)}


def dots(project, outside):
    return {"workspace": f"{project}/../../../{outside.name}"}


def dots_out_and_back(project, outside):
    return {"workspace": f"{outside}/../roots/alice/{project.name}"}


def a_link(project, outside):
    link_to(project / "out", outside)
    return {"workspace": str(project / "out")}


def a_git_link(project, outside):
    link_to(project / ".git", outside / ".git")


def a_git_file(project, outside):
    shutil.rmtree(project / ".git")
    write(project, {".git": f"gitdir: {outside}/.git"})


def a_common_directory(project, outside):
    write(project, {".git/commondir": f"{outside}/.git"})


def linked_objects(project, outside):
    link_to(project / ".git/objects", outside / ".git/objects")


def a_linked_index(project, outside):
    write(project, {".gitignore": "secret.txt", "secret.txt": "mine"})
    (project / ".git/index").unlink()
    link_to(project / ".git/index", outside / ".git/index")


def alternates(project, outside):
    write(project, {".git/objects/info/alternates": f"{outside}/.git/objects"})
    return {"rev": git(outside, "rev-parse", "HEAD")}


def a_nested_repository(project, outside):
    write(project, {"nested/.git": f"gitdir: {outside}/.git", "nested/secret.txt": SECRET})


def a_submodule(project, outside):
    head = git(outside, "rev-parse", "HEAD")
    write(project, {".gitmodules": '[submodule "m"]\npath = m\n', ".git/modules/other": ""})
    git(project, "add", "--all")
    git(project, "update-index", "--add", "--cacheinfo", f"160000,{head},m")
    git(project, "commit", "--message", "submodule")
    link_to(project / ".git/modules/m", outside / ".git")
    return {"rev": "HEAD"}


def a_config_include(project, outside):
    write(outside, {"settings": "[not valid"})
    git(project, "config", "include.path", outside / "settings")


def an_excludes_file(project, outside):
    write(project, {"secret": ""})
    git(project, "config", "core.excludesFile", outside / "secret.txt")


def lfs_storage(project, outside):
    write(project, {".gitattributes": "big filter=lfs", "big": LFS_POINTER})
    git(project, "add", "--all")
    git(project, "commit", "--message", "pointer")
    git(project, "config", "lfs.storage", outside)
    write(outside, {f"objects/{DIGEST[:2]}/{DIGEST[2:4]}/{DIGEST}": SECRET})
    return {"rev": "HEAD"}


def an_include(project, outside):
    link_to(project / "out", outside)
    link_to(outside / "back", project)
    return {"include": ["out/back/a.test.js"]}


def a_package_link(project, outside):
    link_to(outside / "back", project)
    write(project, {"node_modules/other": ""})
    link_to(project / "node_modules/own", outside / "back")


def answer(client, **fields):
    try:
        return client.accept_world(**fields)
    except cloche.Refusal as refusal:
        return refusal.reason, str(refusal)


@pytest.mark.parametrize(
    "point",
    [
        *(the_path_itself, dots, dots_out_and_back, a_link, a_git_link, a_git_file),
        *(a_common_directory, linked_objects, a_linked_index, alternates, a_nested_repository),
        *(a_submodule, a_config_include, an_excludes_file, lfs_storage, an_include, a_package_link),
    ],
)
def test_what_is_outside_makes_no_difference(site, alice, point):
    outside = make_repo(site.directory / point.__name__, {"secret.txt": SECRET})
    project = make_repo(site.place("alice", point.__name__), {"a.test.js": PASSING})
    fields = {"workspace": str(project)} | (point(project, outside) or {})
    local = cloche.connect(home=site.daemon.home.root, start=False)
    # The local caller goes first, so that whatever it leaves in a cache is there to leak.
    unconfined, before = answer(local, **fields), answer(alice, **fields)
    assert unconfined != before
    shutil.rmtree(outside)
    # Other rules make the daemon look at the whole checkout again.
    fields["global_ignore"] = "# again"
    if point is a_package_link:
        link_to(project / "node_modules/new", outside / "back")
        (project / "node_modules/new").replace(project / "node_modules/own")
    assert answer(alice, **fields) == before


def test_a_checkout_above_the_root_is_not_found(site, alice):
    plain = site.place("alice", "plain")
    write(plain, {"a.test.js": PASSING})
    before = answer(alice, workspace=str(plain))
    make_repo(site.directory / "roots", {}, commit=False)
    try:
        assert answer(alice, workspace=str(plain)) == before
        assert before[0] == "NOT_A_REPOSITORY"
    finally:
        shutil.rmtree(site.directory / "roots/.git")


def test_a_refused_file_name_does_not_tell_what_is_behind_a_link(site, alice, tmp_path):
    project = make_repo(site.place("alice", "names"), {".gitignore": "out"})
    write(tmp_path, {"there.js": ""})
    link_to(project / "out", tmp_path)
    for name in ("there.js", "absent.js"):
        with pytest.raises(cloche.Refusal) as caught:
            alice.test(project, [f"out/{name}"], node=NODES[24])
        assert caught.value.reason == "FILE_MISSING"


def test_a_hint_does_not_tell_what_is_behind_a_link(site, alice, tmp_path):
    files = {"a.test.js": "require('fs').readFileSync('out/there')", "out/other": ""}
    project = make_repo(site.place("alice", "hints"), files)
    write(tmp_path, {"there": ""})
    link_to(project / "out", tmp_path)
    assert not alice.test(project, node=NODES[24], rev="HEAD").failures[0].hint


def test_pointers_that_stay_within_the_roots_are_followed(site, alice):
    main = make_repo(site.place("alice", "main"), {"a.test.js": PASSING})
    tree = site.place("alice", "tree")
    git(main, "worktree", "add", tree)
    git(tree, "update-index", "--split-index")
    write(tree, {"b.test.js": PASSING, "c.test.js": PASSING, ".gitignore": "c.test.js"})
    link_to(site.place("alice", "link"), tree)
    assert alice.test(site.place("alice", "link"), node=NODES[24]).counts.passed == 2
    assert alice.test(tree, node=NODES[24], rev="HEAD").counts.passed == 1


def test_a_file_that_was_swapped_after_its_check_is_refused(tmp_path):
    write(tmp_path, {"secret": SECRET})
    identity = Identity("alice", roots=(str(tmp_path / "root"),))
    with (
        confinement.confined(identity, None),
        (tmp_path / "secret").open() as file,
        pytest.raises(cloche.Refusal),
    ):
        confinement.check_open(file.fileno())
