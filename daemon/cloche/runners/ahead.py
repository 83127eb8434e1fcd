"""What a runner is told when its job runs ahead of an edit to a test file."""

import json
import re
from collections.abc import Mapping

from cloche.core.limits import LIMITS

_HEAD = re.compile(rb'^\["head",.{1,%d}$' % LIMITS.parked_head_bytes, re.MULTILINE)
# jest reads the first comment, and vitest these tags wherever they are.
_FIRST_COMMENT = re.compile(r"[\s\ufeff]*/\*.*?\*/", re.DOTALL)
_TAG = re.compile(r"^.*@(?:(?:vi|jes)\w*-environment|module-tag)\S*\s+.*", re.MULTILINE)


def pragmas_of(test_file: bytes) -> str:
    """All that a runner takes from the file before it sets up to run it, and none of its code."""
    text = test_file.decode(errors="replace")
    comment = _FIRST_COMMENT.match(text)
    return "\n".join((comment[0] if comment else "", ";", *_TAG.findall(text)))


def head_in(report: bytes) -> object:
    """The imports that js/heads.cjs found. Tests can forge them, so the next run checks them."""
    try:
        return json.loads(json.loads(found[0])[1]) if (found := _HEAD.search(report)) else None
    except (ValueError, TypeError, RecursionError):
        return None


def running_ahead(
    message: bytes, pragmas: str | None, head: object, drafts: Mapping[str, bytes]
) -> bytes:
    """A job's message, for the job that runs ahead of it.

    `drafts` has the edited files as they last were, for a transformer to warm up on.
    """
    return _ahead(message, drafts, {} if pragmas is None else {"pragmas": pragmas, "head": head})


def standing_by(message: bytes, drafts: Mapping[str, bytes]) -> bytes:
    """A job's message, for one that starts its runner and then asks which files to run."""
    return _ahead(message, drafts, {"awaits_files": True})


def without_files(message: bytes) -> bytes:
    return json.dumps(json.loads(message) | {"files": []}).encode()


def _ahead(message: bytes, drafts: Mapping[str, bytes], fields: dict[str, object]) -> bytes:
    texts = {path: data.decode(errors="replace") for path, data in drafts.items()}
    return json.dumps(json.loads(message) | {"ahead": fields | {"drafts": texts}}).encode()
