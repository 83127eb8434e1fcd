"""Under Landlock, a test reaches its own servers, and no other."""

import errno
import json
import select
import socket
from dataclasses import replace

import pytest

from cloche_sandbox.job import SandboxError
from cloche_sandbox.limits import UNUSED_SOCKETS
from cloche_sandbox.linux import backend
from cloche_sandbox.profile import BUILT_IN

PRELUDE = """
const net = require('net'), cp = require('child_process'), {once} = require('events');
const listen = async (...address) => {
  const server = net.createServer((peer) => peer.on('error', () => {}).end('hi'));
  await once(server.listen(...address), 'listening');
  return server;
};
const ask = (...address) => require('stream/consumers').text(net.connect(...address));
const tried = (promise) => promise.catch((error) => error.code);
"""
# Perl's own library is not in the root, so these stand in for its Socket module.
PERL = """
sub at { pack 'S n C4 x8', 2, $_[1], split /\\./, $_[0] }
sub tcp { socket my $made, 2, 1, 0 or die $!; $made }
sub say { print $_[0] ? 0 : $! + 0, ' ' }
"""


def node(bench, code):
    main = f"(async () => {{ {code} }})()"
    show = ".then((found) => { console.log(JSON.stringify(found)); process.exit() })"
    outcome = bench.node(PRELUDE + main + show, profile="landlock")
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.output)


def errors(bench, code):
    return [int(each) for each in bench.perl(PERL + code, profile="landlock").output.split()]


@pytest.fixture
def host_server():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as server:
        yield server.getsockname()[1]
        assert not select.select([server], [], [], 0)[0]


def test_landlock_lets_a_test_reach_its_own_servers(bench):
    code = """const said = [];
    for (const [bound, asked] of [
      ['localhost', 'localhost'], ['127.0.0.1', '0.0.0.0'], ['0.0.0.0', '127.0.0.9'],
      [undefined, '127.0.0.1'], [undefined, 'localhost'], [undefined, '::ffff:127.0.0.1'],
    ]) said.push(await ask((await listen(0, bound)).address().port, asked));
    const path = require('os').tmpdir() + '/socket', {port} = (await listen(0)).address();
    await listen(path); await listen('relative');
    said.push(await ask(path), await ask('relative'));
    said.push(await ask({port, host: '127.0.0.1', localAddress: '127.0.0.2'}));
    const child = `require('net').connect(${port}).pipe(process.stdout); process.memoryUsage()`;
    const run = require('util').promisify(cp.execFile);
    return [...said, (await run(process.execPath, ['-e', child])).stdout]"""
    assert node(bench, code) == ["hi"] * 10


def test_landlock_frees_a_port_when_its_server_closes(bench):
    code = f"""const server = await listen(0), {{port}} = server.address();
    const busy = await tried(listen(port));
    await once(server.close(), 'close');
    const refusals = new Set();
    for (let i = 0; i < {UNUSED_SOCKETS + 9}; i++)
      refusals.add(await tried(ask(port, '127.0.0.1')));
    await listen(port);
    return [busy, ...refusals, await ask(port), 'lo' in require('os').networkInterfaces()]"""
    assert node(bench, code) == ["EADDRINUSE", "ECONNREFUSED", "hi", True]


def test_landlock_frees_a_port_that_was_only_bound(bench):
    code = """my ($first, $second) = (tcp(), tcp()); bind $first, at("127.0.0.1", 0);
    my $address = getsockname $first; close $first;
    say bind $second, $address; listen $second, 1; say connect tcp(), $address"""
    assert errors(bench, code) == [0, 0]


def test_landlock_keeps_a_host_server_out_of_reach_from_the_same_port(bench, host_server):
    code = f"""my $port = {host_server}; my $own = tcp;
    say bind $own, at('127.0.0.2', $port); listen $own, 9;
    say connect tcp(), at($_, $port) for '127.0.0.2', '127.0.0.1', '0.0.0.0';
    say setsockopt tcp(), {socket.SOL_SOCKET}, {socket.SO_REUSEPORT}, 1;
    say send tcp(), 'x', {socket.MSG_FASTOPEN}, at('127.0.0.1', $port);
    say setsockopt tcp(), {socket.IPPROTO_TCP}, 30, 1;
    my $used = tcp; connect $used, at('127.0.0.2', $port); say connect $used, pack 'x16';
    say connect $used, at('127.0.0.1', $port)"""
    refused, forbidden = [errno.ECONNREFUSED] * 2, [errno.EPERM] * 3
    assert errors(bench, code) == [0, 0, *refused, *forbidden, errno.EISCONN, errno.EISCONN]


def test_landlock_ties_every_socket_to_loopback(bench):
    option = f"{socket.SOL_SOCKET}, {socket.SO_BINDTODEVICE}"
    code = f"""my $any = tcp; listen $any, 1; say getsockopt($any, {option}) =~ /^lo/;
    say setsockopt $any, {option}, "\\0";
    say bind tcp(), at('192.0.2.1', 0); say bind tcp(), at('127.0.0.1', 80);
    say bind tcp(), pack 'S', 2; say socket my $udp, 2, 2, 0; say socket my $mptcp, 2, 1, 262"""
    binding = [errno.EADDRNOTAVAIL, errno.EACCES, errno.EINVAL]
    assert errors(bench, code) == [0, errno.EPERM, *binding, errno.EPERM, errno.EPERM]


def test_landlock_keeps_unix_sockets_in_the_tests_own_directories(bench, tmp_path):
    tmp_path.chmod(0o777)
    with socket.create_server(str(tmp_path / "host"), family=socket.AF_UNIX):
        code = f"""require('fs').symlinkSync('{tmp_path}', 'link');
        return Promise.all([ask('link/host'), listen('link/new'), listen('\\0name')].map(tried))"""
        assert node(bench, code) == ["EPERM"] * 3
    assert not (tmp_path / "new").exists()


def test_landlock_names_a_unix_socket_as_it_was_bound(bench):
    code = """for my $path ('relative', "$ENV{TMPDIR}/absolute") { socket my $made, 1, 1, 0;
    bind $made, pack 'S Z*', 1, $path; say $path eq unpack 'x2 Z*', getsockname $made }
    socket my $again, 1, 1, 0; say bind $again, pack 'S Z*', 1, 'relative'"""
    assert errors(bench, code) == [0, 0, errno.EADDRINUSE]
    code = """await listen({path: 'open', readableAll: true, writableAll: true});
    return require('fs').statSync('open').mode & 0o666"""
    assert node(bench, code) == 0o666


def test_landlock_gives_no_sockets_to_a_profile_without_a_network(bench):
    closed = replace(BUILT_IN["landlock"], network="none")
    assert bench.prove(closed)["network"] == "enforced"
    outcome = bench.perl(PERL + "say socket my $made, $_, 1, 0 for 1, 2", profile=closed)
    assert outcome.output.split() == [b"%d" % errno.EPERM] * 2


def test_the_canary_refuses_a_landlock_that_reaches_the_host(new_bench, monkeypatch):
    real = backend.landlock_plan
    monkeypatch.setattr(backend, "landlock_plan", lambda *of: replace(real(*of), network="host"))
    with pytest.raises(SandboxError, match=r"let a socket through|canary broke it"):
        new_bench().prove("landlock")
