"""Under Landlock, sandboxes share the host's ports and its temporary directory."""

import glob
import os
import shutil
import tempfile

from cloche.v1 import result_pb2 as pb
from tests.support import PASSING, free_port, wait_until


def test_files_that_want_one_port_both_pass(daemon, repo):
    port = free_port()
    listens = f"""require('node:test')('listens', () => new Promise((done, fail) => {{
      const server = require('node:net').createServer().on('error', fail);
      server.listen({port}, '127.0.0.1', () => setTimeout(() => server.close(done), 1500));
    }}));"""
    result = daemon.run(repo({"a.test.js": listens, "b.test.js": listens}), profile="landlock")
    assert (result.verdict, result.counts.passed) == (pb.VERDICT_PASSED, 2)


def test_a_cleaned_temporary_directory_is_made_again(new_daemon, repo):
    daemon, project = new_daemon("warm = false"), repo({"a.test.js": PASSING})
    assert daemon.run(project, profile="landlock").verdict == pb.VERDICT_PASSED
    (own,) = glob.glob(f"{tempfile.gettempdir()}/cloche-landlock-{daemon.process.pid}-*")
    # The launcher may still be removing its own part.
    wait_until(lambda: shutil.rmtree(own, ignore_errors=True) or not os.path.exists(own))
    assert daemon.run(project, profile="landlock", fresh=True).verdict == pb.VERDICT_PASSED
