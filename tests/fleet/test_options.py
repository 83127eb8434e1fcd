from cloche.v1 import result_pb2 as pb
from tests.fleet.test_fleet import run
from tests.options.shops import SECRET

UNLUCKY = """
require('node:test')('sometimes', () => {
  require('node:fs').writeFileSync('out.txt', `${process.env.KEY.length}`);
  if (process.env.CLOCHE_ATTEMPT === '1') throw new Error(process.env.KEY);
});
"""


def test_a_worker_has_variables_and_attempts_and_returns_written_files(fleet, repo):
    fleet.add_workers(1)
    options = {"env": {"KEY": SECRET}, "retries": 1, "outputs": ["out.txt"]}
    result = run(fleet, repo({"a.test.js": UNLUCKY}), options=options)
    assert (result.verdict, result.flaky[0].message) == (pb.VERDICT_PASSED, "Error: [$KEY]")
    (kept,) = fleet.daemon.call("ArchiveRead", uri=result.archives[0].uri, kept={}).kept
    assert int(kept.content) == len(SECRET)
