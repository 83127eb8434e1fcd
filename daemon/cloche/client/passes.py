"""Carries passes out of a daemon and into another."""

import os

from cloche.client.runs import Location
from cloche.client.session import Session
from cloche.core.errors import Reason, Refusal
from cloche.v1 import passes_pb2 as pb


async def export_passes(session: Session, repo: Location = ".") -> pb.ExportPassesResponse:
    """The signed passes of the checkout's runs of commits. Save the answer's `file`."""
    session.directories.add(workspace := os.path.abspath(repo))
    return await session.call(pb.ExportPassesRequest(workspace=workspace), pb.ExportPassesResponse)


async def import_passes(session: Session, file: bytes, keys: str) -> pb.ImportPassesResponse:
    """Takes the passes that one of `keys`, which is PEM text, signed. Refuses a useless file."""
    from cloche.core.limits import LIMITS, MIB
    from cloche.core.pem import pem_blocks

    if len(file) > LIMITS.pass_file_bytes:
        message = f"A file of passes has at most {LIMITS.pass_file_bytes // MIB} MiB."
        raise Refusal(Reason.PASSES_UNUSABLE, message)
    blocks = pem_blocks(keys)
    if any(kind.endswith("PRIVATE KEY") for kind, _ in blocks):
        message = "That is a private key. Give its public half, which `cloche key` prints."
        raise Refusal(Reason.INVALID_REQUEST, message)
    # The daemon may be another's, so text that could be a damaged secret is not sent.
    keys = "".join(f"-----BEGIN {kind}-----{body}-----END {kind}-----\n" for kind, body in blocks)
    return await session.call(pb.ImportPassesRequest(file=file, keys=keys), pb.ImportPassesResponse)
