import asyncio

import pytest

from cloche.core.limits import MIB
from cloche.execution.executor import Progress, Work
from cloche.execution.trace import Trace
from cloche.reuse import passes
from cloche.reuse.executor import ReusingExecutor
from cloche.reuse.foreign import Foreign
from cloche.reuse.imports import Imports
from cloche.reuse.records import Records
from cloche.store.cache import Cache
from cloche.v1 import dispatch_pb2 as pb
from tests.archive.runs import file_run

FILES = 40


class Passing:
    """Each file passes, with a mebibyte of output."""

    def __init__(self):
        self.ran = []

    async def execute(self, work, progress):
        for file in (file for _, files in work.groups for file in files):
            self.ran.append(file.path)
            progress.finished(file_run(file.path, 1, output=bytes(MIB)), Trace(b""))


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


def execute(cache, finished):
    """The files that really ran."""
    files = [pb.TestFile(path=f"{number}.js") for number in range(FILES)]
    group = pb.Group(runner=pb.RUNNER_NODE, files=files)
    dispatch = pb.FrozenDispatch(effect_class=pb.EFFECT_CLASS_REPLAY_SAFE, groups=[group])
    records = Records(None, cache)
    foreign = Foreign(cache, records, Imports(None, cache, records, None), None, bool, {})
    executor = ReusingExecutor(inner := Passing(), records, cache, lambda _: True, None, foreign)
    work = Work("operation", dispatch, [(group, group.files)], 0)
    asyncio.run(executor.execute(work, Progress(None, lambda run, _: finished(run), None)))
    return inner.ran


def test_outputs_are_loaded_one_at_a_time(cache, monkeypatch):
    execute(cache, bool)
    loaded, get, seen = [], cache.get, []
    monkeypatch.setattr(cache, "get", lambda *a: loaded.append(len(v := get(*a) or b"")) or v)
    assert execute(cache, lambda run: seen.append((len(run.output), sum(loaded) // MIB))) == []
    assert seen == [(MIB, number + 1) for number in range(FILES)]


def test_a_pass_that_is_lost_meanwhile_runs_again(cache):
    execute(cache, bool)
    reported = []

    def finished(run):
        reported.append(run.summary.path)
        if len(reported) == FILES - 2:
            cache.expire(-10, passes.SPACE)

    assert execute(cache, finished) == reported[-2:]
    assert len(set(reported)) == FILES
    assert len(execute(cache, bool)) == FILES - 2
