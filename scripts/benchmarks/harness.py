"""What every benchmark shares: daemons, suites, interleaved timing and the table's rows."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import platformdirs

from tests.support import PROJECT, TOOLS, Daemon

SUITE_LIST = PROJECT / "tests/data/suites.json"
SUITES = json.loads(SUITE_LIST.read_text())
CORES = len(os.sched_getaffinity(0))
# An official build. Others lack the start-up snapshot, which would flatter a warm sandbox.
NODE = str(TOOLS / "official-node/node_modules/node-linux/bin/node")
PATH = os.pathsep.join([str(Path(NODE).parent), os.environ["PATH"]])
# Peers get what a sandbox has. A variable such as NODE_EXTRA_CA_CERTS slows each start of Node.
ENV = {"PATH": PATH, "HOME": str(Path.home()), "TZ": "UTC", "LANG": "C.UTF-8"}
ENV |= {name: os.environ[name] for name in ("CLOCHE_BWRAP",) if name in os.environ}


def suite_directory(name):
    directory = platformdirs.user_cache_path("cloche-bench") / name
    prepare = [sys.executable, PROJECT / "scripts/prepare", SUITE_LIST, name, directory]
    subprocess.run(prepare, env=os.environ | {"PATH": PATH}, check=True)
    return directory


def suite_files(name, directory):
    found = {path for pattern in SUITES[name]["files"] for path in directory.glob(pattern)}
    return sorted({str(path.relative_to(directory)) for path in found} - {*SUITES[name]["exclude"]})


def bare(files, node=NODE):
    return [node, "--test", f"--test-concurrency={CORES}", *files]


def run(command, directory, env=None, may_fail=False):
    done = subprocess.run(
        command, cwd=directory, env=ENV | (env or {}), stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode:
        said = (done.stdout + done.stderr)[-1500:].decode(errors="replace")
        print(f"{command[:3]} failed:\n{said}", file=sys.stderr)
        if not may_fail:
            sys.exit(1)
    return done.stdout


def interleave(rounds, contenders, **options):
    """The median seconds of each contender."""
    times = samples(rounds, contenders, **options)
    return {name: statistics.median(each) for name, each in times.items()}


def samples(rounds, contenders, before=lambda: None, rest_s=0.2):
    """Each contender's seconds in each round. The order turns, and each starts after a rest."""
    names = list(contenders)
    times = {name: [] for name in names}
    for number in range(rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            time.sleep(rest_s)
            before()
            started = time.perf_counter()
            contenders[name]()
            times[name].append(time.perf_counter() - started)
    return times


def row(work, against, ours_s, peer_s):
    ratio = ours_s / peer_s
    shown = f"{ratio:.2f}x" if ratio > 0.1 else f"{1 / ratio:.0f}x faster"
    print(f"| {work} | {against} | {_time(ours_s)} | {_time(peer_s)} | {shown} |", flush=True)


def fact(work, value):
    print(f"| {work} | | {value} | | |", flush=True)


def _time(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"


class Bench(ExitStack):
    def __init__(self, scratch, suites, subjects, rounds):
        super().__init__()
        self.scratch, self.suites, self.subjects, self.rounds = scratch, suites, subjects, rounds
        self._made = 0

    def directory(self):
        self._made += 1
        return self.scratch / str(self._made)

    def daemon(self, config=""):
        daemon = Daemon(self.directory(), config)
        self.callback(daemon.stop)
        return daemon

    def checkout(self, name):
        """A copy of a suite, under its own name, since tests may write to it."""
        return shutil.copytree(suite_directory(name), self.directory() / name, symlinks=True)
