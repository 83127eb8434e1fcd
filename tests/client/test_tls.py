"""The client's side of mutual TLS, against a server that answers only the greeting."""

import datetime
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import cloche
from cloche.v1.service_pb2 import DescribeDaemonResponse
from tests.support import write


def self_signed(common_name):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN={common_name}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret, builder.sign(key, hashes.SHA256()).public_bytes(pem)


@pytest.fixture
def address(tmp_path):
    server_pair, (key, certificate) = self_signed("server"), self_signed("builder")
    write(tmp_path, {"ca.pem": server_pair[1], "cert.pem": certificate, "key.pem": key})

    def describe(request, context):
        caller = context.auth_context()["x509_common_name"][0]
        return DescribeDaemonResponse(caller=caller).SerializeToString()

    methods = {"DescribeDaemon": grpc.unary_unary_rpc_method_handler(describe)}
    handler = grpc.method_handlers_generic_handler("cloche.v1.ClocheService", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    credentials = grpc.ssl_server_credentials([server_pair], certificate, require_client_auth=True)
    port = server.add_secure_port("localhost:0", credentials)
    server.start()
    yield f"localhost:{port}"
    server.stop(None)


def test_the_client_presents_its_certificate_and_uses_no_proxy(address, tmp_path, monkeypatch):
    monkeypatch.setenv("CLOCHE_CERTS", str(tmp_path))
    monkeypatch.setenv("grpc_proxy", f"http://{address}")  # It is no proxy, so using it would fail.
    monkeypatch.setenv("no_grpc_proxy", "")
    client = cloche.connect(address=address, patience_s=0)
    assert client.describe_daemon().caller == "builder"
    with pytest.raises(cloche.Refusal, match="too old for this call"):
        client.list_shares()


def test_a_server_of_another_authority_is_not_trusted(address, tmp_path):
    write(tmp_path, {"ca.pem": self_signed("stranger")[1]})
    with pytest.raises(cloche.Unavailable):
        cloche.connect(address=address, certs=tmp_path, patience_s=0).describe_daemon()


def test_tcp_without_certificates_is_never_tried(address, monkeypatch):
    monkeypatch.delenv("CLOCHE_CERTS", raising=False)
    with pytest.raises(cloche.Unavailable, match="mutual TLS"):
        cloche.connect(address=address)
