import os
import select
import socket
import stat
import subprocess
import threading
from contextlib import suppress
from datetime import timedelta

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import cloche
from cloche.core.errors import Reason
from cloche.server import certificates
from cloche.server.config import ConfigError, load_config
from cloche.v1 import service_pb2 as pb
from cloche.v1.result_pb2 import VERDICT_PASSED
from tests.support import NODES, PASSING, Daemon, make_repo, reason, sleeping, wait_until

DAY = timedelta(days=1)


def refusal(call, *arguments, **fields):
    with pytest.raises(cloche.Refusal) as caught:
        call(*arguments, **fields)
    return caught.value.reason


def channel(site, certs, *names):
    pems = [(certs / name).read_bytes() for name in names]
    return grpc.secure_channel(site.address, grpc.ssl_channel_credentials(*pems))


def health(connection):
    return health_pb2_grpc.HealthStub(connection).Check(health_pb2.HealthCheckRequest(), timeout=30)


def test_certificates_from_the_command_line_serve_a_run(new_daemon, repo, tmp_path):
    project = repo({"a.test.js": PASSING})
    config = f'[identities.ci]\nroots = ["{project}"]\ntoolchains = ["{NODES[24]}"]'
    daemon = new_daemon(f'listen = "127.0.0.1:0"\n{config}', start=False)
    assert "cloche certs ca" in daemon.cli("serve").stderr
    certs = tmp_path / "ci"
    for words in (["ca"], ["server", "127.0.0.1"], ["client", "ci", certs, "--expires-in", "1h"]):
        assert daemon.cli("certs", *words).returncode == 0
    for words in (["ca"], ["client", "local", tmp_path / "local"], ["client", "ci", certs]):
        assert daemon.cli("certs", *words).returncode == 2
    assert stat.S_IMODE((certs / "key.pem").stat().st_mode) == 0o600
    address = daemon.start().call("DescribeDaemon").tcp_address
    done = daemon.cli("test", "--daemon", address, "--certs", certs, cwd=project)
    assert done.returncode == 0, done.stderr


def test_no_certificate_gets_nothing(site):
    certs = site.certs("alice")
    assert health(channel(site, certs, "ca.pem", "key.pem", "cert.pem")).status
    for connection in (channel(site, certs, "ca.pem"), grpc.insecure_channel(site.address)):
        with pytest.raises(grpc.RpcError) as caught:
            health(connection)
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE


def test_a_foreign_an_expired_or_a_servers_certificate_gets_nothing(site, tmp_path):
    home = site.daemon.home
    certificates.issue_authority(tmp_path, DAY)
    foreign = site.certs("alice", authority=tmp_path)
    (foreign / "ca.pem").write_bytes((home.authority / "ca.pem").read_bytes())
    for certs in (foreign, site.certs("alice", -DAY), home.server_certs):
        with pytest.raises(cloche.Unavailable):
            site.connect(certs).describe_daemon()


def test_a_connection_does_not_outlast_its_certificate(site):
    def connected_in_time():
        client = site.connect(site.certs("alice", timedelta(seconds=3)))
        with suppress(cloche.Unavailable, cloche.Refusal):
            return client.describe_daemon() and client

    client = wait_until(connected_in_time)
    with pytest.raises(cloche.Refusal, match="expired"):
        wait_until(lambda: not client.describe_daemon())


@pytest.mark.parametrize("name", ["stranger", "local"])
def test_an_undeclared_identity_can_make_no_call(site, monkeypatch, name):
    monkeypatch.setattr(certificates, "is_identity_name", lambda _: True)
    connection = channel(site, site.certs(name), "ca.pem", "key.pem", "cert.pem")
    for method in pb.DESCRIPTOR.services_by_name["ClocheService"].methods:
        with pytest.raises(grpc.RpcError) as caught:
            list(connection.unary_stream(f"/cloche.v1.ClocheService/{method.name}")(b""))
        assert reason(caught.value) == "NOT_ALLOWED"


def test_an_identity_sees_only_its_own(site, alice):
    bob = site.connect(site.certs("bob"))
    hers, his = (make_repo(site.place(n, "own"), {"a.test.js": PASSING}) for n in ("alice", "bob"))
    result = alice.test(hers, node=NODES[24], request_id="same")
    uri = result.archives[0].uri
    assert alice.archive_read(uri=uri, inspect={}).files
    for name in (result.operation_id, "same"):
        assert refusal(bob.get_operation, operation_id=name) == Reason.OPERATION_UNKNOWN
        assert refusal(bob.cancel_operation, operation_id=name) == Reason.OPERATION_UNKNOWN
        assert refusal(list, bob.watch_operation(name)) == Reason.OPERATION_UNKNOWN
    assert refusal(bob.archive_read, uri=uri, inspect={}) == Reason.ARCHIVE_UNKNOWN
    for accepted in (False, True):
        options = {"node": NODES[24], "request_id": "same", "use_accepted_world": accepted}
        assert refusal(bob.test, hers, **options) == Reason.NOT_ALLOWED
    assert not bob.list_operations().operations
    assert not list(bob.watch_ledger(until_caught_up=True))
    own = bob.test(his, node=NODES[24], request_id="same")
    assert (own.verdict, own.counts.files_reused) == (VERDICT_PASSED, 0)
    assert own.operation_id != result.operation_id
    assert not bob.describe_daemon().pid


def test_only_declared_profiles_and_toolchains_run(site, alice):
    project = make_repo(site.place("alice", "declared"), {"a.test.js": PASSING})
    (site.daemon.home.profiles / "wide.toml").write_text('network = "host"')
    digest = alice.toolchain(NODES[24])
    for name in ("wide", "absent"):
        assert refusal(alice.accept_toolchain, path=NODES[24], profile=name) == Reason.NOT_ALLOWED
        options = {"toolchain_digest": digest, "profile": name}
        assert refusal(alice.test, project, **options) == Reason.NOT_ALLOWED
    (project / "node").symlink_to(NODES[24])
    for path in (NODES[22], "/no/such/node", str(project / "node")):
        assert refusal(alice.accept_toolchain, path=path) == Reason.TOOLCHAIN_NOT_ALLOWED
    other = site.daemon.call("AcceptToolchain", path=NODES[22]).digest
    assert refusal(alice.test, project, toolchain_digest=other) == Reason.TOOLCHAIN_UNKNOWN


def test_calls_can_be_narrowed_but_never_archive_read(site, alice):
    reader = site.connect(site.certs("reader"))
    assert not reader.list_operations().operations
    assert refusal(reader.get_operation, operation_id="a") == Reason.NOT_ALLOWED
    assert refusal(reader.archive_read, uri="cloche://archive/a") == Reason.ARCHIVE_UNKNOWN
    assert refusal(alice.collect_garbage) == Reason.NOT_ALLOWED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[identities.local]", "other than"),
        ("[identities.a]\nroot = []", "Did you mean `roots`"),
        ('[identities.a]\nroots = "/srv"', "list of strings"),
        ('[identities.a]\nroots = ["srv"]', "absolute"),
        ('[identities.a]\nroots = ["/"]', "overlaps the state directory"),
        ('[identities.a]\nroots = ["/srv"]\ntoolchains = ["/srv/node"]', "is in a root"),
        ('[identities.a]\ncalls = ["CollectGarbage"]', "unknown call"),
        ('listen = "7443"', "must be like"),
        ('listen = "unix:7443"', "must be like"),
    ],
)
def test_a_bad_declaration_names_its_fault(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "config.toml")


def readable_soon(*sockets):
    # A stall of the whole machine uses up only one of these short waits.
    waits = (select.select(sockets, [], [], 0.1)[0] for _ in range(50))
    return next(filter(None, waits), None)


class Proxy:
    """Serves one connection, and drops it after five silent seconds in which it could run."""

    def __init__(self, address):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.forwards, self.daemon_hung_up = True, False
        port = int(address.rpartition(":")[2])
        threading.Thread(target=self._serve, args=(port,), daemon=True).start()

    def _serve(self, port):
        with self._listener:
            near, _ = self._listener.accept()
        with near, socket.create_connection(("127.0.0.1", port)) as far, suppress(OSError):
            while ready := readable_soon(near, far):
                if not (data := ready[0].recv(65536)):
                    self.daemon_hung_up = ready[0] is far
                    return
                if self.forwards:
                    (far if ready[0] is near else near).sendall(data)


def test_a_long_wait_survives_a_proxy_that_drops_silent_connections(site):
    project = make_repo(site.place("alice", "long"), {"a.test.js": sleeping(6000)})
    with site.connect(site.certs("alice"), Proxy(site.address).address) as client:
        assert client.test(project, node=NODES[24]).verdict == VERDICT_PASSED


def test_a_dead_peer_is_dropped(site, alice):
    alice.accept_world(workspace=str(make_repo(site.place("alice", "dead"), {})))
    proxy = Proxy(site.address)
    with site.connect(site.certs("alice"), proxy.address) as client:
        events = client.watch_ledger()
        next(events)
        proxy.forwards = False
        wait_until(lambda: proxy.daemon_hung_up)
        events.close()


@pytest.mark.parametrize("name", ["home", "deep" * 40])
def test_another_local_user_cannot_use_the_socket(tmp_path, name):
    tmp_path.chmod(0o755)
    daemon = Daemon(tmp_path / name)
    daemon.home.root.chmod(0o777)
    path = daemon.start().home.address.read_text().removeprefix("unix:")
    try:
        directory = os.path.dirname(path)
        assert stat.S_IMODE(os.stat(directory).st_mode) == 0o700
        if os.geteuid() == 0:  # Only root can be another user.
            # It starts in the parent, so that nothing but the socket's own directory stops it.
            script = (
                "process.setuid(+process.argv[2]); require('net').connect(process.argv[1])"
                ".on('connect', () => process.exit()).on('error', (e) => console.log(e.code))"
            )
            parent = os.path.dirname(directory)
            for uid, said in (("0", b""), ("65534", b"EACCES\n")):
                command = [NODES[24], "-e", script, os.path.relpath(path, parent), uid]
                assert subprocess.check_output(command, cwd=parent) == said
    finally:
        daemon.stop()
