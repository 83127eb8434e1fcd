"""Reads a signing key from a variable or a file. No message here quotes what it was given."""

import os

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_der_private_key

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.pem import IN_UTF_8, der_of, pem_blocks
from cloche.core.signing import KEY_FILE_VARIABLE, KEY_VARIABLE
from cloche.worlds.host_paths import is_in_a_project

_OTHER_KINDS = {
    "PUBLIC KEY": "holds a public key, and signing takes the private one",
    "ENCRYPTED PRIVATE KEY": "holds a key with a passphrase",
    "OPENSSH PRIVATE KEY": "holds a key in OpenSSH's format",
}
_MAKE_ONE = "Make a key with `openssl genpkey -algorithm ed25519`."


def supplied_key(configured_file: str | None = None) -> Ed25519PrivateKey | None:
    """The key of the variables, or else of the file. An empty variable counts as unset."""
    text, file = os.environ.get(KEY_VARIABLE), os.environ.get(KEY_FILE_VARIABLE)
    if text and file:
        raise _refusal(f"Both {KEY_VARIABLE} and {KEY_FILE_VARIABLE} are set. Unset one.")
    if text:
        return parse_key(text, KEY_VARIABLE)
    if file:
        return _read_key(file, f"The file that {KEY_FILE_VARIABLE} names")
    if configured_file:
        return _read_key(configured_file, "The file that `signing_key` in config.toml names")
    return None


def parse_key(text: str, source: str) -> Ed25519PrivateKey:
    blocks = pem_blocks(text)
    bodies = [body for kind, body in blocks if kind == "PRIVATE KEY"]
    if len(bodies) > 1:
        raise _refusal(f"{source} holds several private keys. Leave only the one that signs.")
    if not bodies:
        kinds = (_OTHER_KINDS.get(kind, "holds no Ed25519 key") for kind, _ in blocks)
        problem = next(kinds, f"holds no PEM text from -----BEGIN to -----END, {IN_UTF_8}")
        raise _refusal(f"{source} {problem}. {_MAKE_ONE}")
    try:
        key = load_der_private_key(der_of(bodies[0]), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise _refusal(f"{source} holds a damaged key. Copy it again, whole.") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise _refusal(f"{source} holds no Ed25519 key. {_MAKE_ONE}")
    return key


def _read_key(path: str, source: str) -> Ed25519PrivateKey:
    try:
        with open(path, "rb") as file:
            data = file.read(LIMITS.signing_key_bytes + 1)
    except OSError as error:
        advice = f"A key's own text goes in {KEY_VARIABLE}."
        raise _refusal(f"{source} cannot be read: {error.strerror}. {advice}") from None
    if len(data) > LIMITS.signing_key_bytes:
        raise _refusal(f"{source} is too large for a key. {_MAKE_ONE}")
    if is_in_a_project(path):
        raise _refusal(f"{source} is in a checkout, where tests could read it. Move it out.")
    return parse_key(data.decode(errors="replace"), source)


def _refusal(message: str) -> Refusal:
    return Refusal(Reason.INVALID_REQUEST, message)
