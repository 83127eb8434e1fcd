import os
import shutil
import subprocess

import pytest

from cloche.core.errors import Reason
from cloche.store.trees import Mode
from tests.support import git, write
from tests.worlds.accepting import commit, contents, fingerprint

FILES = {"a.js": "a\n", "lib/b.js": "b\n", "lib.js": "sorts before lib/\n", "test/c.js": "c\n"}


def clone(origin, *options):
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(origin.parent, "clone", *options, origin.as_uri(), "clone")
    return origin.parent / "clone"


def with_submodule(repo):
    inner, outer = repo({"inner.js": "inner\n"}), repo(FILES)
    git(outer, "-c", "protocol.file.allow=always", "submodule", "add", inner, "vendor/sub")
    commit(outer)
    return outer


def test_links_modes_and_odd_names_give_the_commits_tree(repo, accept, each_git):
    names = ["with space", "new\nline", "\udcff\udcfe/\udc80", ":(top)colon", "[g]*", "-dash", "é"]
    checkout = repo(FILES | dict.fromkeys(names, "odd") | {"big": b"x" * 2_500_000}, commit=False)
    (checkout / "a.js").chmod(0o755)
    (checkout / "link").symlink_to("lib")
    (checkout / "out").symlink_to("/etc/passwd")
    os.mkfifo(checkout / "pipe")
    untracked = accept(checkout)
    assert untracked.world.base_commit == ""
    commit(checkout)
    source = accept.matches_head(checkout).source
    assert source == untracked.source
    assert contents(source).keys() == {*FILES, *names, "big", "link", "out"}
    assert source.entry("a.js").mode is Mode.EXECUTABLE
    assert (source.resolve("link/b.js"), source.resolve("out")) == ("lib/b.js", None)


def test_an_empty_repo_has_the_empty_tree(repo, accept):
    checkout = repo({}, commit=False)
    assert accept(checkout).world.git_tree == git(checkout, "write-tree")
    accept.refusal(Reason.REVISION_UNKNOWN, checkout, "HEAD")


@pytest.mark.parametrize("option", ["--object-format=sha256", "--ref-format=reftable"])
def test_other_formats(tmp_path, accept, new_git, option):
    git(tmp_path, "init", option, "checkout")
    for files in (FILES, {"a.js": "changed"}):
        write(tmp_path / "checkout", files)
        commit(tmp_path / "checkout")
        world = accept.matches_head(tmp_path / "checkout").world
    assert world.object_format == ("sha256" if "sha256" in option else "sha1")


def test_a_linked_worktree_follows_its_own_head(repo, accept, tmp_path):
    main = repo(FILES)
    git(main, "worktree", "add", tmp_path / "linked")
    assert accept.matches_head(tmp_path / "linked").world == accept(main).world
    write(tmp_path / "linked", {"new.js": "new"})
    commit(tmp_path / "linked")
    assert accept.matches_head(tmp_path / "linked").world != accept.matches_head(main).world


def test_a_detached_head_a_tag_and_a_subdirectory(repo, accept):
    checkout = repo(FILES)
    git(checkout, "tag", "-a", "-m", "first", "v1")
    write(checkout, {"a.js": "second"})
    commit(checkout)
    assert contents(accept(checkout, "v1").source) == FILES
    assert accept(checkout, ":/start") == accept(checkout, "v1")
    git(checkout, "checkout", "--detach", "v1")
    snapshot = accept.matches_head(checkout / "lib")
    assert (snapshot.workspace, snapshot.place) == (str(checkout), "lib")


@pytest.mark.parametrize("rev", ["nope", "--all", "HEAD:a.js", "a\0b", "@{u}", "^HEAD", "0" * 40])
def test_a_revision_that_is_no_commit_is_refused(repo, accept, rev):
    accept.refusal(Reason.REVISION_UNKNOWN, repo(FILES), rev)


def test_a_submodule_is_a_gitlink_only_while_it_is_clean(repo, accept):
    outer = with_submodule(repo)
    clean = accept.matches_head(outer)
    assert contents(clean.source)["vendor/sub/inner.js"] == "inner\n"
    write(outer, {"vendor/sub/inner.js": "dirty"})
    assert accept(outer).world.git_tree != clean.world.git_tree
    commit(outer / "vendor/sub")
    moved = accept(outer)
    commit(outer)
    assert accept.matches_head(outer).world.git_tree == moved.world.git_tree
    git(outer, "submodule", "deinit", "--all")
    assert accept(outer, "HEAD~").source == clean.source


def test_a_submodule_that_was_never_initialised_is_an_empty_directory(repo, accept):
    source = accept.matches_head(clone(with_submodule(repo))).source
    assert source.entry("vendor/sub").mode is Mode.DIRECTORY
    assert not source.children("vendor/sub")


def test_a_nested_repo_has_its_own_ignore_rules(repo, accept):
    outer = repo(FILES | {".gitignore": "*.log\n"})
    repo({"kept.log": "", ".gitignore": "*.tmp\n", "x.tmp": ""}).rename(outer / "nested")
    assert set(accept(outer).source.children("nested")) == {"kept.log", ".gitignore"}


def test_a_shallow_clone(repo, accept):
    origin = repo(FILES)
    commit(origin)
    checkout = clone(origin, "--depth=1")
    accept.matches_head(checkout)
    accept.refusal(Reason.REVISION_UNKNOWN, checkout, "HEAD~")


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_partial_clone_never_fetches(repo, accept, each_git, kind):
    origin = repo(FILES)
    write(origin, {"a.js": "second"})
    commit(origin)
    checkout = clone(origin, f"--filter={kind}")
    before = fingerprint(checkout)
    accept.matches_head(checkout)
    assert "never fetches" in accept.refusal(Reason.OBJECT_MISSING, checkout, "HEAD~")
    assert fingerprint(checkout) == before


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_a_sparse_checkout_is_what_is_on_disk(repo, accept, each_git, index):
    checkout = clone(repo(FILES), "--filter=blob:none", "--sparse")
    git(checkout, "sparse-checkout", "set", index, "test")
    before = fingerprint(checkout)
    assert contents(accept(checkout).source).keys() == FILES.keys() - {"lib/b.js"}
    assert fingerprint(checkout) == before


def test_a_split_index_is_read_and_not_touched(repo, accept, each_git):
    checkout = repo(FILES)
    git(checkout, "update-index", "--split-index")
    write(checkout, {".git/info/exclude": "*"})
    before = fingerprint(checkout)
    assert contents(accept(checkout).source) == FILES
    assert fingerprint(checkout) == before


def test_a_merge_in_progress(repo, accept):
    checkout = repo(FILES)
    for branch in ("other", "main"):
        git(checkout, "checkout", "-B", branch, "main")
        write(checkout, {"a.js": branch})
        commit(checkout)
    with pytest.raises(AssertionError):
        git(checkout, "merge", "other")
    assert contents(accept(checkout).source)["a.js"].startswith("<<<<<<<")


def test_the_disk_wins_over_the_index(repo, accept):
    checkout = repo(FILES | {".gitignore": "*.log\n"})
    write(checkout, {"a.js": "staged", "forced.log": "forced"})
    git(checkout, "add", "--force", "a.js", "forced.log")
    git(checkout, "update-index", "--assume-unchanged", "lib/b.js")
    edits = {"a.js": "on disk", "lib/b.js": "assumed", "forced.log": "forced"}
    write(checkout, edits)
    shutil.rmtree(checkout / "test")
    (checkout / "lib.js").unlink()
    assert contents(accept(checkout).source) == edits | {".gitignore": "*.log\n"}


def test_autocrlf_converts_nothing(repo, accept):
    checkout = clone(repo(FILES), "--config", "core.autocrlf=true")
    assert accept(checkout).source.read("a.js") == b"a\r\n"
    assert accept(checkout, "HEAD").source.read("a.js") == b"a\n"


def test_without_file_modes_the_tree_id_takes_the_indexs(repo, accept):
    checkout = repo(FILES)
    git(checkout, "config", "core.fileMode", "false")
    (checkout / "a.js").chmod(0o755)
    assert accept(checkout).world.git_tree == git(checkout, "rev-parse", "HEAD^{tree}")


def test_lfs_gives_the_local_object_or_a_refusal(repo, accept, new_git):
    checkout = repo({})
    git(checkout, "lfs", "install", "--local")
    git(checkout, "lfs", "track", "*.bin")
    write(checkout, {"data/x.bin": "large content"})
    commit(checkout)
    assert git(checkout, "show", "HEAD:data/x.bin").startswith("version https")
    [stored] = [path for path in (checkout / ".git/lfs/objects").rglob("*") if path.is_file()]
    stored.chmod(0o644)
    stored.write_text("wrong content")
    assert "git lfs fetch" in accept.refusal(Reason.OBJECT_MISSING, checkout, "HEAD")
    stored.unlink()
    accept.refusal(Reason.OBJECT_MISSING, checkout, "HEAD")
    stored.write_text("large content")
    assert accept(checkout, "HEAD").source == accept(checkout).source


def test_a_bare_repo_needs_a_revision(repo, accept):
    bare = clone(repo(FILES), "--bare")
    assert contents(accept(bare, "main").source) == FILES
    assert "--rev" in accept.refusal(Reason.NOT_A_REPOSITORY, bare)


def test_a_repo_of_another_user(repo, accept, monkeypatch, tmp_path):
    checkout = repo(FILES)
    if os.getuid() == 0:
        subprocess.run(["chown", "-R", "12345", checkout], check=True)
    else:
        wrapper = f'#!/bin/sh\nGIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec {shutil.which("git")} "$@"\n'
        write(tmp_path, {"bin/git": wrapper})
        (tmp_path / "bin/git").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    with pytest.raises(AssertionError, match="dubious ownership"):
        git(checkout, "status")
    assert contents(accept(checkout).source) == contents(accept(checkout, "HEAD").source) == FILES


def test_what_is_no_repo_is_refused(accept, tmp_path):
    assert "git init" in accept.refusal(Reason.NOT_A_REPOSITORY, tmp_path)
    for directory in (tmp_path / "absent", "relative", "/a\0b"):
        accept.refusal(Reason.NOT_A_REPOSITORY, directory)


def test_a_corrupt_index_is_refused_with_gits_words(repo, accept):
    checkout = repo(FILES)
    write(checkout, {".git/index": "junk" * 20})
    assert "index" in accept.refusal(Reason.WORLD_UNREADABLE, checkout)
