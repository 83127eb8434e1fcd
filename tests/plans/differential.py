"""Generates scripts with a failure planted somewhere, and compares Cloche with `npm test`.

`python -m tests.plans.differential COUNT [SEED]` makes a long run, with the `node` on PATH.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from cloche.v1 import result_pb2 as pb
from tests.support import FAILING, PASSING, Daemon, make_repo

WRAPPER = """
const [program, ...words] = process.argv.slice(2);
const { status } = require('node:child_process').spawnSync(program, words, { stdio: 'inherit' });
process.exit(%s);
"""
WRITES = "require('node:fs').writeFileSync(%r, %r);\n"


class Project:
    """One generated repo. Of its leaves, which are commands that can fail, one does."""

    def __init__(self, seed, planted=None):
        self.random = random.Random(seed)
        self.planted = planted
        self.leaves = 0
        self.names = 0
        self.files = {".gitignore": "*.built.js\n*.log\n"}
        self.scripts = {"": {}}
        self.members = []
        self.script("", "test", 3)
        if self.random.random() < 0.15:
            self.files["cloche.toml"] = 'exclude = ["fixtures"]'
        for directory, scripts in self.scripts.items():
            manifest = {"name": directory.replace("/", "-") or "root", "scripts": scripts}
            if not directory and self.members:
                manifest["workspaces"] = self.members
            self.files[os.path.join(directory, "package.json")] = json.dumps(manifest)

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def file(self, directory, prefix, text, suffix=".js"):
        name = self.name(prefix) + suffix
        self.files[os.path.join(directory, name)] = text
        return name

    def script(self, package, name, depth):
        scripts = self.scripts.setdefault(package, {})
        scripts[name] = ""
        scripts[name] = self.command(package, package, depth)
        for hook in ("pre", "post"):
            if self.random.random() < 0.15:
                scripts[hook + name] = self.command(package, package, min(depth, 1))
        return name

    def leaf(self, directory):
        self.leaves += 1
        fails = self.leaves == self.planted
        test = FAILING if fails else PASSING
        kind = self.random.choice(
            ["runner"] * 5 + ["main", "xargs", "built", "zone", "step", "shell", "trace", "glob"]
        )
        if kind == "runner":
            return f"node --test {self.file(directory, 't', test)}"
        if kind == "main":
            return f"node {self.file(directory, 't', test)}"
        if kind == "xargs":
            return f"(find . -name {self.file(directory, 't', test)} | xargs node --test)"
        if kind == "glob":
            return f"node --test {self.file(directory, 't', test, '.spec.js')[:-6]}*.js"
        if kind == "built":
            built = self.name("t") + ".built.js"
            return (
                f"(node {self.file(directory, 'b', WRITES % (built, test))} && node --test {built})"
            )
        if kind == "zone":
            name = self.file(
                directory, "t", f"if (process.env.MODE) {{ {test} }} else {{ {PASSING} }}"
            )
            return f"(node --test {name} && MODE=1 node --test {name})"
        if kind == "step":
            return f"node {self.file(directory, 's', f'process.exit({int(fails)});')}"
        if kind == "shell":
            return "false" if fails else "true"
        # The test passes, but leaves a file that the script forbids.
        log = self.name("leak") + ".log"
        name = self.file(directory, "t", PASSING + (WRITES % (log, "x") if fails else ""))
        looks = self.random.choice([f"[ ! -f {log} ]", f"! cat {log}", f"! ls | grep {log}"])
        return f"(node --test {name} && {looks})"

    def command(self, package, directory, depth):
        kind = self.random.choice(
            [
                "leaf",
                "and",
                "and",
                "and",
                "then",
                "or",
                "pipe",
                "subshell",
                "if",
                "cd",
                "wrapper",
                "judge",
                "env",
                "run",
                "run",
                "file",
                "workspace",
                "prefix",
                "background",
            ]
        )
        if not depth or kind == "leaf":
            return self.leaf(directory)

        def inner(place=directory):
            return self.command(package, place, depth - 1)

        def in_file():
            return self.file(directory, "x", inner() + "\n", ".sh")

        if kind in ("and", "then", "or"):
            return f"{{ {inner()} {({'and': '&&', 'then': ';', 'or': '||'})[kind]} {inner()}; }}"
        if kind == "pipe":
            end = self.random.choice(["cat", "tee out.log", "grep -v nothing"])
            return f"({{ {inner()}; }} | {end})"
        if kind == "subshell":
            return f"( {inner()} )"
        if kind == "if":
            return f"if {inner()}; then {inner()}; else {inner()}; fi"
        if kind == "cd":
            below = self.name("d")
            self.files[os.path.join(directory, below, "keep")] = ""
            return f"(cd {below} && {inner(os.path.join(directory, below))})"
        if kind in ("wrapper", "judge"):
            self.leaves += kind == "judge"
            code = "3" if kind == "judge" and self.leaves == self.planted else "status"
            return f"node {self.file(directory, 'w', WRAPPER % code)} sh {in_file()}"
        if kind == "env":
            return f"env NAME=value sh {in_file()}"
        if kind == "file":
            return f"bash -e {in_file()}"
        if kind == "background":
            return f"({{ {inner()}; }} & wait $!)"
        if kind == "run" or package or directory:
            return f"npm run {self.script(package, self.name('part'), depth - 1)}"
        others = [f"packages/{self.name('p')}" for _ in range(1 + (kind == "workspace"))]
        for other in others:
            self.script(other, "test", depth - 1)
        if kind == "prefix":
            return f"npm test --prefix {others[0]}"
        self.members += others
        return "npm test " + " ".join(f"-w {other}" for other in others)


def generate(seed):
    """Every fifth has no failure, so that failing everything would not pass a few seeds."""
    clean = Project(seed)
    if seed % 5 == 4:
        return clean
    return Project(seed, random.Random(f"planted {seed}").randint(1, clean.leaves))


def compare(daemon, directory, seed, node):
    """What kind of agreement it was. Raises AssertionError on a wrong verdict."""
    project = generate(seed)
    root = make_repo(directory / str(seed), project.files, commit=False)
    result = daemon.run(root, node=node)
    # Only a pass can be reused.
    again = daemon.run(root, node=node) if result.verdict == pb.VERDICT_PASSED else result
    env = {"PATH": f"{Path(node).parent}:/usr/bin:/bin", "HOME": str(directory), "CI": "1"}
    own = subprocess.run(
        ["npm", "test", "--no-update-notifier"], cwd=root, env=env, capture_output=True, text=True
    )
    said = f"{own.stdout[-1000:]}{own.stderr[-1000:]}\n{result}\nSeed {seed}: {project.scripts}"
    assert again.verdict == result.verdict, said
    assert result.verdict in (pb.VERDICT_PASSED, pb.VERDICT_FAILED, pb.VERDICT_NO_TESTS), said
    if own.returncode:
        assert result.verdict == pb.VERDICT_FAILED, said
        return "both fail"
    if result.verdict != pb.VERDICT_FAILED:
        return "both pass" if result.verdict == pb.VERDICT_PASSED else "no tests"
    assert project.planted, said
    return "the script hides a failure, and Cloche does not"


def judged(daemon, directory, seed):
    try:
        return compare(daemon, directory, seed, shutil.which("node"))
    except AssertionError as error:
        print(error, flush=True)
        return "wrong"


def main(count, seed=0):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        daemon = Daemon(directory / "home").start()
        try:
            seeds = range(seed, seed + count)
            print(dict(kinds := Counter(judged(daemon, directory, each) for each in seeds)))
            sys.exit(bool(kinds["wrong"]))
        finally:
            daemon.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
