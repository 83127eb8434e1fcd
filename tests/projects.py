"""Cases of whole projects: a repo, and one run of `cloche test --json` after each change to it.

| Key | Meaning |
|---|---|
| tree, remove, executable, links | Files to write, delete, make executable and link. |
| commit | Commit them. The first tree always is. |
| needs | The set of data/packages.toml, or "runners", that is in `node_modules`. |
| args, env | The run's arguments, and the caller's variables. |
| verdict | Any one of the list, which may hold REFUSED. |
| counts, mentions, result | Equal counts, text in the output, and equal fields of the result. |
| checkout | Text that a file of the checkout must hold afterwards. |
| absent | Paths that must not be in the checkout afterwards. |
| then | The later runs, each with these same keys. |
| why, source | The reason, and a public report of this kind of fault. |
"""

import json
import subprocess
import tomllib
from pathlib import Path
from unittest.mock import patch

from tests.support import TOOLS, git, make_repo, write

CASES = {
    name: case
    for path in sorted(Path(__file__).with_name("data").glob("projects*.toml"))
    for name, case in tomllib.loads(path.read_text(encoding="utf-8")).items()
}


def install(root, packages):
    source = (
        TOOLS / (packages if packages == "runners" else f"packages-{packages}") / "node_modules"
    )
    subprocess.run(["cp", "-al", source, root / "node_modules"], check=True)


def changes_packages(case):
    steps, keys = [case, *case.get("then", ())], ("tree", "remove", "executable", "links")
    paths = [path for step in steps for key in keys for path in step.get(key, ())]
    return any(path.startswith("node_modules") for path in paths)


def begin(root, packages):
    """An empty repo. Of an earlier one in its place, the packages and the history stay.

    Reading a new `node_modules` costs more than most runs, and a new `.git` has it read again.
    """
    if root.exists():
        earlier = [path for path in root.glob("*") if path.name not in ("node_modules", ".git")]
        subprocess.run(["rm", "-rf", *earlier], check=True)
        git(root, "read-tree", "--empty")
        return root
    make_repo(root, {".git/info/exclude": "node_modules\n"}, commit=False)
    if packages:
        install(root, packages)
    return root


def change(root, step):
    # A file may be a hard link into the installed packages.
    for name in (*step.get("remove", ()), *step.get("tree", ())):
        (root / name).unlink(missing_ok=True)
    write(root, step.get("tree", {}))
    for name in step.get("executable", ()):
        (root / name).chmod(0o755)
    for name, target in step.get("links", {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)
    if step.get("commit"):
        git(root, "add", "--all")
        git(root, "commit", "--allow-empty", "--message", "step")


def check(daemon, root, step):
    with patch.dict(daemon.env, step.get("env", {})):
        done = daemon.cli("test", "--json", *step.get("args", ()), cwd=root)
    text = done.stdout + done.stderr
    result = json.loads(done.stdout or "{}")
    verdict = "REFUSED" if done.returncode == 2 else result.get("verdict", "")
    assert verdict.removeprefix("VERDICT_") in step["verdict"], text
    assert done.returncode == {"VERDICT_PASSED": 0, "REFUSED": 2}.get(verdict, 1), text
    counts = step.get("counts", {})
    assert {name: result["counts"][name] for name in counts} == counts, text
    fields = step.get("result", {})
    assert {name: result[name] for name in fields} == fields, text
    for word in step.get("mentions", ()):
        assert word in text or json.dumps(word)[1:-1] in text, text
    for name, word in step.get("checkout", {}).items():
        assert word in (root / name).read_text(), text
    assert not [name for name in step.get("absent", ()) if (root / name).exists()]
