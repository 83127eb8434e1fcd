"""How a client and a daemon speak of a signing key that is supplied from outside."""

from cloche.core.errors import Reason, Refusal

KEY_VARIABLE = "CLOCHE_SIGNING_KEY"
KEY_FILE_VARIABLE = "CLOCHE_SIGNING_KEY_FILE"
KEY_VARIABLES = (KEY_VARIABLE, KEY_FILE_VARIABLE)
# A caller names in it the key that must sign its results.
KEY_HEADER = "cloche-public-key"


def header_value(public_pem: str) -> str:
    """The base64 between the first and the last line."""
    return "".join(public_pem.splitlines()[1:-1])


def check_signer(public_pem: str, wanted: str | None) -> None:
    """`wanted` is a `header_value`, or None from a caller that takes any key."""
    if wanted is not None and wanted != header_value(public_pem):
        raise Refusal(
            Reason.INVALID_REQUEST,
            f"The daemon signs with another key than the one that {' or '.join(KEY_VARIABLES)}"
            " supplies. Run `cloche stop` and try again, or unset the variable.",
        )
