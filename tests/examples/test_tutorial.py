"""Follows docs/tutorial.md: each `sh` block must print what the `text` block after it shows."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.support import CLOCHE, PROJECT, git, make_repo

STEPS = re.compile(r"```sh\n(.*?)```\n\n```text\n(.*?)```", re.DOTALL)


def test_the_tutorial_prints_what_it_shows(new_daemon, node, tmp_path):
    page = (PROJECT / "docs/tutorial.md").read_text()
    root = make_repo(shutil.copytree(PROJECT / "docs/examples/basic", tmp_path / "cart"), {})
    git(root, "config", "user.name", "test")
    git(root, "config", "user.email", "test@example.invalid")
    # The first run must find nothing to reuse.
    daemon, places = new_daemon(), [Path(CLOCHE).parent, Path(node).parent, os.environ["PATH"]]
    env = daemon.env | {"PATH": os.pathsep.join(map(str, places))}
    steps = STEPS.findall(page)
    assert len(steps) == page.count("```sh") > 0
    for commands, shown in steps:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(["bash", "-ec", commands], cwd=root, env=env, **streams)
        expected = ".*".join(map(re.escape, shown.strip().split("…")))
        assert re.search(expected, done.stdout, re.DOTALL), done.stdout
        assert done.returncode == ("FAILED" in shown), done.stdout
    other = "verify", "--receipt", "../receipt.json", "--key", "../cloche.pem", "--rev", "HEAD~1"
    assert daemon.cli(*other, cwd=root).returncode == 1
