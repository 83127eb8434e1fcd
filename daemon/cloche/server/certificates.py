"""Issues the certificates of mutual TLS, and reads the name in a client's."""

import functools
import ipaddress
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from cloche.core.errors import Reason, Refusal
from cloche.core.identities import LOCAL_CALLER
from cloche.ledger.durable import make_directory, publish

NAME_RULE = f'1 to 64 lower-case letters, digits, "-" and "_", other than "{LOCAL_CALLER}"'
# The clocks of two hosts differ.
_BACKDATING = timedelta(minutes=5)
_PEM = serialization.Encoding.PEM


def is_identity_name(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9_-]{1,64}", name)) and name != LOCAL_CALLER


def issue_authority(directory: Path, lifetime: timedelta) -> datetime:
    if (directory / "key.pem").exists():
        message = (
            f"{directory} has an authority already, and a new one would lock every client out."
        )
        raise Refusal(Reason.INVALID_REQUEST, f"{message} To start again, move it away.")
    usage = x509.KeyUsage(
        key_cert_sign=True,
        crl_sign=True,
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    extensions = [x509.BasicConstraints(ca=True, path_length=0), usage]
    return _issue(None, directory, "Cloche authority", lifetime, extensions)


def issue_server(
    authority: Path, directory: Path, hosts: Sequence[str], lifetime: timedelta
) -> datetime:
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    names = x509.SubjectAlternativeName([_host_name(host) for host in hosts])
    return _issue(authority, directory, "Cloche daemon", lifetime, [usage, names])


def issue_client(authority: Path, directory: Path, name: str, lifetime: timedelta) -> datetime:
    if not is_identity_name(name):
        raise Refusal(Reason.INVALID_REQUEST, f"{name!r} cannot be a name. Use {NAME_RULE}.")
    if (directory / "key.pem").exists():
        raise Refusal(Reason.INVALID_REQUEST, f"{directory} has a key already. Name a new one.")
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    return _issue(authority, directory, name, lifetime, [usage])


def holder(pem: bytes) -> str:
    """The name in a certificate that TLS has verified. A connection can outlast its certificate."""
    name, expiry = _read(pem)
    if expiry < datetime.now(UTC):
        raise Refusal(Reason.NOT_ALLOWED, "The certificate has expired. Ask an admin for another.")
    return name


@functools.lru_cache(256)
def _read(pem: bytes) -> tuple[str, datetime]:
    certificate = x509.load_pem_x509_certificate(pem)
    names = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return ",".join(str(name.value) for name in names), certificate.not_valid_after_utc


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if re.fullmatch(r"[A-Za-z0-9*._-]+", host):
            return x509.DNSName(host)
    message = f"{host!r} is neither an ASCII host name nor an IP address. Leave out any port."
    raise Refusal(Reason.INVALID_REQUEST, message)


def _issue(
    authority: Path | None,
    directory: Path,
    name: str,
    lifetime: timedelta,
    extensions: list[x509.ExtensionType],
) -> datetime:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    now = datetime.now(UTC)
    signer, issuer, expiry = key, None, now + lifetime
    if authority:
        signer, issuer = _authority(authority)
        expiry = min(expiry, issuer.not_valid_after_utc)
        extensions = [*extensions, x509.BasicConstraints(ca=False, path_length=None)]
    builder = x509.CertificateBuilder(
        issuer_name=issuer.subject if issuer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=min(now, expiry) - _BACKDATING,
        not_valid_after=expiry,
    )
    for extension in (
        *extensions,
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ):
        critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        builder = builder.add_extension(extension, critical)
    certificate = builder.sign(signer, hashes.SHA256())
    secret = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    make_directory(directory)
    publish(directory / "ca.pem", (issuer or certificate).public_bytes(_PEM))
    publish(directory / "cert.pem", certificate.public_bytes(_PEM))
    publish(directory / "key.pem", secret)
    return expiry


def _authority(directory: Path) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    try:
        key = serialization.load_pem_private_key((directory / "key.pem").read_bytes(), None)
        certificate = x509.load_pem_x509_certificate((directory / "cert.pem").read_bytes())
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key, certificate
    except (FileNotFoundError, ValueError):
        pass
    message = f"{directory} has no usable authority. Make one with `cloche certs ca`."
    raise Refusal(Reason.INVALID_REQUEST, message)
