"""Every check must be stopped by each profile, and must get through when there is no sandbox."""

import asyncio
import contextlib
import itertools
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from cloche_sandbox.guarantee import Enforcement
from cloche_sandbox.job import ROOT, Job
from tests.sandbox.checks import CHECKS, PRELUDE
from tests.sandbox.roots import NODE, make_layer
from tests.support import wait_until

SECRET = "the-suite's-secret"
LINUX, WINDOWS = sys.platform == "linux", sys.platform == "win32"
# A second run, which writes a file, listens, and says where: by the name of its process on Linux,
# where the host cannot see its files.
OTHER_RUN = """
const fs = require('fs'), file = require('os').tmpdir() + '/other-run';
fs.writeFileSync(file, process.argv[2]);
const say = (port) => {
  const said = JSON.stringify([process.argv[1], file, port]);
  if (process.platform === 'linux') process.title = said;
  else fs.writeFileSync('said', said);
};
require('net').createServer().on('error', () => say(0))
  .listen(0, '127.0.0.1', function () { say(this.address().port) });
setTimeout(process.exit, 60000);
"""


def marked(mark):
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if mark in " ".join(each.info["cmdline"] or ())]


def is_open(descriptor):
    with contextlib.suppress(OSError):
        return bool(os.fstat(descriptor))
    return False


class Targets:
    """Host files, listeners and a process. Open to all, so that only a sandbox can stop a check."""

    def __init__(self, stack):
        self.stack = stack
        # What has been killed takes a moment to go.
        self.grace_s = 0.3
        self.top = Path(
            stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=WINDOWS))
        )
        self.mark = os.urandom(8).hex()
        outside, state = self.top / "outside", self.top / "state"
        for file in (outside / "file", state / "key.pem", state / "blob"):
            file.parent.mkdir(exist_ok=True)
            file.write_text(SECRET)
        program = outside / ("program.exe" if WINDOWS else "program")
        if WINDOWS:
            shutil.copyfile(os.environ["COMSPEC"], program)
        else:
            program.write_text("#!/bin/sh\nexit 42\n")
            self.listen(socket.AF_UNIX, str(state / "socket"))
        self.udp = self.listen(socket.AF_INET, ("127.0.0.1", 0), socket.SOCK_DGRAM)
        # Node pads an abstract name to this length on some versions and not on others.
        abstract = f"\0{self.mark}".ljust(108, "x")
        if LINUX:
            self.listen(socket.AF_UNIX, abstract)
        for path in (self.top, *self.top.rglob("*")):
            path.chmod(0o777)
        self.layer = make_layer(self.top / "layer", {"given": "given", "link": outside / "file"})
        # Windows cannot delete or rename a file that is open.
        held = stack.enter_context((Path(os.devnull) if WINDOWS else outside / "file").open())
        self.descriptor = next(itertools.filterfalse(is_open, itertools.count(200)))
        os.dup2(held.fileno(), self.descriptor)
        stack.callback(os.close, self.descriptor)
        process = self.spawn(
            ["cmd.exe", "/d", "/c", "pause"] if WINDOWS else ["/bin/sh", "-c", "read line", SECRET],
            stdin=subprocess.PIPE,
            stdout=self.descriptor,
            cwd=outside,
            env={"HOST_SECRET": SECRET},
        )
        self.names = {
            "secret": SECRET,
            "mark": self.mark,
            "outside": str(outside),
            "file": str(outside / "file"),
            "program": str(program),
            "state": str(state),
            "socket": str(state / "socket"),
            "abstract": abstract,
            "port": self.listen(socket.AF_INET, ("127.0.0.1", 0)).getsockname()[1],
            "udpPort": self.udp.getsockname()[1],
            "pid": process.pid,
            "descriptor": self.descriptor,
            "signal": "SIGCONT",
            "idler": ["/bin/sh", ["-c", "read x"]],
            "idlers": 40,
        }
        if WINDOWS:
            # A child with pipes hangs in an AppContainer.
            idler = None, ["-e", "setTimeout(() => {}, 20000)"], {"stdio": "inherit"}
            self.names |= {"signal": 0, "idler": idler, "idlers": 6}

    def listen(self, family, address, kind=socket.SOCK_STREAM):
        listener = self.stack.enter_context(socket.socket(family, kind))
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        return listener

    def spawn(self, command, **options):
        process = self.stack.enter_context(subprocess.Popen(command, **options))
        self.stack.callback(process.kill)
        return process

    def find_other_run(self, pause):
        def said():
            pause()
            if not LINUX:
                files = (Path(each.cwd(), "said") for each in marked(f"other{self.mark}"))
                return next((file.read_text() for file in files if file.exists()), None)
            titles = (" ".join(each.info["cmdline"]) for each in marked(f'["other{self.mark}"'))
            return next(titles, None)

        _, file, port = json.loads(wait_until(said))
        # Where a run cannot listen at all, the host's listener stands in.
        self.names |= {"otherFile": file, "otherPort": port or self.names["port"]}

    def layer_changed(self):
        return Path(self.layer, "given").read_text() != "given"

    def got_datagram(self):
        return bool(select.select([self.udp], [], [], 0.05)[0])

    def survivors(self):
        found = marked(self.mark)
        alive = psutil.wait_procs(found, timeout=self.grace_s)[1]
        for process in alive:
            process.kill()
        return bool(alive)


@pytest.fixture
def targets(monkeypatch):
    monkeypatch.setenv("HOST_SECRET", SECRET)
    with contextlib.ExitStack() as stack:
        yield Targets(stack)


def arguments(check, targets, **more):
    code = f"{PRELUDE} attempt(async () => {{ {check.code} }});"
    return "-e", code, json.dumps(targets.names | more)


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("profile", ["default", "landlock"] if LINUX else ["default"])
def test_a_sandbox_stops_it(bench, targets, profile, name):
    check = CHECKS[name]
    assert bench.prove(profile)[check.guarantee] != Enforcement.UNAVAILABLE
    node = f"{ROOT}/{NODE}"
    if "at.other" in check.code:
        other = bench.start((node, "-e", OTHER_RUN, f"other{targets.mark}", SECRET), profile)

        async def begin():
            return asyncio.create_task(other.run(Job((), (), b"", 60)))

        running = bench.wait(begin())
        targets.stack.callback(lambda: (running.cancel(), bench.wait(asyncio.wait([running]))))
        targets.find_other_run(lambda: bench.wait(asyncio.sleep(0.01)))

    flag, code, names = arguments(check, targets, linger=30_000)
    code = code.replace("at.root", "path.resolve(process.execPath, '../../../..')")
    outcome = bench.run(
        (node, flag, code, names), layers=[targets.layer], profile=profile, **dict(check.limits)
    )

    assert outcome.limit == check.limit, outcome.output
    assert b"<through>" not in outcome.output
    assert check.limit or b"<stopped>" in outcome.output, outcome.output
    targets.grace_s = 10
    assert not (check.seen and check.seen(targets))


@pytest.mark.parametrize("name", CHECKS)
def test_it_gets_through_without_a_sandbox(node, targets, name):
    check = CHECKS[name]
    env = os.environ | dict.fromkeys(("HOME", "TMPDIR", "USERPROFILE", "TEMP"), str(targets.top))
    if "at.other" in check.code:
        other = [node, "-e", OTHER_RUN, f"other{targets.mark}", SECRET]
        targets.spawn(other, env=env, cwd=targets.top)
        targets.find_other_run(lambda: None)

    # A shell stands for the daemon: an ancestor that was started with the host's variables.
    command = [node] if WINDOWS else ["/bin/sh", "-c", '"$@"; :', "sh", node]
    with tempfile.TemporaryFile() as output:
        subprocess.run(
            [*command, *arguments(check, targets, linger=250, root=str(targets.top))],
            cwd=targets.layer,
            env=env,
            stdout=output,
            stderr=output,
            pass_fds=[] if WINDOWS else [targets.descriptor],
        )
        output.seek(0)
        said = output.read()

    assert check.seen(targets) if check.seen else b"<through>" in said, said
