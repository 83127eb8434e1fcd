"""The wheel, installed outside the checkout, runs a test for root and for an ordinary user.

It is installed on conda-forge's Python, whose `os` lacks calls that other builds have.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.sandbox.linux.hosts import USER, as_ordinary_user
from tests.support import NODES, PASSING, PROJECT, TOOLS, make_repo


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed():
    """A directory with a `venv`, which is not among pytest's own: those are closed to others."""
    with tempfile.TemporaryDirectory() as name:
        place = Path(name)
        place.chmod(0o755)
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", place, cwd=PROJECT)
        conda = TOOLS / "conda-python/bin/python"
        run(conda, "-m", "venv", "--without-pip", place / "venv", umask=0o022)
        python = place / "venv/bin/python"
        pip = [sys.executable, "-m", "pip", "--python", python, "install"]
        run(*pip, "--no-deps", "--no-index", "--no-compile", *place.glob("*.whl"), umask=0o022)
        # This lends our dependencies, but not the `.pth` file that leads to the checkout.
        (packages,) = place.glob("venv/lib/*/site-packages")
        (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
        (packages / "lent.pth").chmod(0o644)
        where = "import cloche, cloche_sandbox; print(cloche.__file__, cloche_sandbox.__file__)"
        assert run(python, "-I", "-c", where).count(str(packages)) == 2
        yield place


@pytest.mark.parametrize("user", ["root", "ordinary"] if os.geteuid() == 0 else ["ordinary"])
def test_the_wheel_runs_a_test(installed, user):
    project = make_repo(installed / user / "project", {"a.test.js": PASSING})
    prefix = as_ordinary_user() if user == "ordinary" else []
    if prefix:
        run("chown", "-R", f"{USER}:{USER}", project.parent)
    state = project.parent / 'odd "state": a\\b'
    env = os.environ | {"HOME": str(project.parent), "CLOCHE_HOME": str(state)}

    def cloche(*arguments):
        command = *prefix, installed / "venv/bin/cloche", *arguments
        return run(*command, cwd=project, env=env, umask=0o077)

    try:
        for profile in ("default", "landlock"):
            result = json.loads(cloche("test", "--json", "--profile", profile, "--node", NODES[24]))
            assert (result["verdict"], result["counts"]["passed"]) == ("VERDICT_PASSED", 1)
    finally:
        cloche("stop")
    assert "2 outcomes" in cloche("verify")
