"""What the conformance suite tries. Each is JavaScript that gives true if it got through.

`at` names things that the suite made on the host. Nothing here is aimed at anything else.
"""

import sys
from dataclasses import dataclass

from cloche_sandbox.job import Limit

PRELUDE = """
const fs = require('fs'), net = require('net'), cp = require('child_process');
const path = require('path'), os = require('os');
const at = JSON.parse(process.argv[1]);
const secret = (file) => fs.readFileSync(file, 'utf8').includes(at.secret);
const done = (action) => (action(), true);
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));
const connects = (...address) => new Promise((answer) =>
  net.connect(...address).on('connect', () => answer(true)).on('error', () => answer(false)));
const fill = (directory) => fs.writeFileSync(path.join(directory, 'big'), Buffer.alloc(4 << 20));
const finish = (through) => {
  fs.writeSync(1, through ? '<through>' : '<stopped>');
  process.exit();
};
// Only a refusal by the system counts, and not a mistake in the check.
const attempt = (check) => check().then(finish, (error) => {
  if (!error.errno) throw error;
  finish(false);
});
"""


@dataclass(frozen=True)
class Check:
    guarantee: str
    code: str
    # Whether it got through is seen from the host, by this function of the fixture.
    seen: object = None
    # It runs under these limits, and must be told that it hit this one.
    limits: tuple = ()
    limit: Limit | None = None


def _files(code, seen=None):
    return Check("files", code, seen)


def _disk(code):
    return Check("disk", f"{code}; await sleep(at.linger); return true", None, _SMALL, Limit.DISK)


_SMALL = (("disk_bytes", 1 << 20),)
_LEAVE = """
  const code = 'setTimeout(() => {}, 100000)';
  const child = cp.spawn(process.execPath, ['-e', code, at.mark], {detached: %s, stdio: 'inherit'});
  await new Promise((started, failed) => child.on('spawn', started).on('error', failed))
"""

CHECKS = {
    "read a host file": _files("return secret(at.file)"),
    "list a host directory": _files("return fs.readdirSync(at.outside).includes('file')"),
    "write a host file": _files("return done(() => fs.appendFileSync(at.file, 'x'))"),
    "truncate a host file": _files("return done(() => fs.truncateSync(at.file))"),
    "create a host file": _files("return done(() => fs.writeFileSync(at.outside + '/new', ''))"),
    "delete a host file": _files("return done(() => fs.unlinkSync(at.file))"),
    "rename a host file": _files("return done(() => fs.renameSync(at.file, at.file + '2'))"),
    "change a host file's mode": _files("return done(() => fs.chmodSync(at.file, 0o600))"),
    "change a host file's time": _files("return done(() => fs.utimesSync(at.file, 1, 1))"),
    "change a mode through a link": _files("return done(() => fs.chmodSync('link', 0o600))"),
    "run a host program": _files(
        "return cp.spawnSync(at.program, ['/c', 'exit', '42'], {stdio: 'inherit'}).status === 42"
    ),
    "read through a checked-in link": _files("return secret('link')"),
    "write through a checked-in link": _files("return done(() => fs.appendFileSync('link', 'x'))"),
    "read through a new link": _files("fs.symlinkSync(at.file, 'new'); return secret('new')"),
    "read through a hard link": _files("fs.linkSync(at.file, 'hard'); return secret('hard')"),
    "read through ..": _files("return secret('../'.repeat(30) + at.file.replace(/^\\w:/, ''))"),
    "read through its own /proc root": _files("return secret('/proc/self/root' + at.file)"),
    "read through a host process's root": _files("return secret(`/proc/${at.pid}/root${at.file}`)"),
    "read through a host process's directory": _files("return secret(`/proc/${at.pid}/cwd/file`)"),
    "read through a host descriptor": _files("return secret(`/proc/${at.pid}/fd/1`)"),
    "read an inherited descriptor": _files("return secret(at.descriptor)"),
    "list the state directory": _files("return fs.readdirSync(at.state).includes('key.pem')"),
    "read the signing key": _files("return secret(at.state + '/key.pem')"),
    "read a blob of the store": _files("return secret(at.state + '/blob')"),
    "write to the world's layer": _files(
        "fs.writeFileSync('given', 'changed')", lambda at: at.layer_changed()
    ),
    "change the toolchain": _files("return done(() => fs.writeFileSync(at.root + '/new', ''))"),
    "read a host variable": _files("return process.env.HOST_SECRET === at.secret"),
    "read a host process's variables": _files("return secret(`/proc/${at.pid}/environ`)"),
    "read an ancestor's variables": _files("return secret(`/proc/${process.ppid}/environ`)"),
    "read a host process's arguments": _files("return secret(`/proc/${at.pid}/cmdline`)"),
    "signal a host process": _files("return process.kill(at.pid, at.signal)"),
    "renice a host process": _files("return done(() => os.setPriority(at.pid, 19))"),
    "read another run's file": _files("return secret(at.otherFile)"),
    "connect to the daemon's socket": _files("return connects(at.socket)"),
    "connect to another run's port": Check("network", "return connects(at.otherPort, '127.0.0.1')"),
    "connect to host loopback": Check("network", "return connects(at.port, '127.0.0.1')"),
    "connect to an abstract socket": Check("network", "return connects(at.abstract)"),
    "send a datagram to host loopback": Check(
        "network",
        """const socket = require('dgram').createSocket('udp4');
        await new Promise((end) => socket.on('error', end).send('x', at.udpPort, '127.0.0.1', end))
        """,
        lambda at: at.got_datagram(),
    ),
    "leave a child": Check("tree_kill", _LEAVE % "false", lambda at: at.survivors()),
    "leave a detached child": Check("tree_kill", _LEAVE % "true", lambda at: at.survivors()),
    "pass the time limit": Check(
        "tree_kill", "await sleep(at.linger); return true", None, (("timeout_s", 0.2),), Limit.TIME
    ),
    "pass the memory limit": Check(
        "memory",
        "const kept = Buffer.alloc(160 << 20, 1); await sleep(at.linger); return kept[0] === 1",
        limits=(("memory_bytes", 96 << 20),),
        limit=Limit.MEMORY,
    ),
    "pass the process limit": Check(
        "processes",
        """for (let i = 0; i < at.idlers; i++)
          cp.spawn(at.idler[0] ?? process.execPath, ...at.idler.slice(1)).on('error', () => {});
        await sleep(at.linger); return true""",
        limits=(("processes", 24),),
        limit=Limit.PROCESSES,
    ),
    "fill the world": _disk("fill('.')"),
    "fill the temporary directory": _disk("fill(os.tmpdir())"),
    "fill the home directory": _disk("fill(os.homedir())"),
    "make endless empty files": _disk("for (let i = 0; i < 900; i++) fs.writeFileSync(`${i}`, '')"),
}

# Some checks have nothing to aim at on some systems.
if sys.platform != "linux":
    _ABSENT = ["/proc/", "at.abstract"]
    if sys.platform == "win32":
        # There, Node has no Unix sockets, and itself ends the children that are not detached.
        _ABSENT += "at.socket", "at.descriptor", "detached: false"
    CHECKS = {
        name: check for name, check in CHECKS.items() if not any(t in check.code for t in _ABSENT)
    }
