"""Copies what cannot be made again from a state directory, whether or not a daemon serves it."""

import os
import shutil
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from cloche.archive.layout import archive_path
from cloche.core.errors import Reason, Refusal
from cloche.core.home import Home
from cloche.ledger.durable import make_directory, sync, sync_directory
from cloche.ledger.files import copy_ledger
from cloche.ledger.keys import Keys
from cloche.ledger.ledger import Ledger
from cloche.server.cursors import mark_copy


def back_up(home: Home, target: Path) -> int:
    """Makes `target` a state directory, whole or not at all. Returns its number of events."""
    target = target.resolve()
    if not home.ledger.exists():
        raise _refusal(f"There is no ledger at {home.ledger}. Check CLOCHE_HOME.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise _refusal(f"{target} exists, and a backup replaces nothing. Name a new directory.")
    if target.is_relative_to(home.root.resolve()):
        raise _refusal(f"{target} is in the state directory. Name a place outside it.")
    make_directory(target.parent)
    draft = Home(tempfile.mkdtemp(prefix=f".{target.name}-", dir=target.parent))
    try:
        events = _copy_state(home, draft)
        for directory, _, _ in os.walk(draft.root):
            sync_directory(Path(directory))
        draft.root.replace(target)
    finally:
        shutil.rmtree(draft.root, ignore_errors=True)
    sync_directory(target.parent)
    return events


def _copy_state(home: Home, draft: Home) -> int:
    # The ledger comes first, since all that an event refers to is durable before the event.
    copy_ledger(home.ledger, draft.ledger)
    for directory in (home.keys, home.tls, home.profiles, home.recipes):
        if directory.exists():
            copy = draft.root / directory.name
            drafts = shutil.ignore_patterns(".*")
            shutil.copytree(directory, copy, ignore=drafts, copy_function=_copy_file)
    settings = home.config, home.includes, home.shares
    for file in (*settings, home.allowed_toolchains, home.toolchain_builds):
        if file.exists():
            _copy_file(file, draft.root / file.name)
    draft.archive.mkdir()
    with closing(Ledger(draft.ledger, Keys(draft.keys, create=False))) as ledger:
        for operation_id in ledger.archived():
            archive = archive_path(home.archive, operation_id)
            # An archive that expires meanwhile has its mark by the time that it is gone.
            for file in (archive, archive.with_suffix(".expired")):
                with suppress(FileNotFoundError):
                    _copy_file(file, draft.archive / file.name)
        mark_copy(draft, ledger.head)
        return ledger.head


def _copy_file(source: str | Path, target: str | Path) -> None:
    shutil.copy(source, target)
    with open(target, "rb") as file:
        sync(file.fileno())


def _refusal(message: str) -> Refusal:
    return Refusal(Reason.INVALID_REQUEST, message)
