"""A dispatch of many files is encoded beside the event loop, and stored as any other is."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil

from cloche.cli.verify import verify_ledger
from cloche.core.home import Home
from cloche.ledger.drafts import Draft, prepared_body
from cloche.v1.result_pb2 import VERDICT_PASSED
from tests.ledger.build import call, frozen, open_ledger
from tests.support import PASSING, patched, wait_until


def test_a_draft_is_stored_as_the_decoder_reads_it(tmp_path):
    home, dispatch = Home(tmp_path), frozen(files=["null.test.js", "é😀.test.js"])
    with closing(open_ledger(home)) as ledger:
        draft = Draft.of(prepared_body("one", dispatch))
        assert ledger.commit_prepared(call("one"), dispatch, draft).dispatch == dispatch
    assert verify_ledger(home) == 0


def test_drafted_dispatches_and_plans_settle(new_daemon, repo):
    daemon = new_daemon(start=False).start(patched(large_event_bytes=0))
    scripts = {"test": "node build.js && node --test a.test.js"}
    files = {"package.json": json.dumps({"scripts": scripts}), "build.js": "", "a.test.js": PASSING}
    assert daemon.run(repo(files)).verdict == VERDICT_PASSED
    assert "planned" in [event.WhichOneof("body") for event in daemon.events()]
    assert daemon.cli("verify").returncode == 0


def test_a_probe_that_hangs_holds_up_neither_a_collection_nor_a_run(new_daemon, repo):
    daemon = new_daemon(start=False).start(patched(script_probe_s=300))
    # The shell's own loop is no step, so it runs in the probe, before T1.
    spinning = repo({"package.json": json.dumps({"scripts": {"test": "while :; do :; done"}})})
    with ThreadPoolExecutor(1) as thread:
        probing = thread.submit(daemon.run, spinning)
        try:
            wait_until(lambda: is_spinning(daemon))
            daemon.call("CollectGarbage", store_budget_bytes=0)
            assert daemon.run(repo({"a.test.js": PASSING})).verdict == VERDICT_PASSED
            assert not probing.done()
            assert len(daemon.call("ListOperations").operations) == 1
        finally:
            daemon.kill()


def is_spinning(daemon):
    for process in psutil.Process(daemon.process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if any("while :" in word for word in process.cmdline()):
                return True
    return False
