"""A checkout with no dependencies of its own uses another's, if they are what it would install."""

import json
import os
import shutil

import pytest

from cloche.store.nodes import EMPTY
from cloche.worlds import working_tree
from tests.support import git, write
from tests.worlds.accepting import commit, contents, fingerprint


def manifest(name="root", version="1.0.0", **fields):
    return json.dumps({"name": name, "version": version, **fields})


def lockfile(**versions):
    packages = {
        f"node_modules/{name}": {"version": version, "integrity": f"sha512-{version}"}
        for name, version in versions.items()
    }
    return json.dumps({"packages": packages}, indent=2) + "\n"


SOURCE = {
    ".gitignore": "node_modules/\n.trees\n",
    "package.json": manifest(devDependencies={"dep": "^1.0.0"}),
    "package-lock.json": lockfile(dep="1.0.0"),
}
INSTALL = {
    "node_modules/.package-lock.json": lockfile(dep="1.0.0"),
    "node_modules/dep/package.json": manifest("dep"),
}


def below(place, files):
    return {f"{place}/{name}": text for name, text in files.items()}


def add_worktree(checkout, name):
    git(checkout, "worktree", "add", "--detach", tree := checkout.parent / name)
    return tree


def lenders(snapshot):
    return list(snapshot.dependencies.borrowed.lenders)


@pytest.fixture
def main(repo):
    write(checkout := repo(SOURCE), INSTALL)
    return checkout


@pytest.fixture
def tree(main):
    return add_worktree(main, "tree")


def test_a_worktree_has_the_world_of_its_lender(accept, main, tree):
    before = fingerprint(tree), fingerprint(main / "node_modules")
    for rev in ("", "HEAD"):
        ours, theirs = accept(tree, rev), accept(main, rev)
        assert (ours.world, ours.installed) == (theirs.world, theirs.installed)
        assert (lenders(ours), lenders(theirs)) == ([str(main)], [])
        assert ours.dependencies.manifest == theirs.dependencies.manifest != EMPTY
    assert (fingerprint(tree), fingerprint(main / "node_modules")) == before


@pytest.mark.parametrize(
    "change",
    [
        {"package-lock.json": "\ufeff" + SOURCE["package-lock.json"].replace("\n", "\r\n")},
        {"package.json": manifest("new", "2.0.0", devDependencies={"dep": "^1.0.0"}, scripts={})},
        {"node_modules/.vite/deps": "", "node_modules/.cache/a": "", "node_modules/.tmp/b": ""},
    ],
)
def test_what_changes_no_install_keeps_the_lender(accept, main, tree, change):
    write(tree, change)
    assert accept(tree).installed == accept(main).installed


@pytest.mark.parametrize(
    ("where", "change", "reason"),
    [
        ("tree", {"package-lock.json": lockfile(dep="1.0.1")}, "its package-lock.json differs"),
        ("main", {"package-lock.json": lockfile(dep="1.10.0")}, "its package-lock.json differs"),
        ("tree", {"yarn.lock": ""}, "it has no yarn.lock"),
        ("tree", {"package.json": manifest(dependencies={"dep": "2"})}, "its package.json differs"),
        ("tree", {"patches/dep+1.0.0.patch": ""}, "its patches differs"),
        ("tree", {".yarnrc.yml": "nodeLinker: pnp"}, "its .yarnrc.yml differs"),
        ("both", {"package-lock.json": lockfile(dep="1.0.1")}, "does not match package-lock.json"),
        ("both", {"package-lock.json": lockfile(dep="1.0.0", b="1.0.0")}, "at node_modules/b"),
        ("both", {"package.json": manifest(dependencies={"b": "1"})}, "its install lacks b"),
        ("main", {"node_modules/.package-lock.json": lockfile(dep="1.0.0", b="1")}, "modules/b"),
        ("main", {"node_modules/.package-lock.json": "[" * 100_000}, "does not match"),
        ("main", {"node_modules/dep/package.json": manifest("dep", "1.0.1")}, "does not match"),
        ("main", {"node_modules/dep/package.json": ""}, "does not match"),
    ],
)
def test_another_install_than_its_own_is_not_taken(accept, main, tree, where, change, reason):
    assert lenders(accept(tree))
    for checkout in {"main": [main], "tree": [tree], "both": [main, tree]}[where]:
        write(checkout, change)
    message = accept.not_installed(tree)
    assert "to install them" in message
    assert reason in message.partition(f"{main}: ")[2]


def test_a_new_patch_must_have_been_applied(accept, main, tree):
    write(main, {(file := "node_modules/dep/a.js"): "kept\nold\n"})
    assert lenders(accept(tree))
    head = f"diff --git a/{file} b/{file}\n--- a/{file}\n+++ b/{file}\n@@ -1,2 +1,2 @@\n kept\n"
    patches = {"dep+1.0.0+001.patch": f"{head}-old\n+a\n", "dep+1.0.0+002.patch": f"{head}-a\n+b\n"}
    for checkout in (main, tree):
        write(checkout, below("patches", patches))
    assert "lacks what patches/dep+1.0.0+002.patch adds" in accept.not_installed(tree)
    write(main, {file: "kept\r\nb\r\n"})
    assert lenders(accept(tree))


def test_the_lender_is_chosen_again_at_each_accept(accept, main, tree):
    write(other := add_worktree(main, "other"), INSTALL)
    assert lenders(accept(tree)) == [str(main)]
    write(main, {"node_modules/dep/index.js": "edited"})
    assert accept(tree).installed.read("node_modules/dep/index.js") == b"edited"
    (main / "node_modules/.package-lock.json").unlink()
    assert lenders(accept(tree)) == [str(other)]
    shutil.rmtree(other)
    assert "unfinished" in accept.not_installed(tree)
    shutil.rmtree(main / "node_modules")
    assert accept.not_installed(tree).endswith("`npm ci` there to install them.")
    assert accept(main).installed.digest == EMPTY
    write(tree, INSTALL)
    assert (lenders(accept(tree)), lenders(accept(main))) == ([], [str(tree)])


def test_an_install_that_begins_during_the_scan_is_not_taken(accept, main, tree, monkeypatch):
    write(main, {"node_modules/dep/z.js": ""})
    read_file = working_tree.read_file

    def read_while_removing(blobs, root, path, *rest):
        if path == "node_modules/dep/z.js":
            (main / path).unlink()
            (main / "node_modules/.package-lock.json").unlink()
        read_file(blobs, root, path, *rest)

    monkeypatch.setattr(working_tree, "read_file", read_while_removing)
    assert "unfinished" in accept.not_installed(tree)


def test_a_commit_borrows_by_its_own_lockfile(accept, main, tree):
    write(tree, {"package-lock.json": lockfile(dep="1.0.1")})
    commit(tree)
    theirs = accept(main).dependencies.lockfile_digest
    assert lenders(ours := accept(tree, "HEAD~")) == [str(main)]
    assert ours.dependencies.lockfile_digest == theirs
    git(tree, "checkout", "HEAD~", "--", "package-lock.json")
    assert lenders(accept(tree)) == [str(main)]
    accept.not_installed(tree, "HEAD")


def test_what_took_a_removed_worktrees_path_lends_nothing(accept, repo, main, tree):
    shutil.rmtree(gone := add_worktree(main, "gone"))
    repo(SOURCE).rename(gone)
    (main / "node_modules").rename(gone / "node_modules")
    accept.not_installed(tree)
    if os.geteuid() == 0:  # Only root can give a directory away.
        write(other := add_worktree(main, "other"), INSTALL)
        assert lenders(accept(tree)) == [str(other)]
        os.chown(other, 65534, 65534)
        accept.not_installed(tree)


def member(name, version):
    return {f"m/{name}/package.json": manifest(name, dependencies={"dep": version})}


YARN_LOCK = "".join(f'dep@{v}:\n  version "{v}"\n  resolved "{v}"\n\n' for v in ("1.0.0", "2.0.0"))
BERRY_LOCK = "__metadata:\n  version: 8\n\n" + "".join(
    f'"{each}":\n  version: {each[-5:]}\n  resolution: "{each}"\n\n'
    for each in ("dep@npm:1.0.0", "dep@npm:2.0.0", "a@workspace:m/a")
)
PLUGGED = {
    "__info": [],
    "dependencyTreeRoots": [{"name": "a", "reference": "workspace:m/a"}],
    "packageRegistryData": [
        ["dep", [[f"npm:{v}", {"packageLocation": f"./{v}/"}] for v in ("1.0.0", "2.0.0")]],
        [
            "a",
            [
                [
                    "workspace:m/a",
                    {"packageLocation": "./m/a/", "packageDependencies": [["dep", "npm:1.0.0"]]},
                ]
            ],
        ],
    ],
}
PNPM_LOCK = "importers:\n\n  m/a:\n    dependencies: {dep: 1.0.0}\n"
INTEGRITY = json.dumps({"lockfileEntries": {"dep@1.0.0": "1.0.0", "dep@2.0.0": "2.0.0"}})


@pytest.mark.parametrize(
    ("lock", "record"),
    [
        ({"yarn.lock": YARN_LOCK}, {"node_modules/.yarn-integrity": INTEGRITY}),
        (
            {"yarn.lock": BERRY_LOCK},
            {"node_modules/.yarn-state.yml": '"dep@npm:1.0.0":\n"dep@npm:2.0.0":\n'},
        ),
        ({"yarn.lock": BERRY_LOCK}, {".pnp.cjs": json.dumps(PLUGGED)}),
        ({"pnpm-lock.yaml": PNPM_LOCK}, {"node_modules/.pnpm/lock.yaml": PNPM_LOCK}),
    ],
)
def test_a_member_must_get_its_own_version_of_two(accept, repo, lock, record):
    top = {"package.json": manifest(workspaces=["m/*"]), ".gitignore": "node_modules\n.pnp.*"}
    main = repo(top | member("a", "1.0.0") | lock)
    write(main, record | {"node_modules/dep/package.json": manifest("dep")})
    tree = add_worktree(main, "tree")
    assert lenders(accept(tree)) == [str(main)]
    write(tree, {"m/a/package.json": manifest("a", dependencies={"dep": "1.0.0"}, bin="a.js")})
    assert "its m/a/package.json differs" in accept.not_installed(tree)
    # The lender has pulled the change too, and has not installed since.
    change = member("a", "2.0.0")
    if "pnpm-lock.yaml" in lock:
        added = "\n  m/b:\n    dependencies: {dep: 2.0.0}\n"
        change = member("a", "1.0.0") | member("b", "2.0.0") | {"pnpm-lock.yaml": PNPM_LOCK + added}
    for checkout in (main, tree):
        write(checkout, change)
    assert "its install does not match" in accept.not_installed(tree)


def test_without_a_lockfile_the_ranges_must_hold(accept, repo):
    main = repo(SOURCE | {".gitignore": "node_modules\npackage-lock.json"})
    write(main, INSTALL)
    tree = add_worktree(main, "tree")
    assert lenders(accept(tree)) == [str(main)]
    for checkout in (main, tree):
        write(checkout, {"package.json": manifest(dependencies={"dep": "^2"})})
    assert "its dep is not of ^2" in accept.not_installed(tree)


@pytest.mark.parametrize("lock", [{}, {"package-lock.json": lockfile()}])
def test_a_project_that_needs_nothing_is_not_told_to_install(accept, repo, lock):
    main = repo({"package.json": manifest(optionalDependencies={"dep": "1"}), **lock})
    write(main, INSTALL)
    snapshot = accept(add_worktree(main, "tree"))
    assert (snapshot.installed.digest, snapshot.not_installed) == (EMPTY, "")


def test_each_project_below_the_root_borrows_for_itself(accept, repo):
    main = repo(below("web", SOURCE) | below("api", SOURCE) | below("never", SOURCE))
    write(main, below("web", INSTALL) | below("api", INSTALL))
    tree = add_worktree(main, "tree")
    assert accept(tree).installed == accept(tree / "web").installed == accept(main).installed
    accept.not_installed(tree / "never")
    write(tree, {"api/package-lock.json": lockfile(dep="1.0.1")})
    assert contents(accept(tree / "web").installed) == below("web", INSTALL)
    for place in (tree, tree / "api"):
        assert accept.not_installed(place).startswith(f"{tree}/api has no")
    write(tree, {"api/node_modules/dep/own": ""})
    assert contents(accept(tree).installed) == below("web", INSTALL) | {
        "api/node_modules/dep/own": ""
    }


def test_a_package_that_was_installed_as_a_copy_must_be_unedited(accept, repo):
    main = repo({"package.json": manifest(dependencies={"lib": "file:lib"}), "lib/a.js": "1"})
    write(main, {"node_modules/lib/a.js": "1"})
    tree = add_worktree(main, "tree")
    assert lenders(accept(tree))
    write(tree, {"lib/a.js": "2"})
    assert "installed as a copy" in accept.not_installed(tree)
    write(main, {"lib/a.js": "2"})
    assert "node_modules/lib/a.js is no copy" in accept.not_installed(tree)
    write(main, {"node_modules/lib/a.js": "2", "node_modules/lib/built.js": "1"})
    assert "node_modules/lib/built.js is no copy" in accept.not_installed(tree)
    shutil.rmtree(main / "node_modules/lib")
    (main / "node_modules/lib").symlink_to(main / "lib")
    snapshot = accept(tree)
    world = snapshot.source.over(snapshot.installed)
    assert world.read(world.resolve("node_modules/lib/a.js")) == b"2"


def test_a_nested_worktree_has_what_node_would_find(accept, main):
    tree = add_worktree(main, f"{main.name}/.trees/a")
    assert not accept(tree).dependencies.borrowed.mismatch
    write(tree, {"package-lock.json": lockfile(dep="1.0.1")})
    snapshot = accept(tree)
    assert (snapshot.installed, lenders(snapshot)) == (accept(main).installed, [str(main)])
    assert snapshot.dependencies.borrowed.mismatch == "its package-lock.json differs"
    commit(tree)
    accept.not_installed(tree, "HEAD")

    write(main, {"node_modules/@s/a/far": "", "node_modules/@s/b/far": ""})
    write(tree, {"node_modules/@s/a/near": ""})
    found = {*INSTALL, "node_modules/@s/a/near", "node_modules/@s/b/far"}
    assert contents(accept(tree).installed).keys() == found
    write(tree, INSTALL)
    assert lenders(accept(tree)) == []


def test_a_linked_node_modules_is_followed(accept, main, tree, tmp_path):
    (main / "node_modules/self").symlink_to(main)
    (link := tree / "node_modules").symlink_to(f"../{main.name}/node_modules")
    write(tree, {"package-lock.json": lockfile(dep="1.0.1")})
    snapshot = accept(tree)
    assert (snapshot.installed, lenders(snapshot)) == (accept(main).installed, [str(main)])
    assert snapshot.dependencies.borrowed.mismatch == "its package-lock.json differs"

    commit(tree)
    git(tree, "rm", "--cached", "node_modules")
    git(tree, "commit", "--message", "untrack")
    assert "a link that Git tracks" in accept.not_installed(tree, "HEAD~")
    assert "differs" in accept.not_installed(tree, "HEAD")

    write(shared := tmp_path / "shared", INSTALL | {"node_modules/.cache/a": ""})
    link.unlink()
    link.symlink_to(shared / "node_modules")
    assert contents(accept(tree).installed) == INSTALL
    write(shared, later := {"node_modules/dep/index.js": ""})
    assert contents(accept(tree).installed) == INSTALL | later
    assert lenders(accept(tree)) == [str(shared / "node_modules")]

    # A lender's own link is followed too.
    shutil.rmtree(main / "node_modules")
    link.rename(main / "node_modules")
    write(tree, SOURCE)
    assert contents(accept(tree).installed) == INSTALL | later


def test_a_large_linked_install_is_laid_out_below_its_link(accept, repo, tmp_path):
    files = {f"node_modules/p/{number}": "" for number in range(working_tree.DRAFT_FROM_FILES)}
    write(tmp_path / "shared", files)
    ((checkout := repo({})) / "node_modules").symlink_to(tmp_path / "shared/node_modules")
    snapshot = accept(checkout)
    layers = accept.store.view(snapshot.source, snapshot.installed).layers
    assert all(any(os.path.isfile(f"{layer}/{name}") for layer in layers) for name in files)


def test_an_unreadable_lender_is_passed_over(accept, main, tree):
    write(other := add_worktree(main, "other"), INSTALL)
    write(main, {".git/index": "damaged"})
    assert lenders(accept(tree)) == [str(other)]


def test_a_link_brings_in_nothing_but_packages(accept, repo, tmp_path):
    write(tmp_path, {"home/secret": "", "project/node_modules/private/a": ""})
    checkout = repo({"a/a": "", "b/b": ""})
    (checkout / "a/node_modules").symlink_to(tmp_path / "project/node_modules")
    commit(checkout)
    (checkout / "b/node_modules").symlink_to(tmp_path / "home")
    snapshot = accept(checkout)
    assert (contents(snapshot.installed).keys(), lenders(snapshot)) == ({"b/node_modules"}, [])


def test_a_gate_borrows_only_from_the_main_checkout(accept, main, tree):
    def of_gate(checkout):
        options = {"rev": "HEAD", "include": (), "global_ignore": "", "for_gate": True}
        return accept.checkouts.snapshot(str(checkout), **options).installed

    assert of_gate(tree) == accept(main).installed
    (main / "node_modules").rename(add_worktree(main, "other") / "node_modules")
    assert of_gate(tree).digest == of_gate(main).digest == EMPTY != accept(tree).installed.digest
    assert of_gate(add_worktree(main, "other/.trees/gate")).digest == EMPTY
