"""A job that is held at one of its calls, and goes on in a newer world."""

import asyncio
import contextlib
import os
import signal
import time

import psutil
import pytest

from cloche_sandbox.job import PARK_MARK, ROOT, STALE_MARK, WORLD, Change, Job, SandboxError
from tests.crash.orphans import descendants
from tests.sandbox.roots import NODE
from tests.support import wait_until

PRELUDE = "const fs = require('fs'); process.chdir(process.argv[1]);"


@pytest.fixture
def parking(bench, tmp_path):
    layer = tmp_path / "layer"
    (layer / "gone").mkdir(parents=True)
    for path in ("early", "edited", "gone/inside"):
        (layer / path).write_text("old")
    if os.geteuid() == 0:
        for path in (layer, *layer.rglob("*")):
            os.chown(path, 60999, 60999)
    (tmp_path / "new").write_text("new")
    job = Job((str(layer),), (), b"", 60)

    def park(code, profile="default"):
        sandbox = bench.start((f"{ROOT}/{NODE}", "-e", PRELUDE + code, WORLD), profile)
        parked = bench.wait(sandbox.park(job, ["edited"]))
        return sandbox, parked, lambda *changes: bench.wait(sandbox.resume(job, changes))

    return park


def parked_node(word):
    return next(each for each in descendants(os.getpid(), word) if each.cmdline()[0].endswith(NODE))


@pytest.mark.parametrize("profile", ["default", "landlock"])
def test_a_job_waits_before_its_first_read_and_gets_every_change(parking, tmp_path, profile):
    code = """fs.readFileSync('early'); fs.statSync('edited');
        console.log(fs.readFileSync('./edited', 'utf8'), fs.readdirSync('.').join(),
            fs.statSync('.').mtimeMs, fs.statSync('edited').mtimeMs);"""
    _, parked, resume = parking(code, profile)
    world, paths = parked.observations.world, parked.observations.paths
    assert paths[f"{world}/early"] == 3
    assert paths[f"{world}/edited"] == 1
    assert 1 << 20 < parked.memory_bytes < 200 << 20
    new = str(tmp_path / "new")
    changes = Change("added", "file", new), Change("edited", "file", new), Change("gone", "remove")
    outcome = resume(*changes)
    assert outcome.output == b"new added,early,edited 1000000000000 1000000000000\n"
    assert outcome.observations.paths[f"{world}/./edited"] == 3


def test_a_parked_tree_takes_no_processor_time_and_its_limit_starts_anew(parking):
    code = f"""new (require('worker_threads').Worker)('for (;;);', {{ eval: true }})
        .on('online', () => {{ fs.existsSync('{PARK_MARK}'); process.reallyExit(0); }});"""
    _, _, resume = parking(code)
    node = parked_node("for (;;)")
    # A thread stops only when it next gets the processor.
    threads = [psutil.Process(thread.id) for thread in node.threads()]
    wait_until(lambda: psutil.STATUS_RUNNING not in [thread.status() for thread in threads])
    before = node.cpu_times().user
    time.sleep(0.5)
    assert node.cpu_times().user == before
    began = time.monotonic()
    outcome = resume()
    assert outcome.exit_code == 0
    assert outcome.wall_s <= time.monotonic() - began


def test_a_change_of_mode_is_a_use_of_the_file(parking, tmp_path):
    _, _, resume = parking("fs.chmodSync('edited', 0o755); console.log(fs.statSync('edited').mode)")
    assert resume(Change("edited", "file", str(tmp_path / "new"))).output == b"%d\n" % 0o100755


def test_a_change_never_follows_a_link_that_the_job_made(parking, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    _, _, resume = parking(f"fs.symlinkSync('{outside}', 'link'); fs.readFileSync('edited')")
    with pytest.raises(SandboxError, match="not below a directory"):
        resume(Change("link/file", "file", str(tmp_path / "new")))
    assert not list(outside.iterdir())


def test_a_job_that_cannot_park_or_go_on_has_no_outcome(parking):
    with pytest.raises(SandboxError, match="ended before it could park"):
        parking("")
    _, _, resume = parking(f"fs.readFileSync('edited'); fs.existsSync('{STALE_MARK}')")
    with pytest.raises(SandboxError, match="does not hold"):
        resume()
    _, _, resume = parking("fs.readFileSync('edited'); 'to be killed'")
    (node := parked_node("to be killed")).send_signal(signal.SIGKILL)
    # Its first thread is a zombie before the others have ended.
    with contextlib.suppress(psutil.NoSuchProcess):
        while (node.status(), node.num_threads()) != (psutil.STATUS_ZOMBIE, 1):
            time.sleep(0.01)
    with pytest.raises(SandboxError, match="ended from outside"):
        resume()


def test_a_launcher_serves_on_after_parking_was_cancelled_or_discarded(bench, parking):
    sandbox, _, _ = parking("fs.readFileSync('edited')")
    sandbox.discard()

    async def cancel(sandbox, after_s):
        parked = asyncio.create_task(sandbox.park(Job((), (), b"", 20), []))
        await asyncio.sleep(0)
        # The reply is left unread, so that it and the answer to the cancel arrive together.
        time.sleep(after_s)
        parked.cancel()
        await asyncio.wait([parked])
        sandbox.discard()

    for after_s in (0, 0.3):
        script = f"test -e {PARK_MARK}"
        bench.wait(cancel(bench.start((f"{ROOT}/bin/sh", "-c", script)), after_s))
        assert bench.shell("echo served").output == b"served\n"
