"""Under Landlock, the copies of roots in the temporary directory are bounded."""

import asyncio
import shutil
from functools import partial
from pathlib import Path
from unittest.mock import Mock

from cloche_sandbox.job import ROOT, Boot, Job
from cloche_sandbox.linux import root_copies
from cloche_sandbox.profile import BUILT_IN
from tests.support import wait_until


def test_only_the_copies_in_use_and_the_latest_stay(new_bench, tmp_path, monkeypatch):
    monkeypatch.setattr(root_copies, "SPARE_ROOT_COPIES", 1)
    # Sweeps come often, and the copies age only when this test says so.
    monkeypatch.setattr(root_copies, "ROOT_COPY_IDLE_S", 0.1)
    clock = Mock(return_value=0)
    monkeypatch.setattr(root_copies, "TTLCache", partial(root_copies.TTLCache, timer=clock))
    bench = new_bench()
    # With a colon in its path, a root is copied for an ordinary user too.
    roots = [tmp_path / f"root:{number}" for number in range(3)]
    for root in roots:
        shutil.copytree(bench.root, root, ignore=shutil.ignore_patterns("opt"))

    def start(root):
        boot = Boot(str(root), (f"{ROOT}/bin/sh", "-c", f"printf {ROOT}"), directory="")
        return bench.wait(bench.host.start(BUILT_IN["landlock"], boot))

    def run(sandbox):
        outcome = bench.wait(sandbox.run(Job((), (), b"", 60)))
        assert outcome.exit_code == 0, outcome.output
        return Path(outcome.output.decode())

    waiting = start(roots[0])
    second, third = run(start(roots[1])), run(start(roots[2]))
    assert not second.exists()
    assert run(start(roots[2])) == third
    first = run(waiting)
    del waiting
    clock.return_value = 1
    wait_until(lambda: bench.wait(asyncio.sleep(0.1)) or not (first.exists() or third.exists()))
