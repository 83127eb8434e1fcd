"""Runs the `sh` and `python` blocks of the pages for users, in a copy of the basic example."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cloche.cli.main import COMMANDS, parser_for
from tests.support import CLOCHE, FAILING, PROJECT, TOOLS, make_repo, write

INTERPRETERS = {"sh": ["bash", "-eo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
BLOCKS = [
    pytest.param(language, code, id=f"{page}-{number}")
    for page in ("cli", "api")
    for number, (language, code) in enumerate(
        re.findall(
            r"```(sh|python)\n(.*?)```", (PROJECT / f"docs/{page}.md").read_text(), re.DOTALL
        )
    )
]


@pytest.fixture
def checkout(tmp_path):
    return make_repo(shutil.copytree(PROJECT / "docs/examples/basic", tmp_path / "basic"), {})


@pytest.fixture
def env(daemon, node):
    places = [Path(CLOCHE).parent, Path(node).parent, TOOLS / "grpcurl/bin", os.environ["PATH"]]
    return daemon.env | {"PATH": os.pathsep.join(map(str, places))}


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_the_example_runs(checkout, env, language, code):
    subprocess.run([*INTERPRETERS[language], code], cwd=checkout, env=env, check=True)


def test_the_grpcurl_example_fails_once_one_file_does(checkout, env):
    (code,) = [block.values[1] for block in BLOCKS if "grpcurl" in block.values[1]]
    assert subprocess.run(["sh", "-c", code], cwd=checkout, env=env).returncode == 0
    write(checkout, {"test/new.test.js": FAILING})
    assert subprocess.run(["sh", "-c", code], cwd=checkout, env=env).returncode == 1


def test_the_command_line_page_names_every_command_and_every_flag_of_test():
    page = (PROJECT / "docs/cli.md").read_text()
    flags = set(re.findall(r"--[a-z-]+", parser_for("test").format_help()))
    assert [word for word in [*COMMANDS, *flags] if not re.search(rf"`[^`\n]*{word}", page)] == []


def test_the_basic_example_passes_from_this_checkout(daemon):
    done = daemon.cli("test", "docs/examples/basic", cwd=PROJECT)
    assert done.stdout.startswith("PASSED 4 passed | 2 files"), done.stdout + done.stderr
