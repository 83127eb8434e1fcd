"""Checks on requests from a client of another version, or in another container."""

from google.protobuf.message import Message

from cloche.core.errors import Reason, Refusal
from cloche.core.records import DIGEST
from cloche.core.text import shorten
from cloche.core.version import VERSION
from cloche.toolchains.images import NODE, Images
from cloche.v1.dispatch_pb2 import FrozenDispatch, Toolchain
from cloche.worlds.file_view import file_sha256


def check_fields(request: Message) -> None:
    """A newer client's option must not be ignored, or another run would answer for its own."""
    size_bytes = request.ByteSize()
    request.DiscardUnknownFields()
    if request.ByteSize() != size_bytes:
        raise Refusal(
            Reason.INVALID_REQUEST,
            f"The daemon is version {VERSION}, and does not know an option of this request."
            " Try again when its runs have ended, or upgrade it.",
        )


def check_same_file(path: str, digest: str) -> None:
    if file_sha256(path) != digest:
        raise Refusal(
            Reason.OTHER_FILE_VIEW,
            f"The daemon is in another container, which does not have your {shorten(path, 300)}."
            " Give each container a CLOCHE_HOME of its own.",
        )


def same_node(images: Images, first: FrozenDispatch, digest: str) -> bool:
    """Whether the toolchain `digest` has the Node that `first` was frozen with."""
    if not (new := _stored(images, digest)):
        return False
    if old := _stored(images, first.toolchain_digest):
        return _executable(old) == _executable(new)
    # The first toolchain has been evicted, and this is what the ledger holds of it.
    return (first.node_version, first.platform) == (new.node_version, new.platform)


def _stored(images: Images, digest: str) -> Toolchain | None:
    try:
        return images.toolchain(digest) if DIGEST.fullmatch(digest) else None
    except Refusal:
        return None


def _executable(toolchain: Toolchain) -> list[str]:
    return [file.digest for file in toolchain.files if file.path == NODE]
