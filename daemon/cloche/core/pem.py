"""Finds the keys in PEM text, without the cost of a library that signs."""

import base64
import re

# This ends a message that says no key was found.
IN_UTF_8 = "in UTF-8 (Windows PowerShell's `>` writes UTF-16)"

_BLOCK = re.compile(r"-----BEGIN ([A-Z ]+)-----([^-]*)-----END \1-----")
# Stores of secrets indent lines, join them, and escape their ends and slashes once or twice.
_NOT_BASE64 = re.compile(r"\\[rn]|[\s\\]")


def pem_blocks(text: str) -> list[tuple[str, str]]:
    """The kind and the body of each."""
    return _BLOCK.findall(text)


def der_of(body: str) -> bytes:
    """Raises ValueError if the body is damaged."""
    return base64.b64decode(_NOT_BASE64.sub("", body), validate=True)
