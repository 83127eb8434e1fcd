"""Each suite through `cloche test --fresh`, with its counts checked, beside its own runner."""

import json
import statistics

import cloche
from scripts.benchmarks.harness import CORES, NODE, SUITES, bare, row, run, samples, suite_files
from tests.support import CLOCHE

SHORT_ROUNDS = 15
OWN_COMMANDS = {
    "mocha": ["node_modules/.bin/mocha"],
    "tape": ["node_modules/.bin/tape"],
    "jest": ["node_modules/.bin/jest", "--no-cache", f"--maxWorkers={CORES}", "--runTestsByPath"],
    "vitest": ["node_modules/.bin/vitest", "run", f"--maxWorkers={CORES}"],
}


def measure(bench):
    daemon = bench.daemon().start()
    for name in bench.suites:
        _measure_suite(bench, daemon, name)


def _measure_suite(bench, daemon, name):
    runner, expected = SUITES[name]["runner"], SUITES[name]["expect"]
    ours, theirs = bench.checkout(name), bench.checkout(name)
    files = suite_files(name, ours)
    command = [CLOCHE, "test", "--fresh", "--json", "--node", NODE, "--runner", runner]
    home = {"CLOCHE_HOME": str(daemon.home.root)}

    def through_cloche():
        result = json.loads(run([*command, *files], ours, home, may_fail=True))
        assert result["verdict"] == "VERDICT_PASSED", (name, result["failures"])
        assert expected.items() <= result["counts"].items(), (name, result["counts"])

    def through_python():
        counts = client.test(ours, files=files, node=NODE, runner=runner, fresh=True).counts
        assert expected == {name: getattr(counts, name) for name in expected}, (name, counts)

    client = bench.enter_context(cloche.connect(home=daemon.home.root))
    own = bare(files) if runner == "node" else [*OWN_COMMANDS[runner], *files]
    # The first accept has its own row, in the group "worlds".
    daemon.call(
        "Admit",
        dispatch={
            "workspace": str(ours),
            "files": files,
            "toolchain_digest": daemon.call("AcceptToolchain", path=NODE).digest,
        },
    )
    # Some suites fail now and then on a busy machine. The peer has still done its work.
    contenders = {"ours": through_cloche, "own": lambda: run(own, theirs, may_fail=True)}
    # The command's own start would be most of a suite that takes under a second.
    is_short = samples(1, {"own": contenders["own"]})["own"][0] < 1
    if is_short:
        contenders["ours"] = through_python
    times = samples(SHORT_ROUNDS if is_short else bench.rounds, contenders)
    peer = "`node --test`" if runner == "node" else f"`{runner}`"
    ours_s, own_s = statistics.median(times["ours"]), statistics.median(times["own"])
    # The first run has no past durations to order its files by.
    work = f"{name}, {len(files)} files (first run {times['ours'][0] / own_s:.2f}x)"
    row(work + ", Python" * is_short, peer, ours_s, own_s)
