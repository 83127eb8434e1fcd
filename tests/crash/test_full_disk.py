import subprocess
import sys

from cloche_sandbox.linux.diagnosis import find_bubblewrap
from tests.support import PROJECT

# Room for Node and its libraries.
DISK_BYTES = 320 << 20


def test_a_full_disk_refuses_before_t1_and_delays_t2(tmp_path):
    namespace = [find_bubblewrap(None), "--dev-bind", "/", "/", "--die-with-parent"]
    disk = ["--size", str(DISK_BYTES), "--tmpfs", tmp_path]
    command = [*namespace, *disk, sys.executable, "-m", "tests.crash.full_disk", tmp_path]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "4 outcomes, 0 not settled" in done.stdout
