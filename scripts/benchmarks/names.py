"""One test by its name, beside the runner's own filter."""

import functools
import re

from scripts.benchmarks.harness import NODE, interleave, row, run
from scripts.benchmarks.runners import EDITS, PAUSE_S, WHOLE, edit
from scripts.benchmarks.subjects import SUBJECTS, checkout
from tests.support import CLOCHE


def measure(bench):
    daemon = bench.daemon().start()
    for name in bench.subjects:
        _measure(bench, daemon, name)


def _measure(bench, daemon, name):
    subject, ours, theirs = SUBJECTS[name], checkout(bench, name), checkout(bench, name)
    home = {"CLOCHE_HOME": str(daemon.home.root)}
    own = [f"node_modules/.bin/{subject.runner}", *WHOLE[subject.runner]]
    result = daemon.run(ours, node=NODE)
    assert result.counts.passed == subject.passed
    run([*own, subject.test], theirs)
    page = daemon.call("ArchiveRead", uri=result.archives[0].uri, query={"file": subject.test})
    title = page.tests[0].record.name.replace(" > ", " ")
    pattern = re.sub(r"[^\w ]", r"\\\g<0>", title)

    # Each run follows an edit to the test's file, so that no pass of it is reused.
    def by_cloche(files):
        edit(ours, subject.test)
        run([CLOCHE, "test", "--node", NODE, "--name", pattern, *files], ours, home)

    def by_runner(files):
        edit(theirs, subject.test)
        run([*own, *files, "-t", pattern], theirs)

    for files, work in (([], "in the whole suite"), ([subject.test], "in its file")):
        contenders = {
            "ours": functools.partial(by_cloche, files),
            "own": functools.partial(by_runner, files),
        }
        times = interleave(EDITS if files else bench.rounds, contenders, rest_s=PAUSE_S)
        peer = f"`{subject.runner} {'FILE ' * len(files)}-t`"
        row(f"{name}: one test by name {work}, after an edit", peer, times["ours"], times["own"])
