"""The Ed25519 keys that sign receipts and checkpoints, and the secret that seals events."""

import hmac
import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import Error
from securesystemslib.signer import CryptoSigner, SSlibKey  # type: ignore[attr-defined]

from cloche.core.errors import Reason, Refusal
from cloche.core.pem import IN_UTF_8, der_of, pem_blocks
from cloche.core.proto_json import Json
from cloche.core.records import canonical_record
from cloche.ledger.durable import make_directory, publish
from cloche.ledger.halves import public_half

PublicKey = SSlibKey


class Keys:
    """The files under `keys/`. An admin may replace `signing.pem`, at any time.

    A `supplied` key signs in its place, and only its public half is written.
    """

    def __init__(
        self, directory: Path, *, create: bool = True, supplied: Ed25519PrivateKey | None = None
    ) -> None:
        self._directory = directory
        self._private = directory / "signing.pem"
        self._public = directory / "public"
        # This tells a process that lacks the supplied key which one the daemon signs with.
        self._announced = directory / "supplied.pem"
        self._supplied = (CryptoSigner(supplied), public_half(supplied)) if supplied else None
        self._loaded: tuple[bytes, CryptoSigner, str] | None = None
        secret = directory / "seal.key"
        if create:
            make_directory(self._public)
            if not secret.exists():
                publish(secret, secrets.token_hex().encode(), overwrite=False)
            self._choose_signer()
        self._secret = secret.read_bytes()

    @property
    def public_pem(self) -> str:
        """The key that signs now."""
        if not self._supplied:
            with suppress(FileNotFoundError):
                return self._announced.read_text(errors="replace")
        return self._current()[1]

    @property
    def key_id(self) -> str:
        """That of the key that signs now."""
        return self._current()[0].public_key.keyid

    def public_pems(self) -> list[str]:
        """Every key that has signed, the current one first."""
        stored = [path.read_text(errors="replace") for path in sorted(self._public.glob("*.pem"))]
        return list(dict.fromkeys([self.public_pem, *stored]))

    def trusted(self) -> list[PublicKey]:
        try:
            return public_keys("".join(self.public_pems()))
        except ValueError as error:
            raise self._damaged(error) from None

    def rotate(self) -> None:
        """Replaces the private key. Old public keys stay, so what they signed still verifies."""
        if self._supplied or self._announced.exists():
            raise Refusal(
                Reason.INVALID_REQUEST,
                "The signing key is supplied from outside the state directory. Replace it there,"
                " and run `cloche stop`.",
            )
        self._retire_stored()
        self._generate(overwrite=True)

    def seal(self, data: bytes) -> str:
        return hmac.digest(self._secret, data, "sha256").hex()

    def sign(self, payload_type: str, payload: Json) -> str:
        return self.sign_bytes(payload_type, canonical_record(payload))

    def sign_bytes(self, payload_type: str, payload: bytes) -> str:
        """A DSSE envelope, as JSON."""
        envelope = Envelope(payload, payload_type, {})
        signer, public_pem = self._current()
        self._keep_public(signer, public_pem)
        envelope.sign(signer)
        return canonical_record(envelope.to_dict()).decode()

    def _choose_signer(self) -> None:
        if self._supplied:
            self._retire_stored()
            self._keep_public(*self._supplied)
            publish(self._announced, self._supplied[1].encode())
        else:
            if not self._private.exists():
                self._generate(overwrite=False)
            self._announced.unlink(missing_ok=True)

    def _retire_stored(self) -> None:
        with suppress(Refusal):  # A key that is lost is replaced all the same.
            self._keep_public(*self._stored())

    def _generate(self, *, overwrite: bool) -> None:
        key = Ed25519PrivateKey.generate()
        signer = CryptoSigner(key)
        self._keep_public(signer, public_half(key))
        publish(self._private, signer.private_bytes, overwrite=overwrite)

    def _keep_public(self, signer: CryptoSigner, public_pem: str) -> None:
        """The public half comes first, so that nothing is signed that could not be checked."""
        path = self._public / f"{signer.public_key.keyid}.pem"
        if not path.exists():
            make_directory(self._public)
            publish(path, public_pem.encode())

    def _current(self) -> tuple[CryptoSigner, str]:
        return self._supplied or self._stored()

    def _stored(self) -> tuple[CryptoSigner, str]:
        # It is read each time, since another process may have rotated it.
        try:
            data = self._private.read_bytes()
            if self._loaded is None or self._loaded[0] != data:
                key = pem.load_pem_private_key(data, None)
                if not isinstance(key, Ed25519PrivateKey):
                    raise ValueError("signing.pem is not an Ed25519 key")
                self._loaded = data, CryptoSigner(key), public_half(key)
        except (FileNotFoundError, TypeError, ValueError, UnsupportedAlgorithm) as error:
            raise self._damaged(error) from None
        return self._loaded[1:]

    def _damaged(self, error: Exception) -> Refusal:
        return Refusal(
            Reason.LEDGER_DAMAGED,
            f"A key in {self._directory} cannot be read ({error}). Restore it from a backup. "
            "A lost signing.pem can also be replaced with `cloche key --rotate`.",
        )


def public_keys(text: str) -> list[PublicKey]:
    """Every PEM public key in a text. `ValueError` when there is none, or one is broken."""
    if not (bodies := [body for kind, body in pem_blocks(text) if kind == "PUBLIC KEY"]):
        raise ValueError(f"it holds no PEM public key {IN_UTF_8}")
    try:
        return [SSlibKey.from_crypto(pem.load_der_public_key(der_of(each))) for each in bodies]
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError("it holds a damaged public key, or one of an unknown kind") from None


def trusted_keys(text: str) -> list[PublicKey]:
    """Those that a caller has given."""
    try:
        return public_keys(text)
    except ValueError as error:
        message = f"The key is not usable: {error}. Save the output of `cloche key --all`."
        raise Refusal(Reason.INVALID_REQUEST, message) from None


def signed_payload(text: str | bytes, payload_type: str, keys: Sequence[PublicKey]) -> Any:
    """The JSON in a DSSE envelope that one of `keys` signed, or else `ValueError`."""
    return json.loads(signed_bytes(text, payload_type, keys)[0])


def signed_bytes(
    text: str | bytes, payload_type: str, keys: Sequence[PublicKey]
) -> tuple[bytes, str]:
    """The payload of such an envelope, and the id of that key."""
    try:
        envelope = Envelope.from_dict(json.loads(text))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, Error):
        raise ValueError("it is not a DSSE envelope") from None
    if envelope.payload_type != payload_type:
        raise ValueError(f"its payload type is not {payload_type}")
    if not any(key.keyid in envelope.signatures for key in keys):
        raise ValueError("it was signed by another key")
    try:
        key_id, *_ = envelope.verify(list(keys), 1)
    except Error:
        raise ValueError("its signature does not match its content") from None
    return envelope.payload, key_id
