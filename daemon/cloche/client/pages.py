"""Walks every page of an archive's answer."""

from collections.abc import Iterator
from typing import Any

from cloche.client.blocking import Client
from cloche.v1.archive_pb2 import ArchiveReadResponse


def archive_pages(client: Client, **request: Any) -> Iterator[ArchiveReadResponse]:
    """`request` holds the fields of an `ArchiveReadRequest`."""
    while True:
        page = client.archive_read(**request)
        yield page
        if not page.next_page_token:
            return
        request["page_token"] = page.next_page_token
