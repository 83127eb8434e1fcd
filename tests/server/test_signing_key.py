"""A signing key from a variable or a file: who gets it, and what a daemon without it does."""

import base64
import json
import os
import shutil
from pathlib import Path

import grpc
import psutil
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

import cloche
from cloche.client.signing_key import parse_key, supplied_key
from cloche.core.signing import KEY_HEADER, header_value
from cloche.ledger.halves import private_half, public_half
from cloche.ledger.keys import Keys, public_keys, signed_payload
from cloche.server.config import ConfigError, load_config
from cloche.v1.service_pb2 import ListOperationsRequest
from tests.support import CLOCHE, write

KEY, OTHER = (Ed25519PrivateKey.from_private_bytes(bytes([n] * 32)) for n in (255, 1))
PRIVATE, PUBLIC = private_half(KEY), public_half(KEY)
BODY = PRIVATE.splitlines()[1]
MANGLINGS = [
    lambda text: text.replace("\n", "\r\n"),
    lambda text: text.replace("\n", " "),
    lambda text: text.replace("\n", "\n\n  "),
    lambda text: text.replace("/", "\\/"),
    lambda text: f"\ufeff{text}",
    lambda text: f"{PUBLIC}{text}",
    str.strip,
    json.dumps,
]
LOOKS_FOR_IT = f"""
require('node:test')('has no key', () => {{
  const own = require('node:fs').readFileSync('/proc/self/environ', 'latin1');
  require('node:assert').ok(!/SIGNING|{BODY[:20]}/.test(own));
}});
"""


@given(st.binary(min_size=32, max_size=32), st.lists(st.sampled_from(MANGLINGS), max_size=4))
def test_a_key_survives_what_stores_of_secrets_do_to_it(seed, manglings):
    key = Ed25519PrivateKey.from_private_bytes(seed)
    private, public = private_half(key), public_half(key)
    for mangle in manglings:
        private, public = mangle(private), mangle(public)
    assert parse_key(private, "It").private_bytes_raw() == seed
    assert public_keys(public)[-1:] == public_keys(public_half(key))


def encoded(key, form="PKCS8", password=None):
    how = password and serialization.BestAvailableEncryption(password)
    form = getattr(serialization.PrivateFormat, form)
    data = key.private_bytes(serialization.Encoding.PEM, form, how or serialization.NoEncryption())
    return data.decode()


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"KEY": PUBLIC}, "a public key"),
        ({"KEY": encoded(KEY, password=b"word")}, "a passphrase"),
        ({"KEY": encoded(KEY, "OpenSSH")}, "OpenSSH"),
        ({"KEY": encoded(ec.derive_private_key(7, ec.SECP256R1()))}, "no Ed25519 key"),
        ({"KEY": PRIVATE + private_half(OTHER)}, "several"),
        ({"KEY": PRIVATE.replace(BODY, BODY[:-8])}, "damaged"),
        ({"KEY": BODY}, "no PEM text"),
        ({"KEY_FILE": PRIVATE}, "cannot be read"),
        ({"KEY_FILE": "/dev/zero"}, "too large"),
        ({"KEY_FILE": "key.pem"}, "in a checkout"),
        ({"KEY": PRIVATE, "KEY_FILE": "key.pem"}, "Both"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_key_is_refused_and_never_quoted(monkeypatch, repo, variables, cause):
    monkeypatch.chdir(repo({"key.pem": PRIVATE}, commit=False))
    for name, value in variables.items():
        monkeypatch.setenv(f"CLOCHE_SIGNING_{name}", value)
    with pytest.raises(cloche.Refusal, match=f"CLOCHE_SIGNING_KEY.*{cause}|{cause}.*CLOCHE") as no:
        supplied_key()
    assert BODY[:30] not in str(no.value)


def test_a_file_saved_on_windows_is_read_as_utf_8_and_a_variable_comes_first(tmp_path, monkeypatch):
    file = tmp_path / "key.pem"
    monkeypatch.setenv("CLOCHE_SIGNING_KEY", "")
    file.write_text(PRIVATE, "utf-16")
    with pytest.raises(cloche.Refusal, match=r"no PEM text.*UTF-16"):
        supplied_key(str(file))
    file.write_text(PRIVATE, "utf-8-sig", newline="\r\n")
    assert public_half(supplied_key(str(file))) == PUBLIC
    monkeypatch.setenv("CLOCHE_SIGNING_KEY", private_half(OTHER))
    assert public_half(supplied_key(str(file))) == public_half(OTHER)


def test_a_key_pasted_into_the_config_is_not_quoted(tmp_path):
    write(tmp_path, {"config.toml": f"signing_key = {json.dumps(PRIVATE)}"})
    with pytest.raises(ConfigError, match="absolute path") as no:
        load_config(tmp_path / "config.toml")
    assert BODY[:10] not in str(no.value)


def test_a_new_state_directory_gets_no_private_key(tmp_path):
    envelope = Keys(tmp_path, supplied=KEY).sign("text", {})
    assert not (tmp_path / "signing.pem").exists()
    without = Keys(tmp_path, create=False)
    assert without.public_pem == PUBLIC
    assert signed_payload(envelope, "text", without.trusted()) == {}
    assert Keys(tmp_path).public_pems()[1:] == [PUBLIC]


def test_a_supplied_key_signs_and_goes_nowhere_else(new_daemon, repo, tmp_path):
    project, seen = repo({"a.test.js": LOOKS_FOR_IT}), tmp_path / "seen"
    files = {
        "bin/git": f'#!/bin/sh\nenv >> {seen}\nexec {shutil.which("git")} "$@"\n',
        "other.pem": private_half(OTHER),
    }
    write(tmp_path, files)
    (tmp_path / "bin/git").chmod(0o755)
    # With this setting the client, too, starts Git.
    spying = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "GIT_CONFIG_GLOBAL": os.devnull}
    config = f'warm = false\nsigning_key = "{tmp_path}/other.pem"'
    daemon = new_daemon(config, spying, start=False).start([CLOCHE, "serve"])
    assert daemon.call("DescribeDaemon").public_key == public_half(OTHER)
    assert daemon.cli("test", "--request-id", "earlier", cwd=project).returncode == 0
    # A channel can pass to a new daemon with no greeting, so each call names the key.
    listing = daemon.channel.unary_unary("/cloche.v1.ClocheService/ListOperations")
    with pytest.raises(grpc.RpcError, match="another key"):
        listing(
            ListOperationsRequest().SerializeToString(),
            metadata=[(KEY_HEADER, header_value(PUBLIC))],
        )

    daemon.env["CLOCHE_SIGNING_KEY"] = json.dumps(PRIVATE)
    refused = daemon.cli("start")
    assert (refused.returncode, "cloche stop" in refused.stderr) == (2, True)
    assert daemon.cli("stop").returncode == 0
    try:
        done = daemon.cli("test", "--fresh", "--request-id", "later", cwd=project)
        assert done.returncode == 0, done.stdout + done.stderr
        leak = daemon.cli("test", "--env", "CLOCHE_SIGNING_KEY", cwd=project)
        assert (leak.returncode, "could sign" in leak.stderr) == (2, True)
        del daemon.env["CLOCHE_SIGNING_KEY"]
        daemon.home.config.unlink()
        client = cloche.connect(home=daemon.home.root, start=False)
        earlier, later = (
            client.get_operation(operation_id=it).receipt for it in ("earlier", "later")
        )
        process = psutil.Process(client.describe_daemon().pid)
        client.close()
        assert "CLOCHE_SIGNING_KEY" not in process.environ()
    finally:
        daemon.cli("stop")

    assert (bool(cloche.verify(later, PUBLIC)), bool(cloche.verify(earlier, PUBLIC))) == (
        True,
        False,
    )
    assert daemon.cli("key", "--all").stdout == PUBLIC + public_half(OTHER)
    assert "Replace it there" in daemon.cli("key", "--rotate").stderr
    assert "2 outcomes" in daemon.cli("verify").stdout
    assert "GIT_CONFIG_GLOBAL" in seen.read_text()
    # The store has only what was read from the checkout and the host's programs.
    stored = [path for path in daemon.home.root.glob("*") if path.is_file()]
    stored += filter(Path.is_file, daemon.home.keys.rglob("*"))
    for path in (seen, *stored):
        data = path.read_bytes()
        assert BODY.encode() not in data, path
        assert base64.b64decode(BODY) not in data, path
        assert b"BEGIN PRIVATE" not in data, path
