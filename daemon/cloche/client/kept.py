"""Fetches the files that tests wrote from a run's archive, and hands them to the caller's disk."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from cloche.client.session import Session
from cloche.v1 import result_pb2 as pb
from cloche.v1.archive_pb2 import ArchiveReadRequest, ArchiveReadResponse


class Delivery(NamedTuple):
    """What became of a run's written files. Their paths are relative to the checkout's root."""

    written: list[str]
    removed: list[str]
    # Each of these was left alone, for this reason.
    refused: dict[str, str]


async def kept_files(
    session: Session, result: pb.Result, purpose: "pb.Purpose"
) -> list[pb.KeptFile]:
    """Each with all of its content. Two sandboxes may each have written the same path."""
    files: list[tuple[pb.KeptFile, list[bytes]]] = []
    for archive in result.archives:
        request = ArchiveReadRequest(uri=archive.uri, kept={"purpose": purpose})
        while True:
            page = await session.call(request, ArchiveReadResponse)
            for part in page.kept:
                if not part.offset:
                    files.append((part, []))
                files[-1][1].append(part.content)
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
    for kept, parts in files:
        kept.content = b"".join(parts)
    return [kept for kept, _ in files]


async def lcov(session: Session, result: pb.Result) -> bytes:
    """The merged lcov of a run with `coverage`. Its paths are relative to the checkout's root."""
    files = await kept_files(session, result, pb.PURPOSE_COVERAGE)
    return b"".join(kept.content for kept in files)


async def write_snapshots(
    session: Session, result: pb.Result, repo: str | os.PathLike[str]
) -> Delivery:
    """Write the snapshots of a run with `update_snapshots` to the checkout that holds `repo`."""
    from cloche.client.writing import write_snapshot
    from cloche.worlds.layout import locate

    files = await kept_files(session, result, pb.PURPOSE_SNAPSHOT)
    checkout = Path(locate(os.path.abspath(repo))[0])
    versions: dict[str, set[bytes]] = {}
    for kept in files:
        versions.setdefault(kept.path, set()).add(kept.content)
    for kept in files:
        if len(versions[kept.path]) > 1:
            kept.refusal = "two runs wrote it differently. Update one of them at a time"
    return await session.offload(_deliver, files, checkout, write_snapshot)


async def write_outputs(
    session: Session, result: pb.Result, directory: str | os.PathLike[str]
) -> Delivery:
    """Write the files that a run kept for `outputs` into `directory`."""
    from cloche.client.writing import write_output

    files = await kept_files(session, result, pb.PURPOSE_OUTPUT)
    return await session.offload(_deliver, files, Path(directory), write_output)


def _deliver(
    files: Iterable[pb.KeptFile], directory: Path, write: Callable[[Path, pb.KeptFile], None]
) -> Delivery:
    """Of two versions the first stands, which is that of a file that failed, if one did."""
    from cloche.client.writing import NotWritten

    delivery, seen = Delivery([], [], {}), dict[str, bytes]()
    for kept in files:
        if kept.path in seen:
            if seen[kept.path] != kept.content and kept.path not in delivery.refused:
                delivery.refused[f"another {kept.path}"] = "several test files wrote this path"
            continue
        seen[kept.path] = kept.content
        try:
            write(directory, kept)
        except NotWritten as refusal:
            delivery.refused[kept.path] = str(refusal)
        except OSError as error:
            delivery.refused[kept.path] = error.strerror or str(error)
        else:
            (delivery.removed if kept.removed else delivery.written).append(kept.path)
    return delivery
