import hashlib
import os
import subprocess
import threading

import pytest

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.worlds import sizes
from tests.support import git, write
from tests.worlds.accepting import commit, contents, fingerprint

PROGRAM_SETTINGS = """core.fsmonitor core.pager core.sshCommand core.askPass
core.alternateRefsCommand pager.config pager.ls-files pager.cat-file
filter.x.clean filter.x.smudge filter.x.process
diff.x.textconv diff.external credential.helper remote.origin.uploadpack""".split()  # noqa: SIM905


def make_tree(checkout, rows):
    done = subprocess.run(
        ["git", "mktree"], cwd=checkout, input=rows, text=True, capture_output=True
    )
    return done.stdout.strip()


def test_accepting_runs_none_of_the_repos_programs_and_writes_nothing(
    repo, accept, tmp_path, each_git
):
    checkout = repo({"a.js": "a", ".gitattributes": "* filter=x diff=x\n"})
    program = tmp_path / "hooks/post-index-change"
    write(tmp_path, {program: f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    program.chmod(0o755)
    settings = dict.fromkeys(PROGRAM_SETTINGS, program) | {
        "core.hooksPath": program.parent,
        "remote.origin.url": tmp_path,
        "remote.origin.promisor": "true",
        "protocol.file.allow": "always",
    }
    for key, value in settings.items():
        git(checkout, "config", key, value)
    write(checkout, {"a.js": "edited", "new.js": "new"})
    before = fingerprint(checkout)
    for rev, text in (("", b"edited"), ("HEAD", b"a")):
        snapshot = accept(checkout, rev, with_git=True)
        assert (snapshot.source.read("a.js"), bool(snapshot.git)) == (text, True)
    accept.refusal(Reason.REVISION_UNKNOWN, checkout, "1" * 40)
    assert fingerprint(checkout) == before
    assert not (tmp_path / "ran").exists()
    subprocess.run(["git", "status"], cwd=checkout, capture_output=True)
    assert (tmp_path / "ran").exists()


def test_the_daemons_own_git_settings_count_for_nothing(repo, accept, tmp_path, monkeypatch):
    checkout, other = repo({"a.js": "a"}, commit=False), repo({"b.js": "b"})
    config = f"[core]\nexcludesFile = {tmp_path}/.config/git/ignore"
    write(tmp_path, {".gitconfig": config, ".config/git/ignore": "*.js"})
    git(checkout, "config", "core.worktree", other)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    assert contents(accept(checkout).source) == {"a.js": "a"}


def test_replace_refs_are_not_followed(repo, accept):
    checkout = repo({"a.js": "a", "b.js": "b"})
    git(checkout, "replace", "HEAD:a.js", "HEAD:b.js")
    assert accept(checkout, "HEAD").source.read("a.js") == b"a"


def test_ignored_files_and_untracked_secrets_stay_out(repo, accept):
    checkout = repo({".gitignore": "\ufeffdist/\r\n*.log\r\n!kept.log\r\n", ".env.example": ""})
    out = ["dist/x", "a.log", ".env", "sub/.env.local", ".npmrc", "mine.swp", "excluded"]
    write(checkout, dict.fromkeys([*out, "kept.log"], "") | {".git/info/exclude": "excluded"})
    source = accept(checkout, global_ignore="*.swp\n").source
    assert contents(source).keys() == {".gitignore", ".env.example", "kept.log"}
    assert accept(checkout).source.entry("mine.swp")


def test_included_paths_join_the_manifest_and_not_the_git_tree(repo, accept):
    checkout = repo({".gitignore": "dist/\nout/\n", "a.js": "a"})
    write(checkout, dict.fromkeys(["dist/x", "dist/.git/x", "out/a/x", "out/b", ".env"], "built"))
    for rev in ("", "HEAD"):
        plain, more = accept(checkout, rev), accept(checkout, rev, ["./dist/", "out/a", ".env"])
        added = dict.fromkeys(["dist/x", "out/a/x", ".env"], "built")
        assert contents(more.source) == contents(plain.source) | added
        assert more.world.git_tree == plain.world.git_tree
        assert more.world.included == [".env", "dist", "out/a"]


def test_an_included_link_does_not_bring_its_target(repo, accept):
    checkout = repo({".gitignore": "dist\nsecret\n", "secret/key": "", "secret/x": ""})
    (checkout / "dist").symlink_to("secret")
    assert contents(accept(checkout, include=["dist"]).source).keys() == {".gitignore", "dist"}
    source = accept(checkout, include=["dist/x"]).source
    assert contents(source).keys() == {".gitignore", "dist", "secret/x"}


@pytest.mark.parametrize(
    "path", ["", "..", "/etc", "a/../../x", ".git", ".git/config", "out", "out/x", "g/HEAD", "none"]
)
def test_a_bad_include_is_refused(repo, accept, path):
    checkout = repo({})
    (checkout / "out").symlink_to(repo({"x": ""}))
    (checkout / "g").symlink_to(".git")
    accept.refusal(Reason.INCLUDE_INVALID, checkout, include=[path])


@pytest.mark.parametrize("limit", [{"world_files": 9}, {"world_bytes": 9}])
@pytest.mark.parametrize(("folder", "rev"), [("src", ""), ("src", "HEAD"), ("node_modules", "")])
def test_too_large_a_world_is_refused_before_any_copy(
    repo, accept, monkeypatch, limit, folder, rev
):
    checkout = repo({f"{folder}/{number}": str(number) for number in range(10)}, commit=bool(rev))
    monkeypatch.setattr(sizes, "LIMITS", LIMITS._replace(**limit))
    accept.refusal(Reason.WORLD_TOO_LARGE, checkout, rev)
    assert not list((accept.home / "store/blobs").iterdir())
    (checkout / folder / "0").unlink()
    if rev:
        commit(checkout)
    accept(checkout, rev)


def test_a_file_that_cannot_be_opened_is_named(repo, accept):
    checkout = repo({"a.js": "a"})
    # Modes do not stop root, but nobody can open a path that is longer than PATH_MAX.
    name = "x" * 250
    subprocess.run(["mkdir", "-p", "/".join([name] * 17)], cwd=checkout, check=True)
    assert name in accept.refusal(Reason.WORLD_UNREADABLE, checkout)
    subprocess.run(["rm", "-r", name], cwd=checkout, check=True)
    assert contents(accept(checkout).source) == {"a.js": "a"}


def test_a_small_commit_of_a_billion_paths_is_refused(repo, accept):
    checkout = repo({"a": "a"})
    tree = git(checkout, "rev-parse", "HEAD^{tree}")
    for _ in range(9):
        tree = make_tree(checkout, "".join(f"040000 tree {tree}\t{n}\n" for n in range(10)))
    accept.refusal(Reason.WORLD_TOO_LARGE, checkout, git(checkout, "commit-tree", "-m", "x", tree))


def test_a_commit_cannot_name_a_parent_directory(repo, accept):
    checkout = repo({"a": "a"})
    tree = make_tree(checkout, f"040000 tree {git(checkout, 'rev-parse', 'HEAD^{tree}')}\t..\n")
    accept.refusal(Reason.WORLD_UNREADABLE, checkout, git(checkout, "commit-tree", "-m", "x", tree))


@pytest.mark.parametrize("size_bytes", [1000, 1_500_000])
def test_a_file_that_changes_while_it_is_read_agrees_with_its_digests(repo, accept, size_bytes):
    checkout, stop = repo({"a": ""}), threading.Event()

    def scribble():
        for number in range(100_000):
            if not stop.is_set():
                write(checkout, {"a": bytes([number % 256]) * (size_bytes + number % 7)})

    writer = threading.Thread(target=scribble)
    writer.start()
    snapshots = []
    try:
        while len(snapshots) < 20:
            try:
                snapshots.append(accept(checkout))
            except Refusal as refusal:
                if "keeps changing" not in str(refusal):
                    raise
    finally:
        stop.set()
        writer.join()
    assert accept(checkout).source.read("a") == (checkout / "a").read_bytes()
    for snapshot in snapshots:
        data = snapshot.source.read("a")
        assert snapshot.source.entry("a")[1:] == (hashlib.sha256(data).hexdigest(), len(data))
        write(checkout, {"a": data})
        git(checkout, "add", "a")
        assert snapshot.world.git_tree == git(checkout, "write-tree")


def test_a_git_that_the_checkout_holds_is_not_run(repo, accept, tmp_path, monkeypatch):
    checkout = repo({"bin/git": f"#!/bin/sh\n: > {tmp_path}/ran\n"})
    (checkout / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{checkout}/bin:{os.environ['PATH']}")
    assert accept(checkout).source.entry("bin/git")
    assert not (tmp_path / "ran").exists()
