"""A fleet in network namespaces: how it scales, what it adds to a local run, and its unit costs."""

import time

import psutil

from cloche.v1.result_pb2 import VERDICT_PASSED
from scripts.benchmarks.harness import CORES, NODE, SUITES, fact, interleave, row, suite_files
from tests.fleet.hosts import Fleet
from tests.support import PASSING, make_repo, sleeping

WORKERS = 8
SLEEPERS = 16
SLEEP_MS = 2000
SMALL_FILES = 200


def measure(bench):
    fleet = Fleet(bench.directory())
    bench.callback(fleet.close)
    _beside_local(bench, fleet, "fastify" if "fastify" in bench.suites else bench.suites[0])
    _scaling(bench, fleet)


def _run(fleet, project, /, **fields):
    result = fleet.daemon.run(project, node=NODE, fresh=True, **({"fleet": True} | fields))
    assert result.verdict == VERDICT_PASSED, (result.error, result.failures[:1])
    return result


def _beside_local(bench, fleet, name):
    project, suite = bench.checkout(name), SUITES[name]
    options = {"files": suite_files(name, project), "runner": f"RUNNER_{suite['runner'].upper()}"}

    def run(**fields):
        counts = _run(fleet, project, **options, **fields).counts
        assert all(getattr(counts, key) == n for key, n in suite["expect"].items()), counts

    (worker,) = fleet.add_workers(1, slots=CORES)
    before_s = _cpu_s(fleet)["daemon"]
    _run(fleet, make_repo(bench.directory(), {"a.test.js": PASSING}))
    sent_mb = sum(each["bytes"] for each in worker.logged("fetched")) / 1e6
    cost = f"{sent_mb:.0f} MB, {_cpu_s(fleet)['daemon'] - before_s:.1f} s of the daemon's CPU"
    fact("a new worker's first run, with accepting Node", cost)
    run()
    times = interleave(bench.rounds, {"fleet": run, "local": lambda: run(fleet=False)})
    row(f"{name} on one worker, `--fresh`", "a local run", times["fleet"], times["local"])
    fleet.stop_workers()


def _scaling(bench, fleet):
    files = {f"{number}.test.js": sleeping(SLEEP_MS) for number in range(SLEEPERS)}
    project = make_repo(bench.directory(), files)

    def timed():
        return interleave(bench.rounds, {"run": lambda: _run(fleet, project)})["run"]

    fleet.add_workers(1)
    _run(fleet, project, files=["0.test.js"])
    one_s = timed()
    fleet.add_workers(WORKERS - 1)
    # Until each has fetched the toolchain and proved its sandbox.
    while len({file.worker for file in _run(fleet, project).files}) < WORKERS:
        continue
    row(f"{SLEEPERS} sleeping files on {WORKERS} one-slot workers", "one worker", timed(), one_s)
    _unit_costs(bench, fleet)


def _unit_costs(bench, fleet):
    files = {f"{number}.test.js": PASSING for number in range(SMALL_FILES)}
    project, before = make_repo(bench.directory(), files), _cpu_s(fleet)
    operation_id = _run(fleet, project).operation_id
    time.sleep(1)  # The workflow ends after the result.
    after = _cpu_s(fleet)
    events = fleet.ask_temporal("workflow", "show", "--workflow-id", operation_id)["events"]
    batches = sum("activityTaskScheduledEventAttributes" in event for event in events)
    spent = ", ".join(f"{who} {(after[who] - before[who]) * 1000:.0f} ms" for who in after)
    fact(f"CPU for {SMALL_FILES} files in {batches} batches ({len(events)} events)", spent)


def _cpu_s(fleet):
    processes = {"daemon": fleet.daemon.process, "Temporal": fleet.temporal}
    return {who: sum(psutil.Process(p.pid).cpu_times()[:2]) for who, p in processes.items()}
