"""Generated jest and vitest projects, and random edits to all that their runners look at.

`python -m tests.reuse.runner_edits RUNNER COUNT [SEED [NODE_MODULES]]` makes a long run.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import NODES, TOOLS, Daemon, make_repo, write

EDITS_OF_A_PROJECT = 25
# A module imports only later ones, so there is no cycle.
MODULES = ["a", "b", "c", "d"]
TESTS = ["t0", "t1", "t2"]

# This takes a module's text from memory if it can, as a type checker does, and has an input too.
REWRITE = """
const texts = new Map();
const text = (file) => texts.get(file) ?? (existsSync(file) ? readFileSync(file, 'utf8') : '');
function rewrite(code, file) {
  texts.set(file, code);
  const sum = (name) => [...text(resolve(name))].reduce((all, one) => all + one.charCodeAt(), 0);
  return code.replace(/SUM<(.*?)>/g, (_, name) => sum(name));
}
"""
# Whether the field hides its parent's value depends on tsconfig.json.
BY_TSCONFIG = "new (class extends (class { f: any = 1; }) { f: any; })().f"


class Project:
    """Each file is a function of chance, and an edit draws one again or removes it."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.has_projects = seed % 3 == 1
        self.files = {
            "input.txt": self.word,
            "data.txt": self.word,
            "tsconfig.json": self.tsconfig,
            "README.md": self.word,
            "node_modules/dep/index.js": lambda: f"exports.v = '{self.word()}';",
            "__mocks__/dep.js": lambda: self.module("d"),
            "packages/named/package.json": self.manifest,
            "packages/named/index.js": lambda: self.module("d"),
        }
        for name in MODULES:
            # Each of these shadows a later one, or stands in for it.
            for path in ("src/%s.js", "src/%s.ts", "src/%s/index.js", "alt/%s.js"):
                self.files[path % name] = lambda name=name, path=path: self.module(name, path)
            self.files[f"src/__mocks__/{name}.js"] = lambda: self.module("d")
        self.needed = {f"{name}.test.js": self.test for name in TESTS} | {
            self.config_name: self.config,
            "setup.js": self.set_up,
            "global.js": self.global_set_up,
        }
        self.files |= self.needed

    def word(self):
        """Most edits change a file's size, and some do not."""
        return self.chance.choice(["x", "y", "zz", "www"])

    def tsconfig(self):
        options = {"useDefineForClassFields": self.chance.random() < 0.5, "target": "es2022"}
        options |= {"isolatedModules": self.is_isolated, "types": [], "lib": ["es5"]}
        return json.dumps({"compilerOptions": options | {"skipLibCheck": True}})

    def manifest(self):
        return json.dumps({"name": self.chance.choice(["named", "other"])})

    def specifier(self, names=MODULES, here="./src"):
        name = self.chance.choice(names)
        return self.chance.choice([f"{here}/{name}", f"{here}/{name}", f"@/{name}"])

    def module(self, name, path=""):
        parts = [repr(self.word())]
        if (later := MODULES[MODULES.index(name) + 1 :]) and self.chance.random() < 0.5:
            parts.append(self.value(self.specifier(later, "../" * path.count("/") + "src")))
        if self.chance.random() < 0.25:
            source = self.chance.choice(["input.txt", *(f"src/{each}.js" for each in MODULES)])
            parts.append(f"'SUM<{source}>'")
        if path.endswith(".ts"):
            parts.append(BY_TSCONFIG)
        return self.exporting(f"[{', '.join(parts)}]")

    def look(self):
        path = self.chance.choice(["data.txt", *(f"src/{name}.js" for name in MODULES)])
        module, mocked = self.specifier(), self.specifier()
        return self.chance.choice(
            [self.value(module)] * 5
            + [
                self.value(self.chance.choice(["dep", "named"])),
                f"({self.mock}('{mocked}'), {self.value(mocked)})",
                f"({self.mock}('{mocked}', () => ({{ v: 'made' }})), {self.value(module)})",
                f"fs.readFileSync('{path}', 'utf8')",
                f"await fs.promises.readFile('{path}', 'utf8')",
                f"fs.statSync('{path}').size",
            ]
        )

    def test(self):
        """It prints what it saw, so a stale reuse shows though every test passes."""
        looks = (f"await attempt(async () => {self.look()})" for _ in range(2))
        return self.seeing(f"[{', '.join(looks)}, globalThis.fromSetUp, process.env.FROM_GLOBAL]")

    def set_up(self):
        value = self.value("./src/d") if self.chance.random() < 0.3 else repr(self.word())
        return f"try {{ globalThis.fromSetUp = {value}; }} catch {{}}"

    def global_set_up(self):
        values = [self.value("./src/c"), f"{self.fs}.readFileSync('data.txt', 'utf8')"]
        value = self.chance.choice([*values, *[repr(self.word())] * 3])
        body = f"try {{ process.env.FROM_GLOBAL = String({value}); }} catch {{}}"
        return f"{self.default_export} async () => {{ {body} }};"

    def alias(self):
        return self.chance.choice(["src", "src", "alt"])

    def first(self):
        usual = {f"src/{name}.js" for name in MODULES} | {"tsconfig.json", *self.needed}
        odds = {path: 0.9 if path in usual else 0.4 for path in self.files}
        odds |= dict.fromkeys([*self.needed, "tsconfig.json"], 1)
        return {
            path: make() for path, make in self.files.items() if self.chance.random() < odds[path]
        }

    def edit(self, root):
        path = self.chance.choice([*self.files, *(f"src/{name}.js" for name in MODULES * 5)])
        before = (root / path).exists() and (root / path).read_text()
        if before and path not in self.needed and self.chance.random() < 0.25:
            (root / path).unlink()
            return f"removed {path}"
        if (text := self.files[path]()) == before:
            return self.edit(root)
        write(root, {path: text})
        return f"wrote {path}"


class Jest(Project):
    config_name, mock, fs = "jest.config.js", "jest.doMock", "require('fs')"
    default_export = "module.exports ="

    def __init__(self, seed):
        kinds = ["none", "own", "babel", "own", "none", "ts", "none", "own", "babel", "types"]
        self.kind = kinds[seed % len(kinds)]
        self.is_isolated = self.kind == "ts"
        super().__init__(seed)

    def fixed(self):
        imports = (
            "const { existsSync, readFileSync } = require('fs'), { resolve } = require('path');"
        )
        exports = "exports.process = (code, file) => ({ code: rewrite(code, file) });"
        return {"package.json": "{}", "rewrite.js": imports + REWRITE + exports}

    def value(self, specifier):
        return f"require('{specifier}').v"

    def exporting(self, value):
        declared = "declare const exports: any, require: any; export {};" * (BY_TSCONFIG in value)
        return f"{declared}exports.v = {value};"

    def seeing(self, value):
        return f"""
const fs = require('fs');
const attempt = (look) => look().catch((error) => error.code ?? error.name);
test('looks', async () => console.log('saw', JSON.stringify({value})));
"""

    def config(self):
        typescript = {r"\.ts$": ["ts-jest", {"diagnostics": {"ignoreCodes": [2441, 2612, 151001]}}]}
        transform = {
            "none": {},
            "own": {r"(src|alt)/[abd].*\.js$": "<rootDir>/rewrite.js"},
            "babel": {r"\.js$": "babel-jest"},
        }.get(self.kind, typescript)

        def project(name):
            return {
                "displayName": name,
                "transform": transform,
                "moduleFileExtensions": ["ts", "js", "json"][transform is not typescript :],
                "moduleNameMapper": {"^@/(.*)$": f"<rootDir>/{self.alias()}/$1"},
                "setupFiles": ["<rootDir>/setup.js"],
            }

        config = project("one")
        if self.has_projects:
            config = {"projects": [config, project("two") | {"testMatch": ["**/t[01].test.js"]}]}
        return f"module.exports = {json.dumps(config | {'globalSetup': './global.js'})};"


class Vitest(Project):
    config_name, mock, fs = "vitest.config.js", "vi.doMock", "(await import('node:fs'))"
    default_export, is_isolated = "export default", True

    def __init__(self, seed):
        self.pool = ["forks", "threads", "threads", "forks", "vmThreads"][seed % 5]
        self.has_plugin = seed % 2 == 1
        super().__init__(seed)

    def fixed(self):
        return {"package.json": '{"type": "module"}', "node_modules/dep/package.json": "{}"}

    def value(self, specifier):
        # Vite resolves a literal as it transforms the importer, and any other when it is reached.
        is_literal = specifier.startswith(".") and self.chance.random() < 0.5
        return f"(await import({'' if is_literal else '[] + '}'{specifier}')).v"

    def exporting(self, value):
        return f"export const v = {value};"

    def seeing(self, value):
        head = f"import '{self.specifier()}';" if self.chance.random() < 0.3 else ""
        if self.chance.random() < 0.2:
            head += f"vi.mock('{self.specifier()}');"
        return f"""
import fs from 'node:fs';
import {{ test, vi }} from 'vitest';
{head}
const attempt = (look) => look().catch((error) => error.code ?? error.name);
test('looks', async () => console.log('saw', JSON.stringify({value})));
"""

    def config(self):
        def project(name, include):
            plugin = "{ name: 'rewrite', enforce: 'pre', transform: rewrite }" * self.has_plugin
            return f"""plugins: [{plugin}],
                resolve: {{ alias: {{ '@': resolve('{self.alias()}') }} }},
                test: {{ name: '{name}', include: ['{include}'], pool: '{self.pool}',
                    setupFiles: ['./setup.js'], globalSetup: ['./global.js'] }}"""

        config = project("one", "*.test.js")
        if self.has_projects:
            config = f"test: {{ projects: [{{ {config} }}, {{ {project('two', 't0.test.js')} }}] }}"
        imports = "import { existsSync, readFileSync } from 'fs'; import { resolve } from 'path';"
        return f"{imports}{REWRITE}export default {{ {config} }};"


def seen(daemon, result):
    """Each file's verdict, and what it printed in each of its projects."""
    texts = daemon.call("ArchiveRead", uri=result.archives[0].uri, search={"text": "saw ["}).texts
    return {
        file.path: (file.verdict, sorted(each.text for each in texts if each.file == file.path))
        for file in result.files
    }


def create(root, runner, seed, installed=None):
    project = {"jest": Jest, "vitest": Vitest}[runner](seed)
    make_repo(root, {".gitignore": "node_modules/\n", "cloche.toml": f'runner = "{runner}"'})
    installed = installed or TOOLS / f"packages-{runner}/node_modules"
    subprocess.run(["cp", "-al", installed, root / "node_modules"], check=True)
    write(root, project.fixed() | project.first())
    return project


def compare(daemon, root, runner, seed, edits, installed=None):
    """Edits a new project, and returns how many files would be reused and how many would run.

    After each edit the daemon says which passes it would reuse, and a fresh run checks them all.
    """
    project = create(root, runner, seed, installed)
    toolchain = daemon.call("AcceptToolchain", path=NODES[24]).digest
    # One sandbox has every file, so that each can find in memory what another made the runner read.
    asked = {"jobs": 1, "files": [f"{name}.test.js" for name in TESTS]}
    asked |= {"workspace": str(root), "toolchain_digest": toolchain}
    answers, reused = {}, 0
    for number in range(edits + 1):
        change = number and project.edit(root)
        forecast = daemon.call("Admit", dispatch=asked, forecast=True).files
        result = daemon.run(**asked, fresh=True)
        fresh = answers[result.operation_id] = seen(daemon, result)
        for file in (file for file in forecast if file.reused_from):
            kept = answers[file.reused_from][file.path]
            assert kept[1], (seed, number, file.path)
            assert kept == fresh[file.path], (seed, number, change, file.path, kept, fresh)
            reused += 1
    return reused, edits * len(TESTS) - reused


def main(runner, count, seed=0, installed=None):
    with tempfile.TemporaryDirectory() as scratch:
        daemon = Daemon(Path(scratch, "home")).start()
        try:
            totals = []
            for start in range(0, int(count), EDITS_OF_A_PROJECT):
                number = int(seed) + len(totals)
                edits = min(EDITS_OF_A_PROJECT, int(count) - start)
                root = Path(scratch, str(number))
                totals.append(compare(daemon, root, runner, number, edits, installed))
                print(f"seed {number}: {totals[-1][0]} reused, {totals[-1][1]} ran", flush=True)
        finally:
            daemon.stop()
    reused, ran = map(sum, zip(*totals, strict=True))
    print(f"{count} edits: {reused} reused files agreed with a fresh run; {ran} ran")


if __name__ == "__main__":
    main(*sys.argv[1:])
