"""Edits a project again and again, and holds each parked run against a cold one.

`python -m tests.execution.parked RUNNER EDITS [SEED]` runs a long series, with pauses of a minute.
"""

import collections
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import TOOLS, Daemon, make_repo, wait_until, write

PACKAGES = {"jest": "packages-jest", "vitest": "packages-vitest"}
PACKAGES |= {"mocha": "packages-scripts", "tape": "runners"}
TEST = "test/a.test.js"
# Code prints the clock like this, and must never have read it before the run was asked for.
CLOCK = re.compile(r"clock=(\d+)")
# Nothing watches this clock, so it tells whether a test or a child process started too early.
UPTIME = re.compile(r"uptime=([\d.]+)")


def install(root, runner):
    if runner in PACKAGES:
        source = TOOLS / PACKAGES[runner] / "node_modules"
        subprocess.run(["cp", "-alT", source, root / "node_modules"], check=True)


class Editor:
    """One checkout on a daemon that nothing else uses, whose log tells what parked."""

    def __init__(self, daemon, root, runner, files):
        self.daemon, self.runner = daemon, runner
        self.root = make_repo(root, {".gitignore": "node_modules\n", **files})
        install(root, runner)
        self._log = daemon.home.log.open()
        self._log.seek(0, 2)
        self._unended = ""
        self.events = collections.Counter()
        self._awaited = collections.Counter()

    def _read_log(self):
        *lines, self._unended = (self._unended + self._log.read()).split("\n")
        for line in (line for line in lines if line.startswith("{")):
            entry = json.loads(line)
            self.events[entry["event"]] += 1
            is_standby, event = (
                entry["event"].startswith("standby_"),
                entry["event"].removeprefix("standby_"),
            )
            if event == "parking":
                self._awaited[is_standby] = entry["runs"]
            self._awaited[is_standby] -= event in ("parked", "not_parked")
        return not +self._awaited

    def run(self, edit=None, **fields):
        """What the run gave, and whether a parked sandbox served it."""
        write(self.root, edit or {})
        self._read_log()
        before, asked_ms = self.events["resumed"], int(time.time() * 1000)
        asked_s = float(Path("/proc/uptime").read_text().split()[0])
        result = self.daemon.run(self.root, runner=f"RUNNER_{self.runner.upper()}", **fields)
        self._read_log()
        self.result = result
        read = {"uri": result.archives[0].uri}
        output = "".join(t.text for t in self.daemon.call("ArchiveRead", **read, read={}).texts)
        self.output, self.asked_s = output, asked_s
        self.clocks = [int(each) - asked_ms for each in CLOCK.findall(output)]
        if not result.counts.files_reused:
            assert min(self.clocks, default=0) >= 0, output
            assert min(map(float, UPTIME.findall(output)), default=asked_s) >= asked_s, output
        tests = self.daemon.call("ArchiveRead", **read, query={}).tests
        answer = {
            "verdict": result.verdict,
            "tests": [(each.record.name, each.record.status) for each in tests],
            "failures": [(f.file, f.test, f.message, f.line, f.column) for f in result.failures],
            "coverage": result.coverage,
            "said": re.findall(r"said=.*", output),
        }
        return answer, self.events["resumed"] > before

    def rest(self):
        wait_until(self._read_log)

    def compare(self, edit, **fields):
        """Edits once all has parked, and tells whether a parked run gave the cold one's answer."""
        self.rest()
        answer, resumed = self.run(edit, **fields)
        clocks, result = self.clocks, self.result
        assert answer == self.run(fresh=True, **fields)[0], edit
        self.clocks, self.result = clocks, result
        return resumed


class Project:
    """The state of a small project, in which the order and the moment of each import show."""

    MODULES = ("first", "second", "third", "patcher", "clock", "timer", "size", "mocker", "child")

    def __init__(self, runner, chance):
        self.runner, self.chance = runner, chance
        self.is_esm = runner in ("vitest", "node")
        self.imports = ["first", "second"]
        self.destructured, self.mocked, self.docblock = set(), None, ""
        self.values = dict.fromkeys(self.MODULES, "0")
        self.expected, self.tail, self.set_up, self.extra = "0", "", "0", 0
        self.lazy = 0

    def _take(self, name, module):
        if self.is_esm:
            return f"import {{ {name} }} from 'node:{module}';"
        return f"const {{ {name} }} = require('node:{module}');"

    def _module(self, name):
        cat = "console.log(`uptime=${execFileSync('cat', ['/proc/uptime', 'src/lazy.js'])}`);"
        mock = {
            "jest": "jest.doMock('./third.js', () => ({ box: { value: 'late mock' } }));",
            "vitest": "vi.doMock('./third.js', () => ({ box: { value: 'late mock' } }));",
        }
        patch = "" if self.is_esm else "require('./first.js').box = { value: 'patched' };"
        does = {
            "patcher": patch,
            "clock": "console.log(`clock=${Date.now()}`);",
            "timer": "setTimeout(() => (globalThis.fired = true), 0);",
            "size": f"{self._take('statSync', 'fs')} order.push(statSync('src/second.js').size);",
            "child": self._take("execFileSync", "child_process") + cat,
            "mocker": mock.get(self.runner, ""),
            "third": "" if self.is_esm else "order.push(Boolean(module.parent), !!require.main);",
        }
        export = "export const box" if self.is_esm else "exports.box"
        return (
            f"const order = (globalThis.order ??= []); order.push('{name}');\n"
            f"{does.get(name, '')}\n{export} = {{ value: {self.values[name]} }};\n"
        )

    def _test(self):
        def load(name):
            path, bound = f"'../src/{name}.js'", name in self.destructured
            if self.is_esm:
                return f"import {f'{{ box as {name} }}' if bound else f'* as {name}'} from {path};"
            return f"const {f'{{ box: {name} }}' if bound else name} = require({path});"

        values = ", ".join(f"({name}.box ?? {name}).value" for name in self.imports)
        library = {
            "node": "import { test } from 'node:test';",
            "tape": "const tape = require('tape');\nconst test = (name, body) => "
            "tape(name, (t) => { try { body(); t.pass(); } catch (e) { t.fail(e); } t.end(); });",
            "mocha": "const test = it;",
        }
        mocker = {"jest": "jest", "vitest": "vi"}.get(self.runner)
        mock = f"{mocker}.mock('../src/{self.mocked}.js', () => ({{ box: {{ value: 'mock' }} }}));"
        lines = [
            self.docblock,
            *map(load, self.imports),
            library.get(self.runner, ""),
            mock if mocker and self.mocked else "",
            f"const values = [{values}];",
            self._take("readFileSync", "fs"),
            "test('tells', () => {",
            "  console.log(`uptime=${readFileSync('/proc/uptime')}`);",
            "  const lazy = readFileSync('src/lazy.js', 'utf8');",
            "  const told = [values, globalThis.order, globalThis.setUp, typeof window, lazy];",
            "  console.log(`clock=${Date.now()} said=${JSON.stringify(told)}`);",
            "});",
            f"test('compares {self.expected}', () => {{",
            f"  if (values[0] === {self.expected} + 1) throw new Error(`got ${{values}}`);",
            "});",
            self.tail,
        ]
        return "\n".join(lines)

    def files(self):
        package = {"type": "module" if self.is_esm else "commonjs"}
        settings = {
            "node": {"scripts": {"test": "node --import ./set-up.js --test"}},
            "jest": {"jest": {"setupFilesAfterEnv": ["./set-up.js"]}},
            "mocha": {"mocha": {"require": "./set-up.js"}},
        }
        config = "export default { test: { globals: true, setupFiles: ['./set-up.js'] } };"
        return {
            "package.json": json.dumps(package | settings.get(self.runner, {})),
            **({"vitest.config.js": config} if self.runner == "vitest" else {}),
            "set-up.js": f"globalThis.setUp = {self.set_up};\n",
            f"notes/{self.extra}.md": "Notes.\n",
            TEST: self._test(),
            "src/lazy.js": f"// {self.lazy}",
            **{f"src/{name}.js": self._module(name) for name in self.MODULES},
        }

    def edit(self, number, kind):
        chance, imports = self.chance, self.imports
        self.tail = re.sub(r"\(+$", "", self.tail)
        self.values = {name: "0" if "(" in text else text for name, text in self.values.items()}
        if kind == "source":
            broken = ("(", "(() => { throw new Error('broken'); })()")
            self.values[imports[-1]] = chance.choice(
                (*[f"{' ' * number}{number}"] * 8, "1", *broken)
            )
        elif kind == "test":
            self.expected = chance.choice(("0", "-1", str(number)))
            self.tail = "\n" * (number % 3) + f"// {number}" + chance.choice([""] * 9 + ["\n(("])
        elif kind == "imports":
            self.imports = chance.sample(self.MODULES, chance.randint(1, 5))
            self.destructured = set(chance.sample(self.MODULES, 2))
        elif kind == "import":
            imports.insert(chance.randint(0, len(imports)), chance.choice(self.MODULES))
            self.imports = list(dict.fromkeys(imports))
        elif kind == "mock":
            self.mocked = None if self.mocked else chance.choice(imports)
            self.tail = f"// {number}"
        elif kind == "docblock":
            dom = {"jest": "jest-environment jsdom", "vitest": "vitest-environment happy-dom"}
            tag = f"/** @{dom.get(self.runner, 'file')} */"
            self.docblock = "" if self.docblock else chance.choice((tag, f"/** {number} */"))
        elif kind == "lazy":
            self.lazy = number
        elif kind in self.MODULES:
            self.imports = [kind, "second"]
        elif kind == "set-up":
            self.set_up = str(number)
        else:
            self.extra += 1
            self.values[imports[0]] = str(number)


KINDS = {"source": 5, "test": 5, "imports": 2, "import": 2, "mock": 2, "docblock": 2}
KINDS |= {"lazy": 2, "set-up": 1, "other": 1}


def series(daemon, root, runner, kinds, seed=0, pause=lambda number: None):
    """Whether a parked run served each edit."""
    project = Project(runner, random.Random(seed))
    editor = Editor(daemon, root, runner, files := project.files())
    editor.run()
    for number, kind in enumerate(kinds, 2):
        project.edit(number, kind)
        before, files = files, project.files()
        pause(number)
        yield editor.compare(
            {path: text for path, text in files.items() if before.get(path) != text}
        )


def main(runner, edits, seed="0"):
    kinds = random.Random(seed).choices(list(KINDS), list(KINDS.values()), k=int(edits))
    # One pause ends just before a renewal, and the other after it.
    pauses = {number: 40 if number % 100 else 70 for number in range(50, len(kinds) + 2, 50)}
    for number in pauses:
        kinds[number - 4 : number - 1] = ["test" if number % 100 else "source"] * 3
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        daemon = Daemon(Path(scratch, "home")).start()
        try:
            root, wait = Path(scratch, "repo"), lambda number: time.sleep(pauses.get(number, 0))
            served = list(series(daemon, root, runner, kinds, seed, wait))
            relieved = daemon.home.log.read_text().count('"standby_resumed"')
        finally:
            daemon.stop()
    by_kind = collections.Counter(kind for kind, each in zip(kinds, served, strict=True) if each)
    paused = sum(served[number - 2] for number in pauses)
    print(f"{runner}: {len(kinds)} edits agreed. Parked runs served {sum(served)}: {dict(by_kind)}")
    print(f"They served {paused} of {len(pauses)} edits after a long pause.")
    print(f"Standbys served {relieved}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
