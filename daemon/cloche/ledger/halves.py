"""A key's two halves as PEM. A client imports this without the cost of the library that signs."""

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def public_half(key: Ed25519PrivateKey) -> str:
    form = pem.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(pem.Encoding.PEM, form).decode()


def private_half(key: Ed25519PrivateKey) -> str:
    return key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode()
