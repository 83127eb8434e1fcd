"""10,000 dispatches of every kind, after which the daemon holds no more than it did early on."""

import os
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

import cloche
from cloche.v1.result_pb2 import Verdict
from scripts.benchmarks.harness import NODE, fact
from tests.support import FAILING, PASSING, make_repo, sleeping, write

DISPATCHES, SAMPLES = 10_000, 5
# What the last sample may have above the first. Bounded caches are still filling then.
SLACK = {
    "memory, MiB": 8,
    "descriptors": 4,
    "threads": 4,
    "processes": 2,
    "mounts": 2,
    "scratch entries": 4,
}


def measure(bench):
    temporary = bench.directory()
    temporary.mkdir()
    daemon = bench.daemon()
    daemon.env["TMPDIR"] = str(temporary)
    daemon.start()
    files = {"a.test.js": PASSING, "bad.test.js": FAILING, "slow.test.js": sleeping(60_000)}
    project = make_repo(bench.directory(), files)
    endings, samples = Counter(), []
    with cloche.connect(home=daemon.home.root, start=False) as client:
        for number in range(1, DISPATCHES + 1):
            endings[_dispatch(client, project, number)] += 1
            if number % (DISPATCHES // SAMPLES) == 0:
                time.sleep(3)  # For sandboxes to end, and the warm ones to boot.
                samples.append(_sample(daemon.process.pid, [daemon.home.scratch, temporary]))
    mix = ", ".join(f"{count:,} {ending}" for ending, count in endings.most_common())
    fact(f"{DISPATCHES:,} dispatches", mix)
    for name in SLACK:
        series = ", ".join(str(sample[name]) for sample in samples)
        fact(f"The daemon's {name}, every {DISPATCHES // SAMPLES:,}", series)
    if grown := [name for name in SLACK if samples[-1][name] > samples[0][name] + SLACK[name]]:
        sys.exit(f"These grew: {'; '.join(grown)}.")


def _dispatch(client, project, number):
    """Of each hundred: 3 fresh, 2 edits, a failure, a cancel, 3 refusals, and the rest reused."""
    turn = number % 100
    if turn in (10, 60):
        write(project, {"a.test.js": f"{PASSING}// {number}\n"})
    name = {20: "bad", 30: "slow", 41: "gone", 42: "gone", 43: "gone"}.get(turn, "a")
    request = client.request(project, [f"{name}.test.js"], node=NODE, fresh=turn in (1, 2, 3))
    if name == "slow":
        for update in client.watch_operation(client.submit(request).operation_id):
            if update.running:
                client.cancel(request)
    request.wait = True
    try:
        result = client.submit(request).result
    except cloche.Refusal:
        assert name == "gone"
        return "refused"
    ending = Verdict.Name(result.verdict).removeprefix("VERDICT_").lower()
    assert ending == {"a": "passed", "bad": "failed", "slow": "cancelled"}[name], result
    return "reused" if result.counts.files_reused else ending


def _sample(pid, scratch):
    """Memory, threads and descriptors are those of the daemon and of its Python helpers."""
    daemon = psutil.Process(pid)
    sample, mounts = Counter(), set()
    for process in (daemon, *daemon.children(recursive=True)):
        with suppress(psutil.Error, OSError):
            sample["processes"] += 1
            mounts.update(Path(f"/proc/{process.pid}/mountinfo").read_text().splitlines())
            if process.exe() == daemon.exe():
                sample["memory, MiB"] += process.memory_info().rss >> 20
                sample["descriptors"] += process.num_fds()
                sample["threads"] += process.num_threads()
    sample["mounts"] = len(mounts)
    for place in scratch:
        sample["scratch entries"] += sum(len(a) + len(b) for _, a, b in os.walk(place))
    return sample
