"""The jest and vitest projects that the speed table is measured on."""

import functools
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from scripts.benchmarks.harness import PATH, SUITES, suite_directory
from tests.support import make_repo, write

TEMPLATES = Path(__file__).with_name("templates")
THINGS = (
    *("user", "order", "product", "invoice", "payment"),
    *("review", "coupon", "ticket", "report", "shipment"),
)
INSTALL = (
    "npm install --ignore-scripts --no-audit --no-fund --omit-lockfile-registry-resolved"
    " --before=2027-01-02T00:00:00Z"
)


@dataclass(frozen=True)
class Subject:
    runner: str
    passed: int
    test: str
    # This is a source file that only the tests beside it reach.
    leaf: str | None
    others: tuple[str, ...]


def _each(pattern):
    return tuple(pattern.format(name) for name in THINGS[1:])


_ZOD = "src/v4/classic/tests/{}.test.ts"
SUBJECTS = {
    "nest": Subject(
        "jest",
        100,
        "src/user/user.service.spec.ts",
        "src/user/user.util.ts",
        _each("src/{0}/{0}.util.ts"),
    ),
    "react": Subject(
        "vitest", 50, "src/user/List.test.tsx", "src/user/format.ts", _each("src/{0}/format.ts")
    ),
    "zod": Subject(
        "vitest",
        SUITES["zod"]["expect"]["passed"],
        _ZOD.format("array"),
        None,
        tuple(map(_ZOD.format, ("enum", "map", "set", "tuple", "union", "number", "record"))),
    ),
}


@functools.cache
def installed(name):
    """An application has ten modules, each made from the template's "thing"."""
    if name in SUITES:
        return suite_directory(name)
    directory = platformdirs.user_cache_path("cloche-bench") / name
    if not (directory / ".git").exists():
        template = TEMPLATES / name
        paths = [path for path in template.rglob("*") if path.is_file()]
        files = {".gitignore": "node_modules\n"}
        for thing in THINGS:
            for path in paths:
                text = path.read_text().replace("thing", thing).replace("Thing", thing.title())
                files[str(path.relative_to(template)).replace("thing", thing)] = text
        write(directory, files)
        subprocess.run(INSTALL.split(), cwd=directory, env=os.environ | {"PATH": PATH}, check=True)
        make_repo(directory, {})
    return directory


def checkout(bench, name):
    """A copy in which a bare `cloche test` and the bare runner take the same files."""
    root = bench.directory() / name
    root.parent.mkdir()
    subprocess.run(["cp", "-a", installed(name), root], check=True)
    if name in SUITES:
        # Its script needs tools that the published package lacks.
        selection = {"include": SUITES[name]["files"], "exclude": SUITES[name]["exclude"]}
        config = f"export default {json.dumps({'test': selection})};\n"
        make_repo(root, {"cloche.toml": 'runner = "vitest"\n', "vitest.config.mjs": config})
    return root
