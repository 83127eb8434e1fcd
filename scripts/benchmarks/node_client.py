"""A small and a large run through the packed Node client, beside the same request over raw gRPC."""

import itertools
import json
import subprocess

from scripts.benchmarks.harness import ENV, NODE, interleave, row
from tests.node_client.packing import install_client
from tests.support import PASSING, make_repo

FILES = 500
# It answers each line with a run, as a runtime that stays alive would.
RUNTIME = """
import { createInterface } from 'node:readline';
import { connect } from 'cloche-client';

const client = connect({ address: process.argv[1] });
for await (const line of createInterface(process.stdin)) {
  console.log((await client.test(JSON.parse(line))).counts.passed);
}
"""


def measure(bench):
    daemon = bench.daemon().start()
    toolchain = daemon.call("AcceptToolchain", path=NODE).digest
    command = [NODE, "--input-type=module", "-e", RUNTIME, daemon.home.address.read_text()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    place = install_client(bench.directory())
    runtime = bench.enter_context(subprocess.Popen(command, cwd=place, env=ENV, **pipes))
    numbers = itertools.count()

    def compare(work, count):
        files = [f"test/{number}.test.js" for number in range(count)]
        project = make_repo(bench.directory(), dict.fromkeys(files, PASSING))

        def save():
            (project / files[0]).write_text(f"{PASSING}// {next(numbers)}")

        def client():
            request = {"workspace": str(project), "files": files}
            print(json.dumps(request), file=runtime.stdin, flush=True)
            assert int(runtime.stdout.readline()) == count

        def raw():
            result = daemon.run(project, files=files, toolchain_digest=toolchain)
            assert result.counts.passed == count

        client()
        times = interleave(25, {"client": client, "raw": raw}, before=save)
        row(f"{work}, Node client", "raw gRPC", times["client"], times["raw"])

    compare("Edit the one file of a project", 1)
    compare(f"Edit one of {FILES} files, and run them all", FILES)
