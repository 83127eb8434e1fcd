"""A run may end as soon as jest's exit code is certain, and no sooner."""

import json

from cloche.v1 import result_pb2 as pb

# signal-exit runs its handlers in this way. The pause lets a premature answer win.
AFTER_THE_LISTENERS = """module.exports = () => {
  const { emit } = process;
  process.emit = function (type) {
    const heard = emit.apply(this, arguments);
    if (type !== 'exit') return heard;
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
    process.exitCode = 1;
  };
};"""


def test_an_exit_code_that_is_set_after_the_exit_listeners_counts(daemon, installed_repo):
    manifest = {"scripts": {"test": "jest"}, "jest": {"globalTeardown": "./down.cjs"}}
    files = {"package.json": json.dumps(manifest), ".gitignore": "node_modules\n"}
    files |= {"a.test.js": "it('passes', () => {});", "down.cjs": AFTER_THE_LISTENERS}
    result = daemon.run(installed_repo("runners", files))
    assert (result.verdict, result.counts.passed) == (pb.VERDICT_FAILED, 1), result
