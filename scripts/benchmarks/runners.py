"""jest and vitest projects, from an edit to the whole suite's result, beside their own modes."""

import functools
import os
import time

from scripts.benchmarks.harness import NODE, interleave, row, run
from scripts.benchmarks.interfaces import interfaces
from scripts.benchmarks.subjects import SUBJECTS, checkout
from scripts.benchmarks.watching import MODES, Watcher
from tests.support import CLOCHE, git

EDITS = 5
PAUSE_S = 3
RELATED = {"jest": ["--findRelatedTests"], "vitest": ["related", "--run"]}
WHOLE = {"jest": [], "vitest": ["run"]}


def edit(root, path):
    """Adds code that runs, since a comment may leave the transformed module as it was."""
    with (root / path).open("a") as file:
        file.write(f"\nObject({time.time_ns()});\n")


def measure(bench):
    daemon = bench.daemon().start()
    for name in bench.subjects:
        timing = _Timing(bench, daemon, name)
        for path, what in ((timing.subject.test, "test"), (timing.subject.leaf, "leaf source")):
            if path:
                timing.same_file(path, what)
        timing.other_files()
        timing.readme()
        timing.fresh()


class _Timing:
    def __init__(self, bench, daemon, name):
        self.bench, self.daemon, self.name, self.subject = bench, daemon, name, SUBJECTS[name]
        self.ours, *self.theirs = (checkout(bench, name) for _ in range(3))
        self.program = f"node_modules/.bin/{self.subject.runner}"
        self.ways = interfaces(bench, daemon, self.ours, [], NODE)
        self.after("gRPC")

    def after(self, way, path=None):
        if path:
            edit(self.ours, path)
        assert self.ways[way]() == self.subject.passed

    def same_file(self, path, what):
        runner = self.subject.runner
        # Vitest would first run the whole suite, which changes nothing about a later edit.
        near = [os.path.dirname(path) if self.subject.leaf else path] if runner == "vitest" else []
        caches = {"NODE_COMPILE_CACHE": str(self.bench.directory())}, {}
        contenders, watchers = {}, []
        for mode, root, words, env in zip(
            ("best", "default"), self.theirs, MODES[runner], caches, strict=True
        ):
            git(root, "checkout", ".")
            watchers.append(Watcher(self.bench, root, [self.program, *words, *near], env))
            change = functools.partial(edit, root, path)
            contenders[mode] = functools.partial(watchers[-1].after, change)
        ours = {"Python": "best", "MCP": "best", "`cloche test`": "default"}
        contenders |= {way: functools.partial(self.after, way, path) for way in ours}
        for name in ("Python", "best", "default"):
            time.sleep(1)
            contenders[name]()
        times = interleave(EDITS, contenders, rest_s=PAUSE_S)
        for watcher in watchers:
            watcher.stop()
        for way, mode in ours.items():
            work = f"{self.name}: the same {what} again, {way}"
            row(work, f"{runner}'s {mode} watch mode", times[way], times[mode])

    def other_files(self):
        own, related = iter(self.subject.others), iter(self.subject.others)
        command = [self.program, *RELATED[self.subject.runner]]

        def theirs():
            edit(self.theirs[1], path := next(related))
            run([*command, path], self.theirs[1])

        contenders = {"ours": lambda: self.after("`cloche test`", next(own)), "own": theirs}
        times = interleave(EDITS, contenders, rest_s=PAUSE_S)
        work = f"{self.name}: a first edit to another file, `cloche test`"
        row(work, f"`{' '.join(RELATED[self.subject.runner])}`", times["ours"], times["own"])

    def readme(self):
        time.sleep(PAUSE_S)
        contenders = {
            "edited": lambda: self.after("Python", "README.md"),
            "unchanged": lambda: self.after("Python"),
        }
        times = interleave(15, contenders)
        work = f"{self.name}: an edit to the README, Python"
        row(work, "an unchanged run", times["edited"], times["unchanged"])

    def fresh(self):
        home = {"CLOCHE_HOME": str(self.daemon.home.root)}
        own = [self.program, *WHOLE[self.subject.runner]]
        contenders = {
            "ours": lambda: run([CLOCHE, "test", "--fresh", "--node", NODE], self.ours, home),
            "own": lambda: run(own, self.theirs[1]),
        }
        # Only jest keeps transformed code between runs.
        if self.subject.runner == "jest":
            contenders["own"]()
        times = interleave(self.bench.rounds, contenders)
        work = f"{self.name}: the whole suite, `cloche test --fresh`"
        row(work, f"`{self.subject.runner}`, caches warm", times["ours"], times["own"])
